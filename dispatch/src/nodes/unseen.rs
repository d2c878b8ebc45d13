//! Finding the nodes that have gone silent, and removing them.

use std::time::{Duration, SystemTime};

use super::{listing, membership, node::no_such_node};
use crate::{
    Error, ErrorKind, Node, NodeId, NodeRegistry, sql::database::Purpose, tables::Transaction,
};

impl NodeRegistry {
    /// The enrolled nodes whose stored [`last_seen`](Node::last_seen) is before this time on the
    /// database's clock, by id, each with that.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn unseen_since(&self, time: SystemTime) -> Result<Vec<(NodeId, SystemTime)>, Error> {
        self.0.store.db.connection(Purpose::Read).await?.unseen_since(time).await
    }

    /// Whether any instance has stored a node's use of its key within this time. An enrolment does
    /// not count. If none has, a node's silence may be an outage of yours.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn any_seen_within(&self, time: Duration) -> Result<bool, Error> {
        self.0.store.db.connection(Purpose::Read).await?.has_sighting_within(time).await
    }

    /// Stores at once that a node has just been seen, so that no instance removes it as unseen
    /// before the next batch of such times is written.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if it is not enrolled, or a database failure.
    pub async fn mark_seen(&self, node: NodeId) -> Result<(), Error> {
        let mut transaction = self.0.store.db.begin().await?;
        let is_enrolled = transaction.write_seen_now(node).await?;
        transaction.commit().await?;
        if is_enrolled { Ok(()) } else { Err(no_such_node(node)) }
    }

    /// Sets when a node enrolled and when it was last seen, as for one that comes from another
    /// system with a past of its own.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) if it was seen before it enrolled, and those of
    /// [`mark_seen`](Self::mark_seen).
    pub async fn backdate(
        &self,
        node: NodeId,
        enrolled_at: SystemTime,
        last_seen: SystemTime,
    ) -> Result<(), Error> {
        if last_seen < enrolled_at {
            return Err(Error::new(ErrorKind::InvalidInput, "last_seen is before enrolled_at"));
        }
        let mut transaction = self.0.store.db.begin().await?;
        let is_enrolled = transaction.write_history(node, enrolled_at, last_seen).await?;
        transaction.commit().await?;
        if is_enrolled { Ok(()) } else { Err(no_such_node(node)) }
    }

    /// [Removes](Self::remove) those of these nodes that are still [unseen](Self::unseen_since)
    /// since this time, and returns them. One that this registry has seen meanwhile stays, as does
    /// one that another has stored as seen, in a batch or with [`mark_seen`](Self::mark_seen).
    ///
    /// Call it first in a transaction, add any record of your own, and commit. Every registry then
    /// ends their keys within `max_staleness`. Until the commit, creates and enrolments wait, so
    /// give it about a hundred nodes at a time.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a transaction of another store, or a database
    /// failure.
    pub async fn remove_unseen(
        &self,
        transaction: &mut Transaction<'_>,
        nodes: &[NodeId],
        since: SystemTime,
    ) -> Result<Vec<Node>, Error> {
        transaction.check_is_of(&self.0.store.db)?;
        let mut unseen = nodes.to_vec();
        unseen.retain(|&node| !self.0.last_seen.has_unwritten_since(node, since));
        let removed = membership::remove_unseen(transaction, &unseen, since).await?;
        listing::read(transaction, &removed).await
    }
}
