use std::sync::Arc;

use crate::{Error, NewQuery, NodeId, Outcome, PendingQuery, QueryId, Reported, async_trait};

/// A store's position in the history of created work. Revisions rise, and may leave gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(i64);

impl Revision {
    /// Before any work was created. All work has a greater revision.
    pub const ZERO: Self = Self(0);

    /// Wraps a counter's value.
    pub const fn new(revision: i64) -> Self {
        Self(revision)
    }

    /// The wrapped value.
    pub const fn get(self) -> i64 {
        self.0
    }
}

/// What the engine reads: the work that nodes have yet to do.
///
/// Implement this to keep your own tables and your own kind of work. After each commit that
/// creates work, call [`Queries::invalidate`](crate::Queries::invalidate).
///
/// # Contract
///
/// - Every call sees all that was committed before it began. Never read from a replica.
/// - Each transaction that makes work pending has a revision of its own, which never changes.
///   Work that becomes pending again, or only at a later time, needs a new revision then.
/// - Revisions become visible in order: whoever sees one sees the work of all before it.
/// - The engine runs two repair calls at a time, which must not queue behind check-ins. Keep
///   two connections for them.
///
/// It is tempting to take revisions from a sequence or an auto-increment column. But 7 can
/// commit before 6, and an engine that has seen 7 never looks back. Keep a counter in a table
/// with one row, and update it in the transaction: its row lock puts the commits in order.
#[async_trait]
pub trait PendingWork: Send + Sync + 'static {
    /// One piece of work for one node.
    type Item: Send + 'static;

    /// All that the node has yet to do. A failure is an error, never an empty list.
    async fn pending(&self, node: NodeId) -> Result<Vec<Self::Item>, Error>;

    /// The greatest committed revision, or [`Revision::ZERO`] if there is none.
    ///
    /// It does not fall when work is finished or deleted.
    async fn newest_revision(&self) -> Result<Revision, Error>;

    /// The next page of nodes that have pending work from a revision greater than `since`.
    ///
    /// A page holds at most `limit` distinct nodes, in ascending order, each greater than
    /// `after_node`. It may be short: only an empty one ends the scan. Listing a node whose work
    /// has just ended costs a cache miss, but skipping one hides its work.
    async fn pending_nodes(
        &self,
        since: Revision,
        after_node: Option<NodeId>,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error>;
}

/// A store that also creates queries and takes their results.
///
/// Call these through [`Queries`](crate::Queries), which checks the input and invalidates the
/// cache. A query that is created directly on the store can stay hidden for `max_staleness`.
#[async_trait]
pub trait QueryStore: PendingWork<Item = PendingQuery> {
    /// Commits the query, its links to these nodes and a new revision, all or nothing.
    async fn create(&self, query: &NewQuery, nodes: &[NodeId]) -> Result<QueryId, Error>;

    /// Commits links to more nodes under a new revision, and returns how many were new.
    ///
    /// A node that is already a target stays as it is, whether or not it has answered.
    async fn add_nodes(&self, query: QueryId, nodes: &[NodeId]) -> Result<usize, Error>;

    /// Commits the node's result if the query is pending for it, after which it no longer is.
    async fn report(
        &self,
        node: NodeId,
        query: QueryId,
        outcome: Outcome,
    ) -> Result<Reported, Error>;
}

#[async_trait]
impl<S: PendingWork + ?Sized> PendingWork for Arc<S> {
    type Item = S::Item;

    async fn pending(&self, node: NodeId) -> Result<Vec<S::Item>, Error> {
        (**self).pending(node).await
    }

    async fn newest_revision(&self) -> Result<Revision, Error> {
        (**self).newest_revision().await
    }

    async fn pending_nodes(
        &self,
        since: Revision,
        after_node: Option<NodeId>,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        (**self).pending_nodes(since, after_node, limit).await
    }
}

#[async_trait]
impl<S: QueryStore + ?Sized> QueryStore for Arc<S> {
    async fn create(&self, query: &NewQuery, nodes: &[NodeId]) -> Result<QueryId, Error> {
        (**self).create(query, nodes).await
    }

    async fn add_nodes(&self, query: QueryId, nodes: &[NodeId]) -> Result<usize, Error> {
        (**self).add_nodes(query, nodes).await
    }

    async fn report(
        &self,
        node: NodeId,
        query: QueryId,
        outcome: Outcome,
    ) -> Result<Reported, Error> {
        (**self).report(node, query, outcome).await
    }
}
