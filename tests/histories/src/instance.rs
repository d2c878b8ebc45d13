//! A real engine whose every call goes into a history.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{
    CacheError, DispatchCache, Error, Health, Lease, NewQuery, NodeId, Outcome, PendingQuery,
    PendingWork, Queries, QueriesBuilder, QueryId, QueryStore, Reported, Revision, SqlStore,
    WorkSource, async_trait,
};
use tokio::time::Instant;

use crate::{
    checker::{Action, Engine, History, Label, StoreUse, Witness},
    engine::{AnyEngine, Scanning, scanning},
};

tokio::task_local! {
    /// The call that the current task is making, for a store to add what it knows.
    pub static WITNESS: Witness;
}

pub type Builder<Db = WatchedStore> = QueriesBuilder<Arc<dyn DispatchCache>, Db>;

#[derive(Clone)]
pub struct Instance {
    queries: AnyEngine<Arc<dyn DispatchCache>, WatchedStore>,
    engine: Engine,
    history: History,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Query {
    pub label: Label,
    pub id: QueryId,
}

#[derive(Debug)]
pub struct CheckedIn {
    pub queries: Vec<Query>,
    /// Whether a marker answered.
    pub hit: bool,
}

impl Instance {
    /// Starts an engine with the history's bounds. Engines that share a cache give it one name.
    pub async fn start(
        history: &History,
        cache_name: &'static str,
        cache: impl DispatchCache,
        store: impl QueryStore,
        settings: impl FnOnce(Builder) -> Builder,
    ) -> Self {
        let builder = builder(history, cache, WatchedStore::new(history, store));
        let queries = AnyEngine::ByRevisions(settings(builder).start().await.unwrap());
        Self { queries, engine: history.new_engine(cache_name), history: history.clone() }
    }

    /// The same, on the store as a `ScanWork`.
    pub async fn start_scanning(
        history: &History,
        cache_name: &'static str,
        cache: impl DispatchCache,
        store: impl QueryStore,
        settings: impl FnOnce(Builder<Scanning<WatchedStore>>) -> Builder<Scanning<WatchedStore>>,
    ) -> Self {
        let builder = builder(history, cache, scanning(WatchedStore::new(history, store)));
        let queries = AnyEngine::ByScanning(settings(builder).start().await.unwrap());
        Self { queries, engine: history.new_engine(cache_name), history: history.clone() }
    }

    /// Starts an engine on connections of its own, as another process would have.
    pub async fn on_database(
        history: &History,
        cache_name: &'static str,
        cache: impl DispatchCache,
        url: &str,
    ) -> Self {
        let store = SqlStore::connect(url).await.unwrap();
        Self::start(history, cache_name, cache, store, |builder| builder).await
    }

    pub async fn two_with_own_caches(history: &History, url: &str) -> [Self; 2] {
        let start = |name| Self::on_database(history, name, MokaCache::new(), url);
        [start("a").await, start("b").await]
    }

    pub fn health(&self) -> Health {
        self.queries.health()
    }

    pub async fn check_in(&self, node: NodeId) -> Result<CheckedIn, Error> {
        let query = |query: &PendingQuery| Query { label: Label::of(query.sql()), id: query.id() };
        let check_in = async {
            let queries = self.queries.node_queries(node).await?.iter().map(query).collect();
            Ok(CheckedIn { queries, hit: WITNESS.with(Witness::was_hit) })
        };
        let action = |answer: Option<&CheckedIn>| {
            let got = answer.into_iter().flat_map(|answer| &answer.queries);
            Action::CheckIn { node, got: got.map(|query| query.label).collect() }
        };
        self.record(check_in, action).await
    }

    pub async fn create(&self, nodes: &[NodeId]) -> Result<Query, Error> {
        let label = self.history.new_label();
        let create = self.queries.create(NewQuery::new(label.sql()), nodes);
        let created = self.record(create, |created| Action::Create {
            query: label,
            nodes: nodes.to_vec(),
            invalidated: created.is_some_and(|created| created.invalidated),
        });
        Ok(Query { label, id: created.await?.id })
    }

    pub async fn add(&self, query: Query, nodes: &[NodeId]) -> Result<(), Error> {
        let add = self.queries.add(query.id, nodes);
        let added = self.record(add, |invalidated| Action::Add {
            query: query.label,
            nodes: nodes.to_vec(),
            invalidated: invalidated == Some(&true),
        });
        added.await.map(drop)
    }

    pub async fn report(&self, node: NodeId, query: Query) -> Result<Reported, Error> {
        let report = self.queries.report(node, query.id, Outcome::from_rows("[]")?);
        let reported = self.record(report, |reported| Action::Report {
            node,
            query: query.label,
            stored: reported == Some(&Reported::Stored),
        });
        reported.await
    }

    /// Checks in, and answers whatever that brings, as a node does.
    pub async fn serve(&self, node: NodeId) -> Result<CheckedIn, Error> {
        let answer = self.check_in(node).await?;
        for query in &answer.queries {
            self.report(node, *query).await?;
        }
        Ok(answer)
    }

