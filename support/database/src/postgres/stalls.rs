//! Ending the transactions of a store that has stalled while others wait for its locks.
//!
//! A process that is frozen, or whose machine has gone, keeps its locks. A short time limit on the
//! server is not enough: it does not run while a reply is being sent or between the messages of one
//! statement, it would fail a slow writer that is in nobody's way, and each of the frozen store's
//! queued transactions would take the lock in turn and wait the limit out again.
//!
//! So each statement starts with a comment that names its store, and it is a writer that is kept
//! waiting that looks for the cause. No other program's session is ever ended.

use std::{convert::Infallible, sync::Arc, time::Duration};

use sqlx::{AssertSqlSafe, Executor};
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};
use uuid::Uuid;

use super::{pool::Pool, primary::GREETING_TIME};
use crate::Error;

/// How long a transaction that is in another's way may leave the server waiting. With
/// [`BETWEEN_LOOKS`], it is well within the time for which a statement waits.
const STALL_TIME: Duration = Duration::from_secs(3);
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

pub(super) struct Stalls {
    /// Random, and so this store's own.
    store: String,
    /// Not the writers', whose connections may all be waiting.
    pool: Pool,
    /// One look serves every writer that waits.
    looking: Arc<Mutex<()>>,
}

impl Stalls {
    pub(super) fn new(pool: Pool) -> Self {
        let (_, random) = Uuid::new_v4().as_u64_pair();
        Self { store: format!("{random:016x}"), pool, looking: Arc::default() }
    }

    /// The statement as other stores will see it in `pg_stat_activity`.
    pub(super) fn signed(&self, text: &str) -> String {
        format!("/* dispatch {} */ {text}", self.store)
    }

    /// Await this beside a write, for as long as that takes.
    pub(super) async fn watch(self: &Arc<Self>) -> Infallible {
        loop {
            sleep(BETWEEN_LOOKS).await;
            let Ok(turn) = Arc::clone(&self.looking).try_lock_owned() else { continue };
            let stalls = Arc::clone(self);
            // A task, because a look that succeeds lets the write end, which drops this future.
            tokio::spawn(async move {
                if let Ok(Err(error)) = timeout(GREETING_TIME, stalls.end_stalled()).await {
                    tracing::debug!(%error, "cannot look for a stalled instance");
                }
                sleep(BETWEEN_LOOKS / 2).await;
                drop(turn);
            });
        }
    }

    async fn end_stalled(&self) -> Result<(), Error> {
        let store = &self.store;
        let seconds = STALL_TIME.as_secs();
        let statement = format!(
            r"WITH others AS (
                SELECT pid, client_addr, wait_event_type, state_change,
                    substring(query FROM '^/\* dispatch ([0-9a-f]+) \*/') AS store
                FROM pg_stat_activity
                WHERE datname = current_database() AND usename = session_user
                    AND xact_start IS NOT NULL AND wait_event_type IN ('Client', 'Lock')),
            in_the_way AS (SELECT unnest(pg_blocking_pids(pid)) FROM others
                WHERE wait_event_type = 'Lock')
            SELECT coalesce(host(client_addr), 'local') AS client, pg_terminate_backend(pid)
            FROM others WHERE store IN (SELECT store FROM others
                WHERE store <> '{store}' AND wait_event_type = 'Client'
                    AND state_change < clock_timestamp() - interval '{seconds} s'
                    AND pid IN (TABLE in_the_way))"
        );
        let mut place = self.pool.get().await?;
        let ended = place.connection().fetch_all(AssertSqlSafe(statement)).await;
        let ended = ended.map_err(Error::database)?;
        if let Some(first) = ended.first() {
            let client: String = sqlx::Row::try_get(first, "client").map_err(Error::database)?;
            tracing::warn!(
                client,
                transactions = ended.len(),
                "ended the transactions of an instance that had stalled while it held a lock"
            );
        }
        Ok(())
    }
}
