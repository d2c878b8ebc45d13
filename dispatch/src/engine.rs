//! The engine's public face.

mod builder;
mod busy;
mod check_in;
mod health;
mod inner;
mod meters;
mod pace;
mod passes;
mod repair;
mod sample;
mod scans;
mod settings;
mod spot_check;
#[cfg(test)]
mod tests;
mod waiters;
mod waiting;

use std::{
    fmt,
    sync::{Arc, Once},
};

pub use builder::QueriesBuilder;
pub use health::Health;
use inner::Channel;
pub(crate) use inner::Inner;
use settings::Settings;
use tokio::sync::Mutex;

use crate::{
    DispatchCache, Error, NewQuery, NodeId, Outcome, QueryId, QueryStore, Reported, WorkSource,
    pools::Pools, task::Background, validate,
};

/// The engine: answers check-ins from the cache `C` where it safely can, else from the store `Db`.
///
/// Clones share one engine. Every method may be cancelled at any point without breaking a
/// [promise](crate#promises). Only [`node_queries`](Self::node_queries) and
/// [`wait_for_work`](Self::wait_for_work) have deadlines of their own.
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # #[tokio::main]
/// # async fn main() -> Result<(), dispatch_queries::Error> {
/// use dispatch_cache_moka::MokaCache;
/// use dispatch_queries::{NewQuery, NodeId, Outcome, Queries, SqlStore};
///
/// let store = SqlStore::connect("sqlite::memory:").await?;
/// let queries = Queries::start(MokaCache::new(), store).await;
/// let node = NodeId::new(7);
///
/// let created = queries.create(NewQuery::new("SELECT * FROM uptime"), &[node]).await?;
/// assert_eq!(queries.node_queries(node).await?[0].id(), created.id());
///
/// queries.report(node, created.id(), Outcome::from_rows(r#"[{"days": "3"}]"#)?).await?;
/// assert!(queries.node_queries(node).await?.is_empty());
/// # Ok(()) }
/// # #[cfg(not(feature = "sqlite"))]
/// # fn main() {}
/// ```
pub struct Queries<C, Db> {
    pub(crate) inner: Arc<Inner<C, Db>>,
    /// The tasks hold `inner` but not this, so they stop with the last clone.
    pub(crate) tasks: Arc<Tasks>,
}

pub(crate) struct Tasks {
    running: Mutex<Vec<Background>>,
    /// Starts those that only waiters need.
    first_sleeper: Once,
    pub(crate) pools: Pools,
}

impl<C: DispatchCache, Db: WorkSource> Queries<C, Db> {
    /// Starts an engine with the [default settings](crate::defaults).
    ///
    /// Repair runs in the background until [`shutdown`](Self::shutdown), or until the last clone
    /// is dropped. This waits for its first attempt, for at most `max_staleness`. Until repair
    /// succeeds, check-ins read the database.
    pub async fn start(cache: C, store: Db) -> Self {
        Self::repairing(cache, store, Settings::default(), None).await
    }

    /// An engine that makes no call in the background, and keeps each marker for only 5 s.
    ///
    /// Its check-ins believe any marker that they find, and nodes that poll less often than that
    /// never hit. It is meant for mocked tests and for running with no cache.
    ///
    /// The one exception is that it scans for new work while any call to
    /// [`wait_for_work`](Self::wait_for_work) is asleep.
    pub fn without_repair(cache: C, store: Db) -> Self {
        Self::unrepaired(cache, store, Settings::default(), None)
    }

    async fn repairing(cache: C, store: Db, settings: Settings, channel: Channel) -> Self {
        let inner = Arc::new(Inner::new(cache, store, settings, true, channel));
        let running = repair::start(&inner).await;
        Self::new(inner, running)
    }

    fn unrepaired(cache: C, store: Db, settings: Settings, channel: Channel) -> Self {
        Self::new(Arc::new(Inner::new(cache, store, settings, false, channel)), Vec::new())
    }

    fn new(inner: Arc<Inner<C, Db>>, running: Vec<Background>) -> Self {
        let tasks =
            Tasks { running: running.into(), first_sleeper: Once::new(), pools: Pools::default() };
        Self { inner, tasks: Arc::new(tasks) }
    }

    /// A check-in: all that the node has yet to do.
    ///
    /// # Errors
    ///
    /// The store's error, [`Timeout`](crate::ErrorKind::Timeout) after `database_timeout`, or
    /// [`Overloaded`](crate::ErrorKind::Overloaded) if the node may have work and `max_waiting`
    /// check-ins are ahead.
    // `Send` is spelled out, here and below, because the compiler cannot infer it through
    // `Db::Node` for a store such as `Arc<dyn QueryStore>`.
    pub fn node_queries(
        &self,
        node: Db::Node,
    ) -> impl Future<Output = Result<Vec<Db::Work>, Error>> + Send {
        self.inner.check_in(node)
    }

    /// Puts the nodes on the busy list, wakes their waiters, and deletes their markers. Call it
    /// after your own transaction has given them work. This engine's check-ins then get that work.
    ///
    /// Returns whether the cache confirmed the delete. If not, there is nothing to retry: other
    /// engines see the work within `max_staleness` anyway.
    pub fn invalidate(&self, nodes: &[Db::Node]) -> impl Future<Output = bool> + Send {
        self.inner.invalidate_nodes(nodes)
    }

