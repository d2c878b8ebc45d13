//! One backend and one database, on which a test starts as many engines as it likes.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use dispatch_cache_moka::MokaCache;
use dispatch_cache_null::NullCache;
use dispatch_cache_redis::RedisCache;
use dispatch_queries::{
    DispatchCache, NewQuery, NodeId, PendingQuery, Queries, QueriesBuilder, QueryId, SqlStore,
};
use dispatch_tests::{ScratchDatabase, servers::Redis};

/// Makes each `async fn name(rig: Rig)` a test on every backend and store.
macro_rules! on_every_backend_and_store {
    ($($test:ident),+ $(,)?) => {
        on_every_backend_and_store!(@rig moka_sqlite: moka, sqlite, [$($test)+]);
        on_every_backend_and_store!(@rig null_sqlite: null, sqlite, [$($test)+]);
        on_every_backend_and_store!(@rig none_sqlite: none, sqlite, [$($test)+]);
        on_every_backend_and_store!(@rig redis_sqlite: redis, sqlite, [$($test)+],
            #[ignore = "needs Redis: run tests/run"]);
        on_every_backend_and_store!(@rig moka_postgres: moka, postgres, [$($test)+],
            #[ignore = "needs PostgreSQL: run tests/run"]);
        on_every_backend_and_store!(@rig null_postgres: null, postgres, [$($test)+],
            #[ignore = "needs PostgreSQL: run tests/run"]);
        on_every_backend_and_store!(@rig none_postgres: none, postgres, [$($test)+],
            #[ignore = "needs PostgreSQL: run tests/run"]);
        on_every_backend_and_store!(@rig redis_postgres: redis, postgres, [$($test)+],
            #[ignore = "needs Redis and PostgreSQL: run tests/run"]);
    };
    (@rig $name:ident: $backend:ident, $database:ident, [$($test:ident)+]) => {
        on_every_backend_and_store!(@rig $name: $backend, $database, [$($test)+], #[cfg(test)]);
    };
    (@rig $name:ident: $backend:ident, $database:ident, [$($test:ident)+], #[$needs:meta]) => {
        mod $name {$(
            #[tokio::test]
            #[$needs]
            async fn $test() {
                use $crate::engine::rig::{Backend, Rig};
                let database = dispatch_tests::ScratchDatabase::$database();
                super::$test(Rig { backend: Backend::$backend(), database }).await;
            }
        )+}
    };
}
pub(super) use on_every_backend_and_store;

pub(super) type Engine = Queries<Arc<dyn DispatchCache>, SqlStore>;

pub(super) const HOUR: Duration = Duration::from_secs(3600);

static REDIS: LazyLock<Redis> = LazyLock::new(Redis::start);

pub(super) enum Backend {
    /// Engines share this very cache.
    InProcess { cache: Arc<dyn DispatchCache>, retains: bool },
    /// Each engine has a connection of its own.
    Redis(&'static Redis),
}

impl Backend {
    pub(super) fn moka() -> Self {
        Self::InProcess { cache: Arc::new(MokaCache::new()), retains: true }
    }

    pub(super) fn null() -> Self {
        Self::InProcess { cache: Arc::new(NullCache), retains: false }
    }

    pub(super) fn none() -> Self {
        Self::InProcess { cache: Arc::new(None::<MokaCache>), retains: false }
    }

    pub(super) fn redis() -> Self {
        Self::Redis(&REDIS)
    }
}

pub(super) struct Rig {
    pub(super) backend: Backend,
    pub(super) database: ScratchDatabase,
}

impl Rig {
    pub(super) fn retains(&self) -> bool {
        !matches!(self.backend, Backend::InProcess { retains: false, .. })
    }

    pub(super) async fn builder(&self) -> QueriesBuilder<Arc<dyn DispatchCache>, SqlStore> {
        let store = self.database.store().await;
        let cache = match &self.backend {
            Backend::InProcess { cache, .. } => Arc::clone(cache),
            Backend::Redis(server) => {
                let builder = RedisCache::builder(server.url()).prefix(store.deployment_id());
                Arc::new(builder.timeout(HOUR).connect().await.unwrap())
            }
        };
        patient(Queries::builder(cache, store))
    }

    pub(super) async fn engine(&self) -> Engine {
        self.builder().await.start().await.unwrap()
    }
}

/// No call times out. Repair runs only at the start, so it can neither make up for a lost
/// invalidation nor add to a count of statements.
pub(super) fn patient<C: DispatchCache>(
    builder: QueriesBuilder<C, SqlStore>,
) -> QueriesBuilder<C, SqlStore> {
    let builder = builder.cache_budget(HOUR).invalidation_timeout(HOUR).database_timeout(HOUR);
    builder.max_staleness(HOUR).heal_within(HOUR)
}

/// What a check-in returned, and whether it read the database.
#[derive(Debug, PartialEq)]
pub(super) enum CheckIn {
    Hit,
    Read(Vec<QueryId>),
}

pub(super) async fn check_in(
    engine: &Queries<impl DispatchCache, SqlStore>,
    node: NodeId,
) -> CheckIn {
    let before = engine.store().statements();
    let pending = engine.node_queries(node).await.unwrap();
    if pending.is_empty() && engine.store().statements() == before {
        CheckIn::Hit
    } else {
        CheckIn::Read(pending.iter().map(PendingQuery::id).collect())
    }
}

pub(super) async fn create(
    engine: &Queries<impl DispatchCache, SqlStore>,
    nodes: &[NodeId],
) -> QueryId {
    let created = engine.create(NewQuery::new("SELECT 1"), nodes).await.unwrap();
    assert!(created.invalidated());
    created.id()
}
