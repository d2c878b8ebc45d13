//! The audit trail. An entry is committed before its request is acted on, so no crash can leave a
//! change without one. How the request ended is added afterwards.
//!
//! Requests that change nothing can come without end. So those of one kind form a *series*, and
//! only the first of each get entries.

use std::{collections::HashMap, sync::Arc, time::Duration};

use dispatch_queries::{Error, QueryId, Scope, SqlStore, tables::Tables};
use tokio::sync::Mutex;

use super::{
    Attempt, Caller, EntryId, Filter, Origin,
    statements::{audit, origins},
};
use crate::{
    limits::MIB,
    secret::accepted::digest,
    settings::duration::DAY,
    telemetry::throttled_warning,
    wire::access::{AuditEntry, AuditSubject},
};

/// The entries that a token gets in a day, for each action and status with which it fails.
const FAILURES_A_DAY: usize = 25;
/// For how long one entry stands for a token's reads of one thing.
const READS_COVERED: Duration = Duration::from_secs(60 * 60);
const PAGE_BYTES: u64 = 8 * MIB as u64;
/// What one transaction deletes, which is little enough for a full disk.
const ROWS_AT_A_TIME: usize = 1_000;
const BYTES_AT_A_TIME: u64 = MIB as u64;

#[derive(Clone, Debug)]
pub(crate) struct Trail {
    store: SqlStore,
    tables: Tables,
    /// Held while a series grows. It also keeps a flood of refusals to one database connection.
    series: Arc<Mutex<()>>,
}

/// What of the disk an entry may take.
#[derive(Clone, Copy)]
pub(crate) enum Room {
    Ordinary,
    /// Also what is kept for deleting.
    Last,
}

/// How a request ended that changed nothing.
pub(crate) struct Failed {
    /// The entry that was begun for it, if any.
    pub(crate) entry: Option<EntryId>,
    pub(crate) status: u16,
    pub(crate) error: Option<String>,
}

impl Trail {
    pub(super) fn new(store: &SqlStore) -> Self {
        Self { store: store.clone(), tables: Tables::of(store), series: Arc::default() }
    }

    /// Commits an entry.
    pub(crate) async fn begin(
        &self,
        caller: &Caller,
        attempt: &Attempt<'_>,
        room: Room,
    ) -> Result<EntryId, Error> {
        let entry = loop {
            match (self.insert(caller, attempt, room).await, room) {
                (Err(error), Room::Last) if self.tables.spend_step_of_reserve(&error) => {}
                (entry, _) => break entry?,
            }
        };
        log_attempt(entry, caller, attempt);
        Ok(entry)
    }

    async fn insert(
        &self,
        caller: &Caller,
        attempt: &Attempt<'_>,
        room: Room,
    ) -> Result<EntryId, Error> {
        let mut transaction = match room {
            Room::Ordinary => self.tables.begin().await?,
            Room::Last => self.tables.begin_clearing().await?,
        };
        let entry = audit::insert(&mut transaction, caller, attempt).await?;
        transaction.commit().await.map(|()| entry)
    }

    /// Adds the outcome of a request that may have changed something.
    pub(crate) async fn end(
        &self,
        entry: EntryId,
        status: u16,
        error: Option<&str>,
    ) -> Result<(), Error> {
        log_outcome(entry, status);
        let mut transaction = self.tables.begin_clearing().await?;
        audit::set_reply(&mut transaction, entry, status, error).await?;
        transaction.commit().await
    }

    /// Records a request that changed nothing: as `attempt` has it, or else only by a count.
    pub(crate) async fn fail(
        &self,
        caller: &Caller,
        attempt: &Attempt<'_>,
        failed: &Failed,
    ) -> Result<(), Error> {
        let Failed { entry: begun, status, ref error } = *failed;
        begun.inspect(|&entry| log_outcome(entry, status));
        let series = digest(&format!("{} {} {status}", caller.id.0, attempt.action));
        let _turn = self.series.lock().await;
        let mut transaction = self.tables.begin().await?;
        let earlier = audit::of_series(&mut transaction, series, DAY).await?;
        if let Some(&last) = earlier.iter().max().filter(|_| earlier.len() >= FAILURES_A_DAY) {
            let Attempt { address, action, .. } = attempt;
            let token_name = &caller.name;
            throttled_warning!(token_name, %address, action, status, "a token keeps being refused");
            audit::count_repeat(&mut transaction, last).await?;
            if let Some(entry) = begun {
                audit::withdraw(&mut transaction, entry).await?;
            }
            return transaction.commit().await;
        }

        let entry = match begun {
            Some(entry) => entry,
            None => audit::insert(&mut transaction, caller, attempt).await?,
        };
        audit::set_series(&mut transaction, entry, series, attempt.request.as_deref()).await?;
        audit::set_reply(&mut transaction, entry, status, error.as_deref()).await?;
        transaction.commit().await?;
        if begun.is_none() {
            log_attempt(entry, caller, attempt);
            log_outcome(entry, status);
        }
        Ok(())
    }