    /// How the engine's latest calls went. This makes no call itself.
    pub fn health(&self) -> Health {
        self.inner.observe_connection();
        let passes = &self.inner.passes;
        Health {
            cache_failing: self.inner.cache_outage.is_failing(),
            database_failing: self.inner.read_outage.is_failing(),
            writes_failing: self.inner.write_outage.is_failing(),
            repair_overdue: self.inner.repairs && passes.are_overdue(),
            scans_too_slow: passes.are_too_slow(),
            markers_wrong: passes.are_wrong(),
        }
    }

    /// Stops the background work of this engine and its clones, and waits until it has stopped.
    ///
    /// Call it before you close the store, so that no repair fails on a closed pool. A pass that is
    /// under way is cut short, so a frozen database does not hold this up. Every call still works
    /// afterwards, but repair is overdue for good, and so check-ins read the database.
    ///
    /// Every call to [`wait_for_work`](Self::wait_for_work) returns, and later ones do not wait.
    pub async fn shutdown(&self) {
        self.inner.waiters.release();
        let mut tasks = self.tasks.running.lock().await;
        tasks.iter().for_each(Background::abort);
        // Each is removed only once it has ended, in case this call is cancelled.
        while let Some(task) = tasks.last_mut() {
            _ = task.await;
            tasks.pop();
        }
        self.inner.passes.stop();
    }

    /// Whether [`shutdown`](Self::shutdown) has been called, on this engine or a clone.
    ///
    /// From then on a wait returns at once, so a loop around one should end.
    pub fn is_shut_down(&self) -> bool {
        self.inner.waiters.are_released()
    }

    /// The store, for all that needs no cache: status, results, cancelling, purging.
    pub fn store(&self) -> &Db {
        &self.inner.store
    }

    /// The cache.
    pub fn cache(&self) -> &C {
        &self.inner.cache
    }
}

impl<C: DispatchCache, Db: QueryStore> Queries<C, Db> {
    /// Creates a query for these nodes. A node that is listed twice counts once.
    ///
    /// # Errors
    ///
    /// [`InvalidQuery`](crate::ErrorKind::InvalidQuery) or
    /// [`NoTargets`](crate::ErrorKind::NoTargets), with nothing written, or the store's error.
    pub async fn create(&self, query: NewQuery, nodes: &[NodeId]) -> Result<Created, Error> {
        query.validate()?;
        let nodes = validate::targets(nodes)?;
        let id = self.inner.observe_write(self.store().create(&query, &nodes).await, |_| true)?;
        Ok(self.created(id, nodes.len(), &nodes).await)
    }

    /// Adds nodes to a query. One that is already a target stays as it is, so a retry is safe.
    ///
    /// # Errors
    ///
    /// [`NoTargets`](crate::ErrorKind::NoTargets), [`NotFound`](crate::ErrorKind::NotFound),
    /// [`QueryEnded`](crate::ErrorKind::QueryEnded), or the store's error.
    pub async fn create_node_queries(
        &self,
        query: QueryId,
        nodes: &[NodeId],
    ) -> Result<Created, Error> {
        let nodes = validate::targets(nodes)?;
        let added = self.store().add_nodes(query, &nodes).await;
        let added = self.inner.observe_write(added, |&added| added > 0)?;
        Ok(self.created(query, added, &nodes).await)
    }

    pub(crate) async fn created(&self, id: QueryId, added: usize, nodes: &[NodeId]) -> Created {
        let invalidated = self.invalidate(nodes).await;
        tracing::debug!(query = %id, nodes = added, invalidated, "linked a query to nodes");
        Created { id, nodes: added, invalidated }
    }

    /// Stores a node's result, once. Until then, each of its check-ins gets the query again.
    ///
    /// # Errors
    ///
    /// The store's error. The result may or may not be stored, and it is safe to report it again.
    pub async fn report(
        &self,
        node: NodeId,
        query: QueryId,
        outcome: Outcome,
    ) -> Result<Reported, Error> {
        let reported = self.store().report(node, query, outcome).await;
        self.inner.observe_write(reported, |reported| *reported == Reported::Stored)
    }
}

impl<C, Db> Clone for Queries<C, Db> {
    fn clone(&self) -> Self {
        Self { inner: Arc::clone(&self.inner), tasks: Arc::clone(&self.tasks) }
    }
}

impl<C, Db> fmt::Debug for Queries<C, Db> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queries")
            .field("settings", &self.inner.settings)
            .field("repairs", &self.inner.repairs)
            .finish_non_exhaustive()
    }
}

/// A committed create or add.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Created {
    id: QueryId,
    nodes: usize,
    invalidated: bool,
}

impl Created {
    /// The query's id.
    pub fn id(&self) -> QueryId {
        self.id
    }

    /// How many nodes became targets.
    pub fn nodes(&self) -> usize {
        self.nodes
    }

    /// Whether the cache confirmed the invalidation, so that the engines which share it see the
    /// query at once. If not, they see it within `max_staleness`. This engine sees it either way.
    pub fn invalidated(&self) -> bool {
        self.invalidated
    }
}
