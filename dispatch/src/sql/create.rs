//! Creating a query, and adding nodes to one.

use uuid::Uuid;

use super::{
    database::{Connection, Database},
    operations::{links::Batch, queries::QueryKey},
    report::fail_queries_of_removed,
    status::{QueryState, no_such_query},
};
use crate::{Error, ErrorKind, NewQuery, NodeId, QueryId, validate};

/// Links in one statement. It bounds the size of a message, and not of the transaction.
const LINKS_AT_A_TIME: usize = 50_000;

pub(super) async fn query(
    db: &Database,
    query: &NewQuery,
    nodes: &[NodeId],
) -> Result<QueryId, Error> {
    query.validate()?;
    let (id, nodes) = (QueryId::unique(), validate::targets(nodes)?);
    commit_with_query(db.begin().await?, id, query, &nodes).await.map(|()| id)
}

/// Creates a query as the last step of a transaction. It and its targets have been validated.
pub(super) async fn commit_with_query(
    mut transaction: Connection<'_>,
    id: QueryId,
    query: &NewQuery,
    nodes: &[NodeId],
) -> Result<(), Error> {
    transaction.hold_off_removals().await?;
    let batch = first_batch(transaction.insert_query(id, query, nodes.len()).await?);
    for nodes in nodes.chunks(LINKS_AT_A_TIME) {
        transaction.link_nodes(batch, nodes).await?;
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

    let (batch, mut added) = (later_batch(query.key), 0);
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

/// Its id is random, and negative so that it stays out of the way of first batches.
fn later_batch(query: QueryKey) -> Batch {
    Batch { id: Uuid::new_v4().as_u64_pair().1.cast_signed() | i64::MIN, query }
}

async fn commit(
    mut transaction: Connection<'_>,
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
    transaction.insert_batch(batch, revision).await?;
    transaction.commit().await
}
