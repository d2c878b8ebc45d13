//! Faults that lose or refuse commands. None excuses a broken promise.

use std::{fs, path::Path, time::Duration};

use dispatch_histories::checker::Fault;
use dispatch_queries::NodeId;
use dispatch_tests::{
    eventually,
    servers::{Cluster, Redis, Sentinel},
};
use tokio::time::{sleep, timeout};

use super::{Mode, PATIENCE, Scene, has_marker, in_both_modes, key, owner};
use crate::workload::BOUNDS;

in_both_modes!(
    killed,
    frozen,
    sentinels_primary_frozen,
    cluster_shard_frozen,
    password_changed_and_changed_back,
    refusing_writes_for_want_of_replicas,
    refusing_writes_after_a_failed_snapshot,
    flushed,
    full,
    full_and_evicting
);

/// Between `begin` and `end`, a node that has a marker gets a query whose invalidation is lost.
async fn survives(mut scene: Scene, begin: impl AsyncFnOnce(), end: impl FnOnce(NodeId)) {
    let node = scene.workload.warm_node().await;
    let lost = || scene.history.judge().unwrap().lost_invalidations;
    let outage = async {
        begin().await;
        // Repair is not yet overdue, so these go to the cache.
        for instance in &scene.instances {
            let check_in = timeout(PATIENCE, instance.check_in(scene.workload.spare_node()));
            check_in.await.expect("the cache budget to end a check-in").unwrap();
        }
        let lost_before = lost();
        let query = scene.instances[0].create(&[node]).await.unwrap();
        assert!(lost() > lost_before, "the fault did not stop an invalidation");
        sleep(BOUNDS.max_staleness).await;
        scene.expect_delivery(node, query).await;
        scene.workload.progress().await;
        end(node);
        query
    };
    let query = scene.fault(Fault::Cache, outage).await;
    scene.expect_delivery(node, query).await;
    scene.workload.poll(node);
    assert!(scene.finish().await.bounded > 0);
}

async fn killed(mode: Mode) {
    let redis = Redis::start();
    survives(Scene::start(mode, &redis.url()).await, async || redis.kill(), |_| redis.restart())
        .await;
}

async fn frozen(mode: Mode) {
    let redis = Redis::start();
    // One engine's cache never gives up, which leaves that to the engine.
    let caches = [
        mode.cache_at(&redis.url()).timeout(Duration::from_secs(3600)),
        mode.cache_at(&redis.url()),
    ];
    survives(Scene::start_with(caches).await, async || redis.freeze(), |_| redis.thaw()).await;
}

async fn sentinels_primary_frozen(mode: Mode) {
    let servers = Sentinel::start();
    let (scene, primary) = (Scene::start(mode, &servers.url()).await, servers.primary());
    survives(scene, async || primary.freeze(), |_| primary.thaw()).await;
}

async fn cluster_shard_frozen(mode: Mode) {
    let cluster = Cluster::start();
    let (scene, shard) = (Scene::start(mode, &cluster.url()).await, owner(cluster.primaries()));
    survives(scene, async || shard.freeze(), |_| shard.thaw()).await;
}

async fn password_changed_and_changed_back(mode: Mode) {
    let redis = Redis::start_with("requirepass first");
    let scene = Scene::start(mode, &format!("redis://:first@{}", redis.address())).await;
    let change = async || {
        redis.run::<()>("CONFIG SET requirepass second");
        redis.run::<()>("CLIENT KILL USER default");
        let rejected = async || redis.statistic("errorstat_WRONGPASS:count=") >= 4;
        eventually("the engines to be turned away", rejected).await;
    };
    survives(scene, change, |_| redis.run("CONFIG SET requirepass first")).await;
}

/// Shows that the server is serving a stale marker which it will not delete, then mends it.
fn end_refusal(redis: &Redis, node: NodeId, code: &str, mend: &str) {
    assert!(has_marker(redis, node));
    let refusal = redis.try_run::<()>(&format!("DEL {}", key(node))).unwrap_err();
    assert_eq!(refusal.code(), Some(code));
    redis.run::<()>(mend);
}

async fn refusing_writes_for_want_of_replicas(mode: Mode) {
    let redis = Redis::start();
    let refuse = async || redis.run("CONFIG SET min-replicas-to-write 1");
    let end = |node| end_refusal(&redis, node, "NOREPLICAS", "CONFIG SET min-replicas-to-write 0");
    survives(Scene::start(mode, &redis.url()).await, refuse, end).await;
}

async fn refusing_writes_after_a_failed_snapshot(mode: Mode) {
    let redis = Redis::start_with("save 3600 1");
    let refuse = async || {
        let (_, folder): (String, String) = redis.run("CONFIG GET dir");
        fs::create_dir(Path::new(&folder).join("dump.rdb")).unwrap();
        redis.run::<()>("BGSAVE");
        eventually("a refusal", async || redis.try_run::<()>("DEL any").is_err()).await;
    };
    let end = |node| end_refusal(&redis, node, "MISCONF", r#"CONFIG SET save """#);
    survives(Scene::start(mode, &redis.url()).await, refuse, end).await;
}

/// Under these faults invalidations still work, so every query must be delivered at once.
async fn stays_fresh(
    mode: Mode,
    redis: &Redis,
    fault: impl AsyncFnOnce(&Scene, NodeId),
    mend: &str,
) {
    let mut scene = Scene::start(mode, &redis.url()).await;
    let (node, target) = (scene.workload.warm_node().await, scene.workload.warm_node().await);
    let outage = async {
        fault(&scene, node).await;
        scene.instances[0].create(&[target]).await.unwrap();
        // The checker knows whether this had to bring the query.
        scene.instances[1].serve(target).await.unwrap();
        scene.workload.progress().await;
        redis.run::<()>(mend);
    };
    scene.fault(Fault::Cache, outage).await;
    scene.workload.poll(target);
    scene.finish().await;
}

async fn flushed(mode: Mode) {
    let redis = Redis::start();
    let flush = async |_: &Scene, node| {
        assert!(has_marker(&redis, node));
        redis.run::<()>("FLUSHALL");
        assert!(!has_marker(&redis, node));
    };
    stays_fresh(mode, &redis, flush, "FLUSHALL").await;
}

async fn full(mode: Mode) {
    let redis = Redis::start_with("maxmemory-policy noeviction");
    let fill = async |scene: &Scene, node| {
        redis.run::<()>("CONFIG SET maxmemory 1");
        assert_eq!(redis.try_run::<()>("SET any thing").unwrap_err().code(), Some("OOM"));
        let newcomer = scene.workload.spare_node();
        scene.instances[0].check_in(newcomer).await.unwrap();
        assert!(has_marker(&redis, node) && !has_marker(&redis, newcomer));
    };
    stays_fresh(mode, &redis, fill, "CONFIG SET maxmemory 0").await;
}

async fn full_and_evicting(mode: Mode) {
    let redis = Redis::start_with("maxmemory-policy volatile-lru");
    let fill = async |_: &Scene, node| {
        redis.run::<()>("CONFIG SET maxmemory 1");
        eventually("an eviction", async || !has_marker(&redis, node)).await;
        assert!(redis.statistic("evicted_keys:") > 0);
    };
    stays_fresh(mode, &redis, fill, "CONFIG SET maxmemory 0").await;
}
