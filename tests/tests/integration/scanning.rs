//! The scanning store, on real SQLite, PostgreSQL, MariaDB and MySQL.

mod connections;
mod cost;
mod delivery;
mod differential;
mod ids;
mod limits;
mod mysql;
mod recent;
mod selects;
mod tenants;

use std::{cell::RefCell, sync::Arc, time::Duration};

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{
    DispatchCache, Lease, MockDispatchCache, NodeIdType, Queries, QueriesBuilder, ScanStore,
};
use dispatch_tests::Application;

const PENDING: &str = "SELECT id, node FROM jobs";
const HOUR: Duration = Duration::from_secs(3_600);

/// Each job is its id.
type Store<Node> = ScanStore<Node, (i64,)>;

/// Makes the table of jobs anew, with a node column of this type.
async fn create_jobs(application: &Application, node_type: &str) {
    application.execute("DROP TABLE IF EXISTS jobs").await;
    application.execute(&format!("CREATE TABLE jobs (id BIGINT, node {node_type})")).await;
}

/// An engine that scans only when the test says so. Until then, a marker hides new work.
struct Rig<Node> {
    engine: RefCell<Queries<Arc<MokaCache>, Store<Node>>>,
}

impl<Node: NodeIdType> Rig<Node> {
    async fn start(application: &Application, select: &str) -> Self {
        Self::on(&Arc::new(MokaCache::new()), application.store(select, "node").await.unwrap())
            .await
    }

    async fn on(cache: &Arc<MokaCache>, store: Store<Node>) -> Self {
        Self { engine: Self::builder(cache, store).start().await.unwrap().into() }
    }

    fn queries(&self) -> Queries<Arc<MokaCache>, Store<Node>> {
        self.engine.borrow().clone()
    }

    fn builder(
        cache: &Arc<MokaCache>,
        store: Store<Node>,
    ) -> QueriesBuilder<Arc<MokaCache>, Store<Node>> {
        let builder = Queries::builder(Arc::clone(cache), store);
        builder.max_staleness(HOUR).heal_within(HOUR).database_timeout(Duration::from_secs(60))
    }

    /// Scans once, as any engine does when it starts. The new one has the same markers.
    async fn scan(&self) {
        let old = self.queries();
        let new = Self::builder(old.cache(), old.store().clone()).start().await.unwrap();
        assert!(!new.health().repair_overdue(), "the scan failed");
        self.engine.replace(new);
    }

    async fn jobs(&self, node: impl Into<Node>) -> Vec<i64> {
        let rows = self.queries().node_queries(node.into()).await.unwrap();
        rows.into_iter().map(|(id,)| id).collect()
    }

    /// Checks in all at once, so that the reads are merged.
    async fn jobs_of_each(&self, nodes: &[Node]) -> Vec<Vec<i64>> {
        futures_util::future::join_all(nodes.iter().map(|node| self.jobs(node.clone()))).await
    }
}

/// A cache that has a marker for every node, so that only what repair has listed gets work.
fn says_nothing_is_pending() -> impl DispatchCache {
    let mut cache = MockDispatchCache::new();
    cache.expect_has_no_pending_queries().returning(|_| Ok(true));
    cache.expect_lease().returning(|_, _| Ok(Lease::unique()));
    cache.expect_set_no_pending_queries().returning(|_, _, _| Ok(true));
    cache.expect_invalidate_many().returning(|_| Ok(()));
    cache
}
