//! Telling every instance that a node ran out of time over a query.

use std::{collections::HashSet, time::Duration};

use super::{
    SqlStore,
    create::random_batch_id,
    database::{Connection, Database, Purpose},
    operations::{
        overruns::{RECALLS, recall_seq},
        queries::Seq,
    },
};
use crate::{DispatchCache, Error, ErrorKind, NodeId, Queries, QueryId, validate};

const MAX_QUERIES: usize = 10_000;
const RECALL_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

impl<C: DispatchCache> Queries<C, SqlStore> {
    /// Records that a node ran out of time to fetch these queries, or to send their results.
    ///
    /// Its check-ins, on any instance, then show that. A query that still waits for the node
    /// [has overrun](crate::PendingQuery::has_overrun), so a second overrun can be told from a
    /// passing fault. Any other comes as a [recall](crate::PendingQuery::is_recall), so the node
    /// can be told to stop sending. A recall lasts a day. No listing shows either.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for over 10,000 queries, or a database failure.
    /// It is safe to call again.
    pub async fn record_overrun(&self, node: NodeId, queries: &[QueryId]) -> Result<(), Error> {
        let mut unlinked = in_order(queries)?;
        let mut transaction = self.store().db.begin().await?;
        let open = lock_open(&mut transaction, queries).await?;
        let marked: HashSet<_> = transaction.mark_links(node, open).await?.into_iter().collect();
        unlinked.retain(|id| !marked.contains(id));
        if unlinked.is_empty() {
            // A node with a link has no marker in the cache.
            return transaction.commit().await;
        }

        let batch = random_batch_id();
        transaction.insert_recalls(node, batch, RECALL_LIFETIME, &unlinked).await?;
        let revision = transaction.next_revision().await?;
        transaction.insert_batch(batch, RECALLS, revision).await?;
        transaction.commit().await?;
        self.invalidate(&[node]).await;
        Ok(())
    }

    /// Undoes [`record_overrun`](Self::record_overrun) for these queries.
    ///
    /// # Errors
    ///
    /// Those of [`record_overrun`](Self::record_overrun).
    pub async fn forget_overrun(&self, node: NodeId, queries: &[QueryId]) -> Result<(), Error> {
        let recalled = in_order(queries)?;
        if recalled.is_empty() {
            return Ok(());
        }
        let mut transaction = self.store().db.begin().await?;
        let open = lock_open(&mut transaction, queries).await?;
        transaction.unmark_links(node, open).await?;
        transaction.delete_recalls(node, &recalled).await?;
        transaction.commit().await
    }
}

/// In the order of their recalls' rows, so that two calls cannot deadlock, and with none twice.
fn in_order(queries: &[QueryId]) -> Result<Vec<QueryId>, Error> {
    let kind = ErrorKind::InvalidInput;
    validate::range(kind, "the number of queries", queries.len(), 0..=MAX_QUERIES)?;
    let mut queries = queries.to_vec();
    queries.sort_unstable_by_key(|&id| recall_seq(id));
    queries.dedup_by_key(|&mut id| recall_seq(id));
    Ok(queries)
}

async fn lock_open(transaction: &mut Connection<'_>, ids: &[QueryId]) -> Result<Vec<Seq>, Error> {
    let open = transaction.lock_open_queries(ids).await?;
    Ok(open.iter().map(|query| query.seq).collect())
}

/// Deletes the recalls that have run out. With none, it is one statement.
pub(super) async fn clear_recalls(db: &Database) -> Result<(), Error> {
    let spent = db.connection(Purpose::Read).await?.spent_recall_batches().await?;
    for batch in spent {
        let mut transaction = db.begin_clearing().await?;
        transaction.delete_spent_batch(&batch).await?;
        transaction.commit().await?;
    }
    Ok(())
}
