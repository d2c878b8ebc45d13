//! How queries end before every node has answered: cancelling and expiring.

use super::{
    SqlStore, database::Purpose, operations::queries::Seq, overruns::clear_recalls,
    page::first_after, status::no_such_query,
};
use crate::{Error, ErrorKind, QueryId, QueryState, QueryStatus};

/// Links moved in one transaction, so that other writers get their turn.
const LINKS_AT_A_TIME: usize = 5_000;

impl SqlStore {
    /// Stops offering a query, and keeps the results so far. One that has ended stays as it is.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound), [`OutOfScope`](ErrorKind::OutOfScope), or a database
    /// failure. It is safe to call again.
    pub async fn cancel(&self, id: QueryId) -> Result<QueryStatus, Error> {
        if !self.scope.is_all() && self.status(id).await?.reaches_outside {
            let cause = format!("query {id} is someone else's, and is for other nodes too");
            return Err(Error::new(ErrorKind::OutOfScope, cause));
        }
        let mut transaction = self.db.begin_clearing().await?;
        let query = transaction.lock_query(id).await?;
        if let Some(running) = query.as_ref().filter(|query| query.state == QueryState::Running) {
            transaction.mark_cancelled(running.key.seq).await?;
        }
        transaction.commit().await?;
        let query = query.ok_or_else(|| no_such_query(id))?;
        // Settling an expired one too keeps it from running again if the clock goes back.
        if query.state != QueryState::Completed {
            self.settle(query.key.seq).await?;
        }
        self.status(id).await
    }

    /// Clears away the open work of queries that have ended, and returns how many those were.
    ///
    /// A query stops being offered on time with or without this. Calling it every minute or so
    /// keeps check-ins and sweeps from stepping over the links of nodes that never answered. It
    /// also finds out whether [failing writes](Self::writes_failing) work again.
    ///
    /// # Errors
    ///
    /// If the database fails. It is safe to call again, and from many instances at once.
    pub async fn expire(&self) -> Result<u64, Error> {
        let ended = self.db.connection(Purpose::Read).await?.unsettled_queries().await?;
        for &query in &ended {
            self.settle(query).await?;
        }
        clear_recalls(&self.db).await?;
        // On a disk that is all but full, so small a write would prove nothing.
        if self.db.writes_failing() && !self.db.driver.is_short_of_room() {
            let mut transaction = self.db.begin().await?;
            transaction.skip_a_revision().await?;
            transaction.commit().await?;
        }
        // An idle store makes no other commit.
        if self.db.driver.has_long_log() {
            self.db.begin().await?.commit().await?;
        }
        Ok(ended.len() as u64)
    }

    /// Moves an ended query's links out of the way of check-ins.
    async fn settle(&self, query: Seq) -> Result<(), Error> {
        let mut after = None;
        loop {
            let mut transaction = self.db.begin_clearing().await?;
            if !transaction.lock_for_settling(query).await? {
                return transaction.commit().await;
            }
            let nodes = match first_after(after) {
                Some(from) => transaction.nodes_linked_to(query, from, LINKS_AT_A_TIME).await?,
                None => Vec::new(),
            };
            if !nodes.is_empty() {
                transaction.delete_links(query, &nodes).await?;
                transaction.insert_unanswered(query, &nodes).await?;
            }
            if nodes.len() < LINKS_AT_A_TIME {
                transaction.mark_settled(query).await?;
                return transaction.commit().await;
            }
            transaction.commit().await?;
            after = nodes.last().copied();
        }
    }
}
