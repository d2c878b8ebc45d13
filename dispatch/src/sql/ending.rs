//! How queries end and go away: cancelling, expiring and purging.

use std::time::Duration;

use super::{
    SqlStore,
    database::Lane,
    pending::{Batches, linked_nodes},
    statement::{Table, sql},
};
use crate::{Error, ErrorKind, QueryId, QueryState, QueryStatus, validate};

/// Links moved in one transaction, so that other writers get their turn.
const LINKS_AT_A_TIME: usize = 5_000;
const LONGEST_RETENTION: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

impl SqlStore {
    /// Stops offering a query, and keeps the results so far. One that has ended stays as it is.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound), or a database failure. It is safe to call again.
    pub async fn cancel(&self, id: QueryId) -> Result<QueryStatus, Error> {
        let cancel = sql!(
            "UPDATE dispatch_queries SET cancelled = 1, ends_at = {now}
            WHERE id = $1 AND cancelled = 0 AND succeeded + failed < expected AND ends_at > {now}",
            id
        );
        let mut transaction = self.db.begin().await?;
        transaction.execute(cancel).await?;
        transaction.commit().await?;
        let status = self.status(id).await?;
        if status.state == QueryState::Cancelled {
            self.settle(status.seq).await?;
        }
        Ok(status)
    }

    /// Clears away the open work of queries that have ended, and returns how many those were.
    ///
    /// A query stops being offered on time with or without this. Calling it every minute or so
    /// keeps check-ins and sweeps from stepping over the links of nodes that never answered.
    ///
    /// # Errors
    ///
    /// If the database fails. It is safe to call again, and from many instances at once.
    pub async fn expire(&self) -> Result<u64, Error> {
        let ended = self.ended(false, Duration::ZERO).await?;
        for &seq in &ended {
            self.settle(seq).await?;
        }
        Ok(ended.len() as u64)
    }

    /// Runs [`expire`](Self::expire), then deletes the queries that ended at least `older_than`
    /// ago, with their results. Returns how many it deleted.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for more than 100 years, or as `expire` does.
    pub async fn purge(&self, older_than: Duration) -> Result<u64, Error> {
        let allowed = Duration::ZERO..=LONGEST_RETENTION;
        validate::range(ErrorKind::InvalidInput, "the age to purge at", older_than, allowed)?;
        self.expire().await?;
        let mut purged = 0;
        for seq in self.ended(true, older_than).await? {
            let mut transaction = self.db.begin().await?;
            // Checked again, since adding nodes makes a completed query run again.
            let delete = "DELETE FROM dispatch_queries
                WHERE seq = $1 AND settled = 1 AND ends_at <= {now} - $2";
            if transaction.execute(sql!(delete, seq, older_than)).await? == 1 {
                for table in ["results", "unanswered", "batches"] {
                    let delete = format!("DELETE FROM dispatch_{table} WHERE query_seq = $1");
                    transaction.execute(sql!(delete, seq)).await?;
                }
                purged += 1;
            }
            transaction.commit().await?;
        }
        Ok(purged)
    }

    async fn ended(&self, settled: bool, ago: Duration) -> Result<Vec<i64>, Error> {
        let select =
            "SELECT seq FROM dispatch_queries WHERE settled = $1 AND ends_at <= {now} - $2";
        self.db.connection(Lane::Read).await?.column(sql!(select, i64::from(settled), ago)).await
    }

    /// Moves an ended query's links out of the way of check-ins.
    async fn settle(&self, seq: i64) -> Result<(), Error> {
        let mut after = None;
        loop {
            let mut transaction = self.db.begin().await?;
            let lock = "SELECT seq FROM dispatch_queries
                WHERE seq = $1 AND (cancelled = 1 OR expires_at <= {now}) {lock}";
            if transaction.first(sql!(lock, seq)).await?.is_none() {
                return transaction.commit().await;
            }
            let batches = Batches::OfQuery(seq);
            let nodes = linked_nodes(&mut transaction, batches, after, LINKS_AT_A_TIME).await?;
            if !nodes.is_empty() {
                let delete = "DELETE FROM dispatch_links WHERE node_id IN $1 AND query_seq = $2";
                transaction.execute(sql!(delete, &nodes[..], seq)).await?;
                let insert = "INSERT INTO dispatch_unanswered SELECT $1, node_id FROM $2";
                transaction.execute(sql!(insert, seq, Table::of_nodes(&nodes))).await?;
            }
            if nodes.len() < LINKS_AT_A_TIME {
                let settled = "UPDATE dispatch_queries SET settled = 1 WHERE seq = $1";
                transaction.execute(sql!(settled, seq)).await?;
                return transaction.commit().await;
            }
            transaction.commit().await?;
            after = nodes.last().copied();
        }
    }
}
