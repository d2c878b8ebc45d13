//! Ending a carve early, on every node or on one. What has arrived whole is kept.

use dispatch_queries::{Error, ErrorKind, NodeId, QueryId};

use super::{
    Carve, Carves,
    statements::{
        carves,
        targets::{self, Change, Open},
    },
};

fn unless_gone<T>(outcome: Result<T, Error>) -> Result<(), Error> {
    match outcome {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

impl Carves {
    /// Fails the nodes that are not done, whose uploads are then turned away. A carve that has
    /// ended stays as it is.
    pub(crate) async fn cancel(&self, id: QueryId) -> Result<Carve, Error> {
        let carve = self.get(id).await?;
        if carve.has_ended {
            return Ok(carve);
        }
        unless_gone(self.services.queries.store().cancel(id).await)?;
        // The query may have had all its answers, and then it does not count as cancelled.
        self.mark_cancelled(&carve).await?;
        self.get(id).await
    }

    /// The same, for a query that may belong to no carve.
    pub(crate) async fn cancel_if_any(&self, id: QueryId) -> Result<(), Error> {
        unless_gone(self.cancel(id).await)
    }

    pub(super) async fn mark_cancelled(&self, carve: &Carve) -> Result<(), Error> {
        let mut db = self.tables.begin_clearing().await?;
        carves::cancel(&mut db, carve.seq).await?;
        db.commit().await
    }

    /// Fails a node that is about to be removed, in each carve that waits for it. A block shows
    /// only its session, so the end of the node's key would not stop an upload.
    pub(crate) async fn stop_waiting_for(&self, node: NodeId) -> Result<(), Error> {
        let waiting = targets::open_for(&mut self.tables.read().await?, node).await?;
        for waiting in waiting {
            let carve = match self.get(waiting.id).await {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                carve => carve?,
            };
            for from in [Open::Asked, Open::Scheduled] {
                let change = Change::failed(node, "the node was removed");
                self.advance(&carve, from, &[change], Vec::new()).await?;
            }
        }
        Ok(())
    }
}
