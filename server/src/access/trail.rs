//! The audit trail. An entry is committed before its request is acted on, so no crash can leave a
//! change without one. How the request ended is added afterwards.

use std::{collections::HashMap, time::Duration};

use dispatch_queries::{Error, QueryId, SqlStore, tables::Tables};

use super::{
    Attempt, Caller, EntryId, Filter, Origin,
    statements::{audit, origins},
};
use crate::{limits::MIB, wire::access::AuditEntry};

const PAGE_BYTES: u64 = 8 * MIB as u64;
/// What one transaction deletes, which is little enough for a full disk.
const ROWS_AT_A_TIME: usize = 1_000;
const BYTES_AT_A_TIME: u64 = MIB as u64;

#[derive(Clone, Debug)]
pub(crate) struct Trail {
    store: SqlStore,
    tables: Tables,
}

impl Trail {
    pub(super) fn new(store: &SqlStore) -> Self {
        Self { store: store.clone(), tables: Tables::of(store) }
    }

    /// Commits an entry.
    pub(crate) async fn begin(
        &self,
        caller: &Caller,
        attempt: &Attempt<'_>,
    ) -> Result<EntryId, Error> {
        let mut transaction = self.tables.begin().await?;
        let entry = audit::insert(&mut transaction, caller, attempt).await?;
        transaction.commit().await?;
        let Attempt { address, action, path, .. } = attempt;
        tracing::info!(entry, token_name = caller.name, %address, action, path, "audit");
        Ok(entry)
    }

    pub(crate) async fn end(
        &self,
        entry: EntryId,
        status: u16,
        error: Option<&str>,
    ) -> Result<(), Error> {
        let mut transaction = self.tables.begin().await?;
        audit::set_reply(&mut transaction, entry, status, error).await?;
        transaction.commit().await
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

    /// Of those queries that were made with an entry.
    pub(crate) async fn origins(&self, ids: &[QueryId]) -> Result<HashMap<QueryId, Origin>, Error> {
        let found = origins::of(&mut self.tables.read().await?, ids).await?;
        Ok(found.into_iter().collect())
    }

    /// Deletes the entries that are at least `age` old, and returns how many. It also forgets who
    /// made the queries that are gone.
    pub(crate) async fn clear_away(&self, age: Option<Duration>) -> Result<usize, Error> {
        match self.round(age).await {
            Err(_) if self.tables.spend_reserve() => self.round(age).await,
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

/// The first entries, up to and including the one with which their sizes reach `bytes`.
fn up_to(bytes: u64, sizes: &[(EntryId, u64)]) -> Vec<EntryId> {
    let take = |so_far: &mut u64, &(id, size): &(EntryId, u64)| {
        let has_room = *so_far < bytes;
        *so_far += size;
        has_room.then_some(id)
    };
    sizes.iter().scan(0, take).collect()
}
