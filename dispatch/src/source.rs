//! The one way in which the engine reads every kind of store.

use std::{borrow::Cow, pin::Pin};

use crate::{Error, NodeId, PendingWork, Revision};

/// A store that an engine can run on: any [`PendingWork`], or a `ScanStore`.
///
/// It cannot be implemented elsewhere. Use it as a bound, in code that takes either kind.
// The hidden items are no part of the API. Their names differ from those of `PendingWork`, so
// that a glob import of both traits makes no call ambiguous.
pub trait WorkSource: Send + Sync + 'static {
    /// What names a node. For a [`PendingWork`], that is [`NodeId`].
    type Node: Clone + Send + Sync + 'static;

    /// One piece of work for one node.
    type Work: Send + 'static;

    /// Where a scan goes on from.
    #[doc(hidden)]
    type ScanCursor: Send + 'static;

    /// How the store finds new work between sweeps. It never changes.
    #[doc(hidden)]
    fn catch_up(&self) -> CatchUp;

    /// The name of the node's entry in the cache, or `None` if the store has yet to
    /// [ask the database](Self::read_cache_keys).
    ///
    /// Two nodes share an entry exactly when the database takes them as equal. Split, the marker
    /// of one spelling would outlive the invalidation of the other. Joined, an idle node's marker
    /// would hide a busy node's work.
    #[doc(hidden)]
    fn cache_key(&self, node: &Self::Node) -> Option<NodeId>;

    /// The entries to delete when these nodes get work, if the store knows them all.
    #[doc(hidden)]
    fn cache_keys<'a>(&self, nodes: &'a [Self::Node]) -> Option<Cow<'a, [NodeId]>> {
        nodes.iter().map(|node| self.cache_key(node)).collect()
    }

    /// The same entries, in any order, from the database. The store then knows them for a while.
    #[doc(hidden)]
    fn read_cache_keys<'a>(&'a self, nodes: &'a [Self::Node]) -> Reading<'a, Vec<NodeId>> {
        Box::pin(async { Ok(nodes.iter().filter_map(|node| self.cache_key(node)).collect()) })
    }

    /// The node's id, for a log.
    #[doc(hidden)]
    fn describe(&self, node: &Self::Node) -> String {
        format!("{:?}", self.cache_key(node))
    }

    /// The index to suggest when scans are slow, if the application owns the table.
    #[doc(hidden)]
    fn index_for_scans(&self) -> Option<&str> {
        None
    }

    /// As [`PendingWork::pending`].
    #[doc(hidden)]
    fn read_work(&self, node: Self::Node) -> Reading<'_, Vec<Self::Work>>;

    /// As [`PendingWork::newest_revision`]. Only a store that has revisions is asked.
    #[doc(hidden)]
    fn read_revision(&self) -> Reading<'_, Revision> {
        Box::pin(async { Ok(Revision::ZERO) })
    }

    /// The next page of a scan, of about `limit` nodes. A store is asked only for [`Scan::All`],
    /// and for the scan that its [`catch_up`](Self::catch_up) names.
    #[doc(hidden)]
    fn read_scan_page(
        &self,
        scan: Scan,
        after: Option<Self::ScanCursor>,
        limit: usize,
    ) -> Reading<'_, ScanPage<Self::ScanCursor>>;
}

/// What a store's catch-up is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CatchUp {
    /// A whole sweep: the store has nothing cheaper.
    Sweep,
    /// [`Scan::Recent`].
    Recent,
    /// [`Scan::Since`] the last catch-up's revision.
    Revisions,
}

/// Which nodes a scan lists. It may list more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scan {
    /// All that have work.
    All,
    /// Those whose work was committed within the last `max_staleness`.
    Recent,
    /// Those that have work from a later revision.
    Since(Revision),
}

/// A read of the database that is under way.
pub(crate) type Reading<'a, T> = Pin<Box<dyn Future<Output = Result<T, Error>> + Send + 'a>>;

/// One page of a scan. No other crate can name this, which is what seals [`WorkSource`].
#[derive(Debug)]
pub struct ScanPage<Cursor> {
    /// The cache keys of the page's nodes, in any order.
    pub(crate) keys: Vec<NodeId>,
    /// `None` if this page is known to be the last.
    pub(crate) next: Option<Cursor>,
}

impl<S: PendingWork> WorkSource for S {
    type Node = NodeId;
    type Work = S::Item;
    type ScanCursor = NodeId;

    fn catch_up(&self) -> CatchUp {
        CatchUp::Revisions
    }

    #[inline]
    fn cache_key(&self, node: &NodeId) -> Option<NodeId> {
        Some(*node)
    }

    fn cache_keys<'a>(&self, nodes: &'a [NodeId]) -> Option<Cow<'a, [NodeId]>> {
        Some(Cow::Borrowed(nodes))
    }

    fn describe(&self, node: &NodeId) -> String {
        node.to_string()
    }

    fn read_work(&self, node: NodeId) -> Reading<'_, Vec<S::Item>> {
        self.pending(node)
    }

    fn read_revision(&self) -> Reading<'_, Revision> {
        self.newest_revision()
    }

    fn read_scan_page(
        &self,
        scan: Scan,
        after: Option<NodeId>,
        limit: usize,
    ) -> Reading<'_, ScanPage<NodeId>> {
        let since = match scan {
            Scan::Since(revision) => revision,
            Scan::All | Scan::Recent => Revision::ZERO,
        };
        Box::pin(async move {
            let keys = self.pending_nodes(since, after, limit).await?;
            // Following such a page would skip nodes, or never end.
            if !after.iter().chain(&keys).is_sorted_by(|earlier, later| earlier < later) {
                return Err(Error::database("pending_nodes returned nodes out of order, or twice"));
            }
            Ok(ScanPage { next: keys.last().copied(), keys })
        })
    }
}