    /// Records a read, unless the token's read of the same `subject` has an entry that covers it.
    pub(crate) async fn read(
        &self,
        caller: &Caller,
        attempt: &Attempt<'_>,
        subject: &str,
    ) -> Result<(), Error> {
        let series = digest(&format!("{} {} of {subject}", caller.id.0, attempt.action));
        // A poll must not wait for the writers.
        let earlier =
            audit::of_series(&mut self.tables.read().await?, series, READS_COVERED).await?;
        if !earlier.is_empty() {
            return Ok(());
        }
        let _turn = self.series.lock().await;
        let mut transaction = self.tables.begin().await?;
        if !audit::of_series(&mut transaction, series, READS_COVERED).await?.is_empty() {
            return transaction.commit().await;
        }
        let entry = audit::insert(&mut transaction, caller, attempt).await?;
        audit::set_series(&mut transaction, entry, series, None).await?;
        audit::set_reply(&mut transaction, entry, 200, None).await?;
        transaction.commit().await?;
        log_attempt(entry, caller, attempt);
        log_outcome(entry, 200);
        Ok(())
    }

    /// A page of entries, newest first, and where the next one starts.
    pub(crate) async fn page(
        &self,
        before: Option<EntryId>,
        filter: &Filter<'_>,
        limit: usize,
    ) -> Result<(Vec<AuditEntry>, Option<EntryId>), Error> {
        let before = before.unwrap_or(EntryId::MAX);
        let mut db = self.tables.read().await?;
        let sizes = audit::sizes_before(&mut db, before, filter, limit + 1).await?;
        let mut ids = up_to(PAGE_BYTES, &sizes);
        ids.truncate(limit);
        let next = ids.last().copied().filter(|_| ids.len() < sizes.len());
        Ok((audit::entries(&mut db, ids).await?, next))
    }

    /// Of those queries that were made with an entry, as `scope` may see them.
    pub(crate) async fn origins(
        &self,
        scope: &Scope,
        ids: &[QueryId],
    ) -> Result<HashMap<QueryId, Origin>, Error> {
        let mut found = origins::of(&mut self.tables.read().await?, ids).await?;
        // A warning names any node that the query's maker could see, and its tags are another team's.
        for (_, origin) in &mut found {
            if !scope.includes(&origin.scope) {
                origin.doubts = None;
                origin.scope = Scope::all();
            }
        }
        Ok(found.into_iter().collect())
    }

    /// What these queries were, if their entries are still there. The caller must be allowed to know.
    pub(crate) async fn subjects(
        &self,
        ids: &[QueryId],
    ) -> Result<HashMap<QueryId, AuditSubject>, Error> {
        let found = audit::subjects(&mut self.tables.read().await?, ids).await?;
        Ok(found.into_iter().collect())
    }

    /// Deletes the entries that are at least `age` old, and returns how many. It also forgets who
    /// made the queries that are gone.
    pub(crate) async fn clear_away(&self, age: Option<Duration>) -> Result<usize, Error> {
        match self.round(age).await {
            Err(error) if self.tables.spend_reserve(&error) => self.round(age).await,
            deleted => deleted,
        }
    }

    async fn round(&self, age: Option<Duration>) -> Result<usize, Error> {
        let deleted = match age {
            Some(age) => self.delete_entries(age).await?,
            None => 0,
        };
        loop {
            let oldest = origins::oldest(&mut self.tables.read().await?, ROWS_AT_A_TIME).await?;
            let gone = self.store.missing_queries(&oldest).await?;
            if gone.is_empty() {
                return Ok(deleted);
            }
            let mut transaction = self.tables.begin_clearing().await?;
            origins::delete(&mut transaction, &gone).await?;
            transaction.commit().await?;
        }
    }

    async fn delete_entries(&self, age: Duration) -> Result<usize, Error> {
        let mut deleted = 0;
        loop {
            let old =
                audit::sizes_of_old(&mut self.tables.read().await?, age, ROWS_AT_A_TIME).await?;
            if old.is_empty() {
                return Ok(deleted);
            }
            let mut transaction = self.tables.begin_clearing().await?;
            deleted += audit::delete(&mut transaction, up_to(BYTES_AT_A_TIME, &old)).await?;
            transaction.commit().await?;
        }
    }
}

fn log_attempt(entry: EntryId, caller: &Caller, attempt: &Attempt<'_>) {
    let Attempt { address, action, path, .. } = attempt;
    tracing::info!(entry, token_name = caller.name, %address, action, path, "audit");
}

fn log_outcome(entry: EntryId, status: u16) {
    tracing::info!(entry, status, "audit outcome");
}

/// The first entries, up to and including the one with which their sizes reach `bytes`.
fn up_to(bytes: u64, sizes: &[(EntryId, u64)]) -> Vec<EntryId> {
    let take = |so_far: &mut u64, &(id, size): &(EntryId, u64)| {
        let has_room = *so_far < bytes;
        *so_far += size;
        has_room.then_some(id)
    };
    sizes.iter().scan(0, take).collect()
}
