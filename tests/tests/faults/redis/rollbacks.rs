//! Faults that bring back a marker which was invalidated. It hides nothing.
//!
//! The engines log in as a user that the returning server does not have at first. That lets a test
//! see the stale marker before any check-in can replace it.

use dispatch_histories::checker::Fault;
use dispatch_tests::{
    eventually,
    servers::{Cluster, Redis, Sentinel},
};
use tokio::time::sleep;

use super::{Mode, Scene, has_marker, in_both_modes, owner};
use crate::workload::BOUNDS;

in_both_modes!(
    restarted_from_an_old_snapshot,
    sentinel_failover_from_a_dead_primary,
    sentinel_failover_from_a_primary_that_is_demoted,
    cluster_failover_from_a_dead_primary,
    cluster_failover_from_a_primary_that_is_demoted
);

fn admit_engines(server: &Redis) {
    server.run::<()>("ACL SETUSER engine on >engine ~* +@all");
}

/// `keep_copy` preserves the cache's contents, and `roll_back` has `heir` serve them.
async fn hides_nothing(
    mode: Mode,
    url: &str,
    heir: &Redis,
    keep_copy: impl AsyncFnOnce(),
    roll_back: impl AsyncFnOnce(),
) {
    let mut scene = Scene::start(mode, &url.replacen("://", "://engine:engine@", 1)).await;
    let node = scene.workload.warm_node().await;
    keep_copy().await;
    let query = scene.instances[0].create(&[node]).await.unwrap();
    // A hit after this long shows that each engine's catch-up is past the query.
    sleep(BOUNDS.max_staleness).await;
    scene.workload.recovery().await;
    scene.expect_delivery(node, query).await;

    let rollback = async {
        roll_back().await;
        assert!(has_marker(heir, node), "the stale marker did not come back");
        admit_engines(heir);
    };
    scene.fault(Fault::CacheRollback, rollback).await;
    assert!(has_marker(heir, node), "repair deletes nothing");
    scene.expect_delivery(node, query).await;
    let newcomer = scene.workload.warm_node().await;
    assert!(has_marker(heir, newcomer) && !has_marker(heir, node));
    scene.workload.poll(node);
    assert!(scene.finish().await.bounded > 0);
}

/// Lets the replica have all that the primary has now, and nothing after it.
async fn leave_behind(primary: &Redis, replica: &Redis) {
    let written = primary.statistic("master_repl_offset:");
    eventually("replication", async || replica.statistic("slave_repl_offset:") >= written).await;
    primary.cut_off_replicas();
}

async fn restarted_from_an_old_snapshot(mode: Mode) {
    let redis = Redis::start();
    admit_engines(&redis);
    hides_nothing(mode, &redis.url(), &redis, async || redis.run("SAVE"), async || redis.restart())
        .await;
}

async fn sentinel_failover(mode: Mode, fail_over: impl FnOnce(&Sentinel)) {
    let servers = Sentinel::start();
    admit_engines(servers.primary());
    let lag = async || leave_behind(servers.primary(), servers.replica()).await;
    hides_nothing(mode, &servers.url(), servers.replica(), lag, async || fail_over(&servers)).await;
}

async fn sentinel_failover_from_a_dead_primary(mode: Mode) {
    sentinel_failover(mode, |servers| {
        servers.primary().kill();
        servers.fail_over();
    })
    .await;
}

async fn sentinel_failover_from_a_primary_that_is_demoted(mode: Mode) {
    sentinel_failover(mode, |servers| {
        servers.fail_over();
        // A Sentinel would do the same, but only after 10 to 20 s.
        servers.primary().run::<()>(&format!("REPLICAOF {}", servers.replica().host_and_port()));
        servers.primary().run::<()>("CLIENT KILL USER engine");
    })
    .await;
}

async fn cluster_failover(mode: Mode, fail_over: impl AsyncFnOnce(&Redis, &Redis)) {
    let cluster = Cluster::start();
    cluster.primaries().iter().for_each(admit_engines);
    let primary = owner(cluster.primaries());
    let replica = cluster.add_replica(primary);
    let lag = async || leave_behind(primary, &replica).await;
    hides_nothing(mode, &cluster.url(), &replica, lag, async || fail_over(primary, &replica).await)
        .await;
}

async fn cluster_failover_from_a_dead_primary(mode: Mode) {
    cluster_failover(mode, async |primary, replica| {
        primary.kill();
        replica.run::<()>("CLUSTER FAILOVER TAKEOVER");
    })
    .await;
}

async fn cluster_failover_from_a_primary_that_is_demoted(mode: Mode) {
    cluster_failover(mode, async |primary, replica| {
        replica.run::<()>("CLUSTER FAILOVER TAKEOVER");
        let demoted = async || primary.run::<String>("INFO replication").contains("role:slave");
        eventually("the old primary to step down", demoted).await;
    })
    .await;
}
