//! The fake that stands in for an application's own store.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    sync::Arc,
    vec,
};

use parking_lot::Mutex;

use crate::{
    Error, NodeId, NodeIdType, ScanWork, WorkSource, async_trait,
    scan_work::{key, scan_page},
    source::{CatchUp, Reading, Scan, ScanPage},
};

/// Your own ids and items in memory, for tests that want no database. Clones share it.
///
/// Write your code for any [`WorkSource`] with your types, and a test can give it this in place of
/// a `ScanStore`, a [`Scanned`](crate::Scanned) or a [`PendingWork`](crate::PendingWork). It is a
/// [`ScanWork`] too. As with a real table, a write tells the engine nothing: work arrives at once
/// if you [`invalidate`](crate::Queries::invalidate), and otherwise within `max_staleness`.
///
/// ```
/// use dispatch_cache_moka::MokaCache;
/// use dispatch_queries::{Error, MemoryWork, Queries, WorkSource};
///
/// async fn reply<Db>(queries: &Queries<MokaCache, Db>, device: u32) -> Result<String, Error>
/// where
///     Db: WorkSource<Node = u32, Work = String>,
/// {
///     Ok(queries.node_queries(device).await?.join("; "))
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Error> {
/// let jobs = MemoryWork::new();
/// let queries = Queries::start(MokaCache::new(), jobs.clone()).await;
///
/// jobs.push(7, "reboot".to_owned());
/// queries.invalidate(&[7]).await;
/// assert_eq!(reply(&queries, 7).await?, "reboot");
///
/// jobs.set_failing(true);
/// assert!(reply(&queries, 7).await.is_err());
/// # Ok(()) }
/// ```
pub struct MemoryWork<Node, Item> {
    table: Arc<Mutex<Table<Node, Item>>>,
    /// Keeps two fakes on one cache apart.
    scope: i64,
}

struct Table<Node, Item> {
    failing: bool,
    /// Only the nodes that have items.
    nodes: BTreeMap<NodeId, (Node, VecDeque<Item>)>,
}

impl<Node: NodeIdType, Item> MemoryWork<Node, Item> {
    /// A store with no work.
    pub fn new() -> Self {
        let table = Table { failing: false, nodes: BTreeMap::new() };
        Self { table: Arc::new(Mutex::new(table)), scope: fastrand::i64(..) }
    }

    /// Gives the node an item, after those that it has.
    pub fn push(&self, node: Node, item: Item) {
        let mut table = self.table.lock();
        let entry = table.nodes.entry(key(self.scope, &node));
        let (_, items) = entry.or_insert_with(|| (node, VecDeque::new()));
        items.push_back(item);
    }

    /// Takes the node's first item. No two callers get the same one, so this serves as a
    /// [claim](crate::Queries::claim_work).
    pub fn pop(&self, node: &Node) -> Option<Item> {
        self.remove(node, |_| true)
    }

    /// Takes the first of the node's items that `matches`, as finishing it would.
    pub fn remove(&self, node: &Node, matches: impl FnMut(&Item) -> bool) -> Option<Item> {
        let key = key(self.scope, node);
        let mut table = self.table.lock();
        let (_, items) = table.nodes.get_mut(&key)?;
        let item = items.remove(items.iter().position(matches)?);
        if items.is_empty() {
            table.nodes.remove(&key);
        }
        item
    }

    /// The node's items, in order.
    pub fn items(&self, node: &Node) -> Vec<Item>
    where
        Item: Clone,
    {
        let table = self.table.lock();
        let entry = table.nodes.get(&key(self.scope, node));
        entry.map(|(_, items)| items.iter().cloned().collect()).unwrap_or_default()
    }

    /// While this is set, the engine's reads fail with a [`Database`](crate::ErrorKind::Database)
    /// error. The methods above go on working.
    pub fn set_failing(&self, failing: bool) {
        self.table.lock().failing = failing;
    }

    fn connect(&self) -> Result<(), Error> {
        if self.table.lock().failing {
            return Err(Error::database("the store was set to fail"));
        }
        Ok(())
    }
}

#[async_trait]
impl<Node: NodeIdType, Item: Clone + Send + 'static> ScanWork for MemoryWork<Node, Item> {
    type Node = Node;
    type Item = Item;
    type Error = Error;

    async fn pending(&self, node: &Node) -> Result<Vec<Item>, Error> {
        self.connect()?;
        Ok(self.items(node))
    }

    async fn pending_nodes(&self) -> Result<Vec<Node>, Error> {
        self.connect()?;
        Ok(self.table.lock().nodes.values().map(|(node, _)| node.clone()).collect())
    }
}

impl<Node: NodeIdType, Item: Clone + Send + 'static> WorkSource for MemoryWork<Node, Item> {
    type Node = Node;
    type Work = Item;
    type ScanCursor = vec::IntoIter<Node>;

    fn catch_up(&self) -> CatchUp {
        CatchUp::Sweep
    }

    fn cache_key(&self, node: &Node) -> Option<NodeId> {
        Some(key(self.scope, node))
    }

    fn read_work(&self, node: Node) -> Reading<'_, Vec<Item>> {
        Box::pin(async move { self.pending(&node).await })
    }

    fn read_scan_page(
        &self,
        _: Scan,
        after: Option<Self::ScanCursor>,
        limit: usize,
    ) -> Reading<'_, ScanPage<Self::ScanCursor>> {
        Box::pin(scan_page(self, self.scope, after, limit))
    }
}

impl<Node: NodeIdType, Item> Default for MemoryWork<Node, Item> {
    fn default() -> Self {
        Self::new()
    }
}

impl<Node, Item> Clone for MemoryWork<Node, Item> {
    fn clone(&self) -> Self {
        Self { table: Arc::clone(&self.table), scope: self.scope }
    }
}

impl<Node: fmt::Debug, Item: fmt::Debug> fmt::Debug for MemoryWork<Node, Item> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = self.table.lock();
        f.debug_map().entries(table.nodes.values().map(|(node, items)| (node, items))).finish()
    }
}