    /// `action` describes the call: before it has an answer, and again with one.
    async fn record<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
        action: impl Fn(Option<&T>) -> Action,
    ) -> Result<T, Error> {
        let witness = self.history.begin(self.engine, action(None));
        let scans = || self.queries.store().answered_scans.load(Relaxed);
        let scans_before = scans();
        let result = WITNESS.scope(witness.clone(), call).await;
        if result.is_ok() && scans() > scans_before {
            witness.scanned_meanwhile();
        }
        assert!(!self.health().markers_wrong(), "a false alarm of wrong markers");
        witness.ended_with_waiting(Arc::strong_count(&self.queries.store().waiting) - 1);
        witness.end(result.as_ref().map(|answer| action(Some(answer))));
        result
    }
}

fn builder<Db: WorkSource>(history: &History, cache: impl DispatchCache, store: Db) -> Builder<Db> {
    let bounds = history.bounds();
    Queries::builder(Arc::new(WatchedCache(cache)) as Arc<dyn DispatchCache>, store)
        .max_staleness(bounds.max_staleness)
        .heal_within(bounds.heal_within)
        .cache_budget(bounds.cache_budget)
        .max_waiting(bounds.max_waiting)
}

/// Tells the history whether the cache answered each check-in.
struct WatchedCache<C>(C);

#[async_trait]
impl<C: DispatchCache> DispatchCache for WatchedCache<C> {
    async fn has_no_pending_queries(&self, node: NodeId) -> Result<bool, CacheError> {
        // Set first, since the engine may give up on the call.
        let witness = WITNESS.get();
        witness.set_cache_failed(true);
        self.0.has_no_pending_queries(node).await.inspect(|_| witness.set_cache_failed(false))
    }

    async fn lease(&self, node: NodeId, ttl: Duration) -> Result<Lease, CacheError> {
        self.0.lease(node, ttl).await
    }

    async fn set_no_pending_queries(
        &self,
        node: NodeId,
        lease: Lease,
        ttl: Duration,
    ) -> Result<bool, CacheError> {
        self.0.set_no_pending_queries(node, lease, ttl).await
    }

    async fn invalidate_many(&self, nodes: &[NodeId]) -> Result<(), CacheError> {
        self.0.invalidate_many(nodes).await
    }
}

/// Tells the history what the store did for each call, which tells a hit from a miss.
pub struct WatchedStore {
    store: Box<dyn QueryStore>,
    history: History,
    /// Each check-in holds a clone while it waits for the store.
    waiting: Arc<()>,
    answered_scans: AtomicUsize,
}

impl WatchedStore {
    fn new(history: &History, store: impl QueryStore) -> Self {
        Self {
            store: Box::new(store),
            history: history.clone(),
            waiting: Arc::default(),
            answered_scans: AtomicUsize::new(0),
        }
    }

    async fn for_repair<T>(
        &self,
        read: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.history.count_repair_read();
        read.await.inspect(|_| _ = self.answered_scans.fetch_add(1, Relaxed))
    }
}

async fn watch<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    /// Records on drop, so that a call which the engine gives up on is recorded too.
    struct Watch(Witness, Instant, StoreUse);
    impl Drop for Watch {
        fn drop(&mut self) {
            self.0.used_store(self.2, self.1.elapsed());
        }
    }
    let mut watch = Watch(WITNESS.get(), Instant::now(), StoreUse::Abandoned);
    let result = call.await;
    watch.2 = if result.is_ok() { StoreUse::Answered } else { StoreUse::Failed };
    result
}

#[async_trait]
impl PendingWork for WatchedStore {
    type Item = PendingQuery;

    async fn pending(&self, node: NodeId) -> Result<Vec<PendingQuery>, Error> {
        // The spot check's reads belong to no call. `record` sees to it that they raise no alarm.
        if WITNESS.try_with(|_| ()).is_err() {
            return self.store.pending(node).await;
        }
        let _waiting = Arc::clone(&self.waiting);
        watch(self.store.pending(node)).await
    }

    async fn newest_revision(&self) -> Result<Revision, Error> {
        self.for_repair(self.store.newest_revision()).await
    }

    async fn pending_nodes(
        &self,
        since: Revision,
        after_node: Option<NodeId>,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        self.for_repair(self.store.pending_nodes(since, after_node, limit)).await
    }
}

#[async_trait]
impl QueryStore for WatchedStore {
    async fn create(&self, query: &NewQuery, nodes: &[NodeId]) -> Result<QueryId, Error> {
        watch(self.store.create(query, nodes)).await.inspect(|_| WITNESS.with(Witness::committed))
    }

    async fn add_nodes(&self, query: QueryId, nodes: &[NodeId]) -> Result<usize, Error> {
        let added = watch(self.store.add_nodes(query, nodes)).await;
        added.inspect(|_| WITNESS.with(Witness::committed))
    }

    async fn report(
        &self,
        node: NodeId,
        query: QueryId,
        outcome: Outcome,
    ) -> Result<Reported, Error> {
        watch(self.store.report(node, query, outcome)).await
    }
}
