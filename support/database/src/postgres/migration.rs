//! Migrating beside running instances and backups.
//!
//! While a migration waits for a table's lock, every later statement on that table waits behind it.
//! So it waits only for a moment, and then gives way until whoever has the table is done.

use std::{collections::BTreeMap, error::Error as StdError, iter::successors, time::Duration};

use sqlx::{
    Connection, Executor, PgConnection, Row,
    migrate::{Migrate, Migrator},
};
use tokio::time::{Instant, sleep};

use super::{
    primary::{GREETING_TIME, Primary},
    within,
};
use crate::{Error, pools::migration_failure};

/// Another process's migration, which holds the migrations' own lock, may rightly take long. One
/// whose process has frozen must not.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 0;
    SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = '5s';
    SET LOCAL client_min_messages = warning";
/// Less than PostgreSQL takes to notice a deadlock, so a running instance is never the one to lose.
const BE_BRIEF: &str = "SET LOCAL lock_timeout = '250ms'";
const COMMIT: &str = "COMMIT; SELECT pg_advisory_unlock_all()";

/// The transactions that have a lock on any table but the system's. Any role may see this much.
const HOLDERS: &str = "SELECT DISTINCT virtualtransaction, format('%s (pid %s)',
        coalesce(nullif(application_name, ''), backend_type, 'a session'), pid) AS name
    FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
    WHERE granted AND relation >= 16384
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

const BETWEEN_LOOKS: Duration = Duration::from_millis(500);
/// Not every holder is in the way, and one of the others may never end.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

pub(super) async fn run(primary: &Primary, mut migrator: Migrator) -> Result<(), Error> {
    migrator.set_locking(false);
    loop {
        match attempt(primary, &migrator).await {
            Err(error) if lost_to_a_lock(&error) => give_way(primary).await?,
            outcome => return outcome,
        }
    }
}

/// A pooler lends a server's session for one transaction. So the lock and the prepared statements,
/// which belong to the session, all begin and end within one. After a failure the connection is
/// dropped in its transaction, and a pooler then closes the session too.
async fn attempt(primary: &Primary, migrator: &Migrator) -> Result<(), Error> {
    let mut connection = primary.connect().await?.connection;
    connection.execute(BEGIN).await.map_err(Error::database)?;
    connection.lock().await.map_err(migration_failure)?;
    connection.execute(BE_BRIEF).await.map_err(Error::database)?;
    migrator.run_direct(None, &mut connection, false).await.map_err(migration_failure)?;
    connection.clear_cached_statements().await.map_err(Error::database)?;
    connection.execute(COMMIT).await.map_err(Error::database)?;
    connection.close().await.map_err(Error::database)
}

fn lost_to_a_lock(error: &Error) -> bool {
    const LOCK_TIMEOUT_OR_DEADLOCK: [&str; 2] = ["55P03", "40P01"];
    let mut causes = successors(error.source(), |&cause| cause.source());
    let refusal = causes.find_map(|cause| cause.downcast_ref::<sqlx::Error>()?.as_database_error());
    let code = refusal.and_then(|refusal| refusal.code());
    code.is_some_and(|code| LOCK_TIMEOUT_OR_DEADLOCK.contains(&&*code))
}

/// Names the transactions that have lasted, and waits for them with no lock of its own.
async fn give_way(primary: &Primary) -> Result<(), Error> {
    let deadline = Instant::now() + LONGEST_PAUSE;
    let mut connection = primary.connect().await?.connection;
    let mut lasting = holders(&mut connection).await?;
    forget_ended(&mut connection, &mut lasting).await?;

    let names: Vec<_> = lasting.values().map(String::as_str).collect();
    let held_by =
        if names.is_empty() { "a transaction that has ended".into() } else { names.join(", ") };
    tracing::warn!(
        held_by,
        "the migration cannot lock a table that is in use, so it gives way and will try again"
    );
    while !lasting.is_empty() && Instant::now() < deadline {
        forget_ended(&mut connection, &mut lasting).await?;
    }
    connection.close().await.map_err(Error::database)
}

/// Each holder's name, by its transaction.
type Holders = BTreeMap<String, String>;

async fn forget_ended(connection: &mut PgConnection, earlier: &mut Holders) -> Result<(), Error> {
    sleep(BETWEEN_LOOKS).await;
    let present = holders(connection).await?;
    earlier.retain(|transaction, _| present.contains_key(transaction));
    Ok(())
}

async fn holders(connection: &mut PgConnection) -> Result<Holders, Error> {
    let read = async {
        let mut holders = Holders::new();
        for row in connection.fetch_all(HOLDERS).await? {
            holders.insert(row.try_get("virtualtransaction")?, row.try_get("name")?);
        }
        Ok::<_, sqlx::Error>(holders)
    };
    within(GREETING_TIME, async { read.await.map_err(Error::database) }).await
}
