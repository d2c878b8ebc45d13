//! Creating a query, and adding nodes to one.

use uuid::Uuid;

use super::{
    SqlStore,
    database::{Database, Transaction},
    operations::{links::Batch, queries::QueryKey, records::Record},
    report::fail_queries_of_removed,
    search::folded_text,
    status::{QueryState, no_such_query},
};
use crate::{
    Created, DispatchCache, Error, ErrorKind, NewQuery, NodeId, Queries, QueryId, validate,
};

/// Links in one statement. It bounds the size of a message, and not of the transaction.
const LINKS_AT_A_TIME: usize = 50_000;

impl<C: DispatchCache> Queries<C, SqlStore> {
    /// As [`create`](Self::create), but as the last step of a transaction that holds writes of your
    /// own. They and the query are committed together, or not at all.
    ///
    /// Take `id` from [`QueryId::unique`] beforehand, so that your rows can name the query. The
    /// [`tables`](crate::tables) module has an example.
    ///
    /// # Errors
    ///
    /// Those of [`create`](Self::create), or [`InvalidInput`](ErrorKind::InvalidInput) for a
    /// transaction of another store. An id that is taken is a database failure.
    pub async fn create_and_commit(
        &self,
        transaction: Transaction<'_>,
        id: QueryId,
        query: &NewQuery,
        nodes: &[NodeId],
    ) -> Result<Created, Error> {
        transaction.check_is_of(&self.store().db)?;
        query.validate()?;
        let nodes = validate::targets(nodes)?;
        commit_with_query(transaction, id, query, &nodes, None).await?;
        Ok(self.created(id, nodes.len(), &nodes).await)
    }
}

pub(super) async fn query(
    db: &Database,
    query: &NewQuery,
    nodes: &[NodeId],
) -> Result<QueryId, Error> {
    query.validate()?;
    let nodes = validate::targets(nodes)?;
    let id = QueryId::unique();
    commit_with_query(db.begin().await?, id, query, &nodes, None).await?;
    Ok(id)
}

/// Creates a query as the last step of a transaction. It and its targets have been validated.
pub(crate) async fn commit_with_query(
    mut transaction: Transaction<'_>,
    id: QueryId,
    query: &NewQuery,
    nodes: &[NodeId],
    standing_target: Option<&str>,
) -> Result<(), Error> {
    let is_standing = standing_target.is_some();
    transaction.hold_off_removals().await?;
    let batch = first_batch(transaction.insert_query(id, query, nodes.len(), is_standing).await?);
    let folded_text = folded_text(query);
    let record =
        Record { target: query.target(), standing_target, folded_text: folded_text.as_deref() };
    if record != Record::default() {
        transaction.insert_record(batch.query.seq, record).await?;
    }
    for nodes in nodes.chunks(LINKS_AT_A_TIME) {
        transaction.link_nodes(batch, nodes).await?;
    }
    // So late that enrolments hardly wait. The order of locks holds: nobody can see the query yet.
    if is_standing {
        transaction.announce_to_registries().await?;
    }
    commit(transaction, batch, nodes).await
}

pub(super) async fn add_nodes(
    db: &Database,
    id: QueryId,
    nodes: &[NodeId],
) -> Result<usize, Error> {
    let nodes = validate::targets(nodes)?;
    let mut transaction = db.begin().await?;
    transaction.hold_off_removals().await?;
    let query = transaction.lock_query(id).await?.ok_or_else(|| no_such_query(id))?;
    let ended = |how| Err(Error::new(ErrorKind::QueryEnded, format!("{id} {how}")));
    if query.state == QueryState::Cancelled {
        return ended("was cancelled");
    }
    if query.state == QueryState::Expired || query.is_past_its_time {
        return ended("has expired");
    }

    let batch = Batch { id: random_batch_id(), query: query.key };
    let mut added = 0;
    for nodes in nodes.chunks(LINKS_AT_A_TIME) {
        added += transaction.link_new_nodes(batch, nodes).await?;
    }
    if added == 0 {
        return transaction.commit().await.map(|()| 0);
    }
    transaction.expect_more(query.key.seq, added).await?;
    commit(transaction, batch, &nodes).await?;
    Ok(added)
}

/// Its id is above all others, so its links go at the end of the index by batch, where the
/// database adds them without a search.
fn first_batch(query: QueryKey) -> Batch {
    Batch { id: query.seq, query }
}

/// The id of any other batch. It is negative, so that it stays out of the way of first batches.
pub(super) fn random_batch_id() -> i64 {
    let (_, random) = Uuid::new_v4().as_u64_pair();
    random.cast_signed() | i64::MIN
}

async fn commit(
    mut transaction: Transaction<'_>,
    batch: Batch,
    targets: &[NodeId],
) -> Result<(), Error> {
    // A target may have been removed since it was chosen, and would never answer.
    for targets in targets.chunks(LINKS_AT_A_TIME) {
        let removed = transaction.removed_among(targets).await?;
        fail_queries_of_removed(&mut transaction, &removed).await?;
    }
    // Last, because every other create waits from here until the commit.
    let revision = transaction.next_revision().await?;
    transaction.insert_batch(batch.id, batch.query.seq, revision).await?;
    transaction.commit().await
}
