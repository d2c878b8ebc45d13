use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound::{Excluded, Unbounded},
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::{
    Error, ErrorKind, NewQuery, NodeId, Outcome, PendingQuery, PendingWork, QueryId, QueryStore,
    Reported, Revision, async_trait, validate,
};

/// A store in memory, for tests that want working queries and no database. Clones share it.
///
/// It keeps the whole contract, so an engine can run on it with repair. Queries expire by tokio's
/// clock, which a test can pause and advance. It never frees a query or a result.
///
/// ```
/// use dispatch_cache_moka::MokaCache;
/// use dispatch_queries::{MemoryStore, NewQuery, NodeId, Outcome, Queries};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), dispatch_queries::Error> {
/// let queries = Queries::start(MokaCache::new(), MemoryStore::new()).await;
/// let node = NodeId::new(7);
/// let outcome = Outcome::from_rows("[]")?;
///
/// let id = queries.create(NewQuery::new("SELECT 1"), &[node]).await?.id();
/// queries.report(node, id, outcome.clone()).await?;
/// assert_eq!(queries.store().results(id), [(node, outcome)]);
///
/// queries.store().set_failing(true);
/// assert!(queries.node_queries(node).await.is_err());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<Tables>>);

// A test may use it across `catch_unwind`: none of the test's code runs under the lock.
impl UnwindSafe for MemoryStore {}
impl RefUnwindSafe for MemoryStore {}

#[derive(Debug, Default)]
struct Tables {
    failing: bool,
    newest: i64,
    queries: HashMap<QueryId, StoredQuery>,
    /// For each node, the queries that it has yet to answer, and the revision of each link.
    links: BTreeMap<NodeId, HashMap<QueryId, Revision>>,
}

#[derive(Debug)]
struct StoredQuery {
    pending: PendingQuery,
    /// How many queries came before it.
    position: usize,
    expires: Instant,
    results: BTreeMap<NodeId, Outcome>,
}

impl StoredQuery {
    fn is_open(&self) -> bool {
        Instant::now() < self.expires
    }
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// The results that nodes have reported for a query, by ascending node id.
    pub fn results(&self, query: QueryId) -> Vec<(NodeId, Outcome)> {
        let results = self.lock().queries.get(&query).map(|query| query.results.clone());
        results.into_iter().flatten().collect()
    }

    /// While this is set, each call that an engine makes fails, as it would in an outage.
    pub fn set_failing(&self, failing: bool) {
        self.lock().failing = failing;
    }

    fn lock(&self) -> MutexGuard<'_, Tables> {
        self.0.lock()
    }

    fn tables(&self) -> Result<MutexGuard<'_, Tables>, Error> {
        let tables = self.lock();
        if tables.failing { Err(Error::database("the store is set to fail")) } else { Ok(tables) }
    }
}

impl Tables {
    /// Returns how many of the nodes were not yet targets.
    fn link(&mut self, id: QueryId, mut nodes: Vec<NodeId>) -> usize {
        nodes.retain(|node| {
            !self.queries[&id].results.contains_key(node)
                && self.links.get(node).is_none_or(|links| !links.contains_key(&id))
        });
        self.newest += i64::from(!nodes.is_empty());
        for &node in &nodes {
            self.links.entry(node).or_default().insert(id, Revision::new(self.newest));
        }
        nodes.len()
    }
}

#[async_trait]
impl PendingWork for MemoryStore {
    type Item = PendingQuery;

    async fn pending(&self, node: NodeId) -> Result<Vec<PendingQuery>, Error> {
        let tables = self.tables()?;
        let linked = tables.links.get(&node).into_iter().flat_map(HashMap::keys);
        let mut open: Vec<_> =
            linked.map(|id| &tables.queries[id]).filter(|query| query.is_open()).collect();
        open.sort_unstable_by_key(|query| query.position);
        Ok(open.into_iter().map(|query| query.pending.clone()).collect())
    }

    async fn newest_revision(&self) -> Result<Revision, Error> {
        Ok(Revision::new(self.tables()?.newest))
    }

    async fn pending_nodes(
        &self,
        since: Revision,
        after_node: Option<NodeId>,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        let tables = self.tables()?;
        let counts = |(id, revision): (&QueryId, &Revision)| {
            *revision > since && tables.queries[id].is_open()
        };
        let nodes = tables.links.range((after_node.map_or(Unbounded, Excluded), Unbounded));
        let waiting = nodes.filter(|(_, links)| links.iter().any(counts));
        Ok(waiting.map(|(node, _)| *node).take(limit).collect())
    }
}

#[async_trait]
impl QueryStore for MemoryStore {
    async fn create(&self, query: &NewQuery, nodes: &[NodeId]) -> Result<QueryId, Error> {
        query.validate()?;
        let id = QueryId::unique();
        let nodes = validate::targets(nodes)?;
        let mut tables = self.tables()?;
        let stored = StoredQuery {
            pending: PendingQuery::new(id, query.sql()),
            position: tables.queries.len(),
            expires: Instant::now() + query.lifetime(),
            results: BTreeMap::new(),
        };
        tables.queries.insert(id, stored);
        tables.link(id, nodes);
        Ok(id)
    }

    async fn add_nodes(&self, query: QueryId, nodes: &[NodeId]) -> Result<usize, Error> {
        let nodes = validate::targets(nodes)?;
        let mut tables = self.tables()?;
        match tables.queries.get(&query).map(StoredQuery::is_open) {
            Some(true) => Ok(tables.link(query, nodes)),
            Some(false) => Err(Error::new(ErrorKind::QueryEnded, format!("{query} has expired"))),
            None => Err(Error::new(ErrorKind::NotFound, format!("there is no query {query}"))),
        }
    }

    async fn report(
        &self,
        node: NodeId,
        query: QueryId,
        outcome: Outcome,
    ) -> Result<Reported, Error> {
        let Tables { queries, links, .. } = &mut *self.tables()?;
        let link = links.get_mut(&node).and_then(|links| links.remove(&query));
        match queries.get_mut(&query) {
            Some(query) if link.is_some() && query.is_open() => {
                query.results.insert(node, outcome);
                Ok(Reported::Stored)
            }
            _ => Ok(Reported::NotPending),
        }
    }
}
