//! What each trouble with a real Redis costs an engine that has the default settings, in time and in
//! statements.

use std::{pin::pin, time::Duration};

use dispatch_cache_redis::RedisCache;
use dispatch_queries::{
    DispatchCache, NewQuery, NodeId, Queries, QueryStore, SqlStore, defaults::MAX_STALENESS,
};
use dispatch_tests::{
    ScratchDatabase, eventually,
    servers::{Cluster, Redis},
};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::{Mode, PATIENCE, in_both_modes};

in_both_modes!(
    killed,
    frozen,
    one_cluster_primary_dead,
    restored_from_an_old_snapshot,
    shared_with_a_staging_server
);

const FLEET: i64 = 200;
const OWN: NodeId = NodeId::new(1);
const UNANNOUNCED: NodeId = NodeId::new(2);
const WAITING: NodeId = NodeId::new(3);

struct Server {
    engine: Queries<RedisCache, SqlStore>,
    _database: ScratchDatabase,
}

impl Server {
    /// Starts on a database of its own, and stores a marker for each node.
    async fn start(mode: Mode, url: &str) -> Self {
        // With no hash tag in the prefix, a Cluster's primaries each have some of the keys.
        let cache = mode.cache_at(url).prefix("defaults").connect().await.unwrap();
        let database = ScratchDatabase::sqlite();
        let engine = Queries::start(cache, database.store().await).await;
        let server = Self { engine, _database: database };
        server.warm().await;
        server
    }

    async fn warm(&self) {
        eventually("a marker for each node", async || {
            self.poll_all().await;
            let cache = self.engine.cache();
            let marked = fleet().map(|node| cache.has_no_pending_queries(node));
            join_all(marked).await.into_iter().all(|marked| marked.unwrap_or(false))
        })
        .await;
    }

    async fn has_work(&self, node: NodeId) -> bool {
        !self.engine.node_queries(node).await.unwrap().is_empty()
    }

    async fn poll_all(&self) {
        assert!(!join_all(fleet().map(|node| self.has_work(node))).await.contains(&true));
    }

    /// Gives work to three nodes, makes the trouble, and holds each node to its promise.
    async fn hides_nothing(&self, trouble: impl AsyncFnOnce()) {
        let query = || NewQuery::new("SELECT 1");
        self.engine.create(query(), &[OWN]).await.unwrap();
        let waiter = self.engine.wait_for_work(WAITING, PATIENCE);
        let others = async {
            self.engine.store().create(&query(), &[UNANNOUNCED, WAITING]).await.unwrap();
            trouble().await;
            assert!(self.has_work(OWN).await);
            sleep(MAX_STALENESS).await;
            assert!(self.has_work(UNANNOUNCED).await);
        };
        let mut others = pin!(others);
        tokio::select! {
            biased;
            work = waiter => assert_eq!(work.unwrap().len(), 1),
            () = &mut others => panic!("the waiter slept on its work for over `max_staleness`"),
        }
        others.await;
    }

    async fn survives_without_the_cache(&self) {
        // No check-in has met the outage.
        let noticed = eventually("health to say so", async || self.engine.health().cache_failing());
        timeout(Duration::from_secs(10), noticed).await.unwrap();

        // One by one, so that check-ins which reached the database would not share statements.
        let before = self.engine.store().statements();
        let began = Instant::now();
        for node in fleet() {
            assert!(!self.has_work(node).await);
        }
        let statements = self.engine.store().statements() - before;
        assert!(statements <= 3 + began.elapsed().as_secs(), "{statements} statements");
        self.hides_nothing(async || {}).await;
    }
}

fn fleet() -> impl Iterator<Item = NodeId> {
    (1..=FLEET).map(NodeId::new)
}

async fn killed(mode: Mode) {
    let redis = Redis::start();
    let server = Server::start(mode, &redis.url()).await;
    redis.kill();
    server.survives_without_the_cache().await;

    redis.restart();
    eventually("health to clear", async || !server.engine.health().cache_failing()).await;
}

async fn frozen(mode: Mode) {
    let redis = Redis::start();
    let server = Server::start(mode, &redis.url()).await;
    redis.freeze();
    server.survives_without_the_cache().await;
    redis.thaw();
}

async fn one_cluster_primary_dead(mode: Mode) {
    let cluster = Cluster::start();
    let server = Server::start(mode, &cluster.url()).await;
    cluster.primaries()[1].kill();
    server.survives_without_the_cache().await;
}

async fn restored_from_an_old_snapshot(mode: Mode) {
    let redis = Redis::start();
    let server = Server::start(mode, &redis.url()).await;
    redis.run::<()>("SAVE");
    let restore = async || {
        redis.restart();
        let is_back =
            async || server.engine.cache().has_no_pending_queries(OWN).await.unwrap_or(false);
        eventually("the deleted marker to come back", is_back).await;
    };
    server.hides_nothing(restore).await;
}

async fn shared_with_a_staging_server(mode: Mode) {
    let redis = Redis::start();
    let server = Server::start(mode, &redis.url()).await;
    let staging = Server::start(mode, &redis.url()).await;
    server.hides_nothing(async || staging.warm().await).await;
    for _ in 0..40 {
        staging.warm().await;
        assert!(server.has_work(OWN).await && server.has_work(UNANNOUNCED).await);
    }
}
