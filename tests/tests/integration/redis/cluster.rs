//! Routing: each key reaches its slot's owner, also while the slot is on the move.

use dispatch_cache_redis::{DispatchCache, NodeId, RedisCache};
use dispatch_tests::{
    eventually,
    servers::{Cluster, Redis, Transport},
};
use futures_util::future::join_all;

use super::{
    NODE, connect, documented_acl, is_marked, logged_in, mark, patient, wait_until_writable,
};

async fn mark_all(cache: &RedisCache, nodes: &[NodeId]) {
    join_all(nodes.iter().map(|node| mark(cache, *node))).await;
}

fn keys(server: &Redis) -> usize {
    server.run("DBSIZE")
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn an_invalidation_reaches_every_shard_directly_or_fails() {
    let cluster = Cluster::start();
    let cache = connect(&cluster.url()).await;
    let nodes: Vec<_> = (0..3_000).map(NodeId::new).collect();
    mark_all(&cache, &nodes).await;
    assert!(cluster.primaries().iter().all(|primary| keys(primary) > 500));

    let refusing = &cluster.primaries()[2];
    refusing.run::<()>("CONFIG SET min-replicas-to-write 1");
    let error = cache.invalidate_many(&nodes).await.unwrap_err();
    assert!(error.to_string().contains("NOREPLICAS"), "{error}");
    refusing.run::<()>("CONFIG SET min-replicas-to-write 0");

    cluster.primaries().iter().for_each(|primary| primary.run("CONFIG RESETSTAT"));
    cache.invalidate_many(&nodes).await.unwrap();
    for primary in cluster.primaries() {
        assert_eq!((keys(primary), primary.statistic("errorstat_MOVED:count=")), (0, 0));
    }

    refusing.kill();
    assert!(cache.invalidate_many(&nodes).await.is_err());
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn every_call_follows_a_slot_to_a_new_server() {
    let cluster = Cluster::start_on(Transport::Plain, documented_acl("dispatch"));
    // The hash tag puts every key in one slot.
    let prefix = "osctrl:tls:query-dispatch:{tag}";
    let builder = patient(&logged_in(&cluster.url(), "dispatch:PASSWORD")).prefix(prefix);
    let cache = builder.connect().await.unwrap();
    let nodes: Vec<_> = (0..20).map(NodeId::new).collect();
    let (old, new) = nodes.split_at(10);
    mark_all(&cache, old).await;

    let target = cluster.add_server();
    let migration = cluster.start_migration(&format!("{prefix}:0"), &target);
    migration.move_keys(5);
    mark_all(&cache, new).await;
    assert_eq!((keys(migration.source()), keys(&target)), (5, 15));
    assert_eq!(join_all(nodes.iter().map(|node| is_marked(&cache, *node))).await, [true; 20]);
    cache.invalidate_many(&nodes).await.unwrap();
    assert_eq!((keys(migration.source()), keys(&target)), (0, 0));

    migration.finish();
    mark(&cache, NODE).await;
    assert_eq!(keys(&target), 1);
    migration.source().run::<()>("CONFIG RESETSTAT");
    assert!(is_marked(&cache, NODE).await);
    let stats: String = migration.source().run("INFO commandstats");
    assert!(!stats.contains("cmdstat_mget"), "the new owner is remembered: {stats}");
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn the_cluster_is_found_again_when_the_urls_only_server_has_gone() {
    let cluster = Cluster::start();
    let seed = &cluster.primaries()[0];
    let replica = cluster.add_replica(seed);
    let cache = connect(&format!("redis+cluster://{}", seed.address())).await;

    seed.kill();
    eventually("calls to fail", async || cache.invalidate(NODE).await.is_err()).await;
    replica.run::<()>("CLUSTER FAILOVER TAKEOVER");
    wait_until_writable(&cache).await;
    mark_all(&cache, &Vec::from_iter((0..100).map(NodeId::new))).await;
    assert!(keys(&replica) > 0);
}
