//! The near cache: hits stay in the process, and whatever ends a marker ends its copies.

use std::time::{Duration, Instant};

use dispatch_cache_redis::{DispatchCache, NodeId, RedisCache, RedisCacheBuilder};
use dispatch_tests::{
    eventually,
    servers::{
        Cluster, Proxy, Redis,
        Transport::{Plain, Tls},
        ca_pem,
    },
};
use futures_util::future::join_all;
use tokio::{select, time::sleep};

use super::{
    HOUR, KEY, NODE, assert_refused, assert_works,
    behind_a_proxy::refuse_scripts_across_slots,
    connect, documented_acl, is_marked, logged_in, mark, patient,
    proxy::{Habits, Proxies},
    topology::{Topology, on_topologies},
    wait_until_writable,
};
use crate::log::Log;

/// How long the manual says that a change can take to be seen, if its writer does not wait.
const TRUST: Duration = Duration::from_millis(10);
const OTHER: NodeId = NodeId::new(8);

fn near(url: &str) -> RedisCacheBuilder {
    patient(url).near_cache(true)
}

/// Stores a marker, and has the cache copy it. The first read can meet the push for the fill.
async fn copy(cache: &RedisCache, node: NodeId) {
    mark(cache, node).await;
    assert!(is_marked(cache, node).await && is_marked(cache, node).await);
}

/// Reads a node just after another on its primary has renewed the trust.
async fn is_marked_while_trusted(cache: &RedisCache, node: NodeId, neighbour: NodeId) -> bool {
    is_marked(cache, neighbour).await;
    is_marked(cache, node).await
}

async fn hits_cost_each_primary_a_command_in_five_milliseconds(topology: Topology) {
    let servers = topology.start(Tls, documented_acl("dispatch-near"));
    let builder = near(&logged_in(&servers.url(), "dispatch-near:PASSWORD")).ca_pem(ca_pem());
    let cache = builder.connect().await.unwrap();
    let nodes: Vec<_> = (-100..100).map(NodeId::new).collect();
    let read_all = || join_all(nodes.iter().map(|node| is_marked(&cache, *node)));
    join_all(nodes.iter().map(|node| mark(&cache, *node))).await;
    read_all().await;
    read_all().await;

    let began = Instant::now();
    servers.primaries().iter().for_each(|primary| primary.run("CONFIG RESETSTAT"));
    for _ in 0..50 {
        assert_eq!(read_all().await, [true; 200]);
    }
    for primary in servers.primaries() {
        assert_eq!(primary.statistic("cmdstat_eval:calls="), 0);
        let renewals = primary.statistic("cmdstat_mget:calls=");
        assert!((1..=began.elapsed().as_millis() as usize / 5 + 2).contains(&renewals));
    }
}
on_topologies!(hits_cost_each_primary_a_command_in_five_milliseconds: single, sentinel, cluster);

#[test]
fn the_manual_grants_it_all_that_a_plain_cache_has_and_two_commands_more() {
    let plain = documented_acl("dispatch").replacen("dispatch", "dispatch-near", 1);
    assert_eq!(documented_acl("dispatch-near"), format!("{plain} +client|tracking +pttl"));
}

/// On the shorter way the trust holds while the push is under way. On the longer it never holds.
#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_busy_reader_whose_pushes_are_late_sees_an_invalidation_that_has_returned() {
    let redis = Redis::start();
    let writer = near(&redis.url()).connect().await.unwrap();
    for round_trip in [4, 40] {
        let network = Proxy::with_round_trip(redis.port(), Duration::from_millis(round_trip));
        let reader = near(&network.url(&redis.url())).connect().await.unwrap();
        copy(&reader, OTHER).await;
        let stay_busy = async {
            loop {
                let reader = reader.clone();
                tokio::spawn(async move { reader.has_no_pending_queries(OTHER).await });
                sleep(Duration::from_millis(1)).await;
            }
        };
        let rounds = async {
            for _ in 0..160 / round_trip {
                copy(&reader, NODE).await;
                writer.invalidate(NODE).await.unwrap();
                assert!(!is_marked(&reader, NODE).await);
            }
        };
        select! { () = stay_busy => {}, () = rounds => {} }
    }
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_change_by_a_writer_that_does_not_wait_is_seen_when_the_trust_is_over() {
    let redis = Redis::start_with("maxmemory-policy volatile-lru");
    let cache = near(&redis.url()).connect().await.unwrap();
    let expect_end = async |cause: &str| {
        sleep(TRUST).await;
        assert!(!is_marked(&cache, NODE).await, "{cause}");
    };
    copy(&cache, NODE).await;
    connect(&redis.url()).await.invalidate(NODE).await.unwrap();
    expect_end("an instance with no near cache").await;

    for command in [&format!("DEL {KEY}"), &format!("SET {KEY} 2"), "FLUSHDB", "FLUSHALL ASYNC"] {
        copy(&cache, NODE).await;
        redis.run::<()>(command);
        expect_end(command).await;
    }

    copy(&cache, NODE).await;
    redis.run::<()>("CONFIG SET maxmemory 1");
    eventually("an eviction", async || redis.statistic("evicted_keys:") > 0).await;
    expect_end("an eviction").await;
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_copy_ends_with_its_marker_though_the_server_is_slow_to_notice() {
    let redis = Redis::start_with("hz 1");
    let cache = near(&redis.url()).connect().await.unwrap();
    redis.run::<()>("SET osctrl:tls:query-dispatch:8 1");
    for _ in 0..3 {
        let (lease, ttl) = (cache.lease(NODE, HOUR).await.unwrap(), Duration::from_millis(50));
        assert!(cache.set_no_pending_queries(NODE, lease, ttl).await.unwrap());
        is_marked_while_trusted(&cache, NODE, NODE).await;
        sleep(ttl).await;
        assert!(!is_marked_while_trusted(&cache, NODE, OTHER).await);
    }
    assert!(is_marked(&cache, OTHER).await, "a marker with no TTL");
}

/// No later delete would mend this, since the server pushes nothing for a key that is absent.
#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_delete_whose_caller_has_gone_reaches_the_callers_own_copy() {
    let redis = Redis::start();
    let network = Proxy::with_round_trip(redis.port(), Duration::from_millis(80));
    let cache = near(&network.url(&redis.url())).connect().await.unwrap();
    copy(&cache, NODE).await;
    let deleted = eventually("the delete", async || redis.run::<usize>("DBSIZE") == 0);
    select! { biased; () = deleted => {}, _ = cache.invalidate(NODE) => {} }
    sleep(TRUST).await;
    assert!(!is_marked(&cache, NODE).await);
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_push_that_is_lost_with_its_connection_leaves_no_copy() {
    let redis = Redis::start();
    let network = Proxy::start(redis.port());
    let cache = near(&network.url(&redis.url())).connect().await.unwrap();
    copy(&cache, NODE).await;
    network.silence();
    redis.run::<()>(&format!("DEL {KEY}"));
    network.cut();

    eventually("a new connection", async || cache.invalidate(OTHER).await.is_ok()).await;
    copy(&cache, OTHER).await;
    assert!(!is_marked_while_trusted(&cache, NODE, OTHER).await);
    assert_eq!(redis.statistic("tracking_clients:"), 1);
}

/// A node whose key is on the same primary as [`NODE`]'s, and that primary.
fn neighbour_in(cluster: &Cluster) -> (NodeId, &Redis) {
    let has = |primary: &Redis, key: &str| primary.try_run::<()>(&format!("GET {key}")).is_ok();
    let primary = cluster.primaries().iter().find(|primary| has(primary, KEY)).unwrap();
    let id = (8..).find(|id| has(primary, &format!("osctrl:tls:query-dispatch:{id}")));
    (NodeId::new(id.unwrap()), primary)
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_copy_follows_its_slot_while_the_old_primary_is_still_trusted() {
    let cluster = Cluster::start();
    let (neighbour, _) = neighbour_in(&cluster);
    let reader = near(&cluster.url()).connect().await.unwrap();
    let writer = near(&cluster.url()).connect().await.unwrap();
    let invalidate = async |when| {
        writer.invalidate(NODE).await.unwrap();
        assert!(!is_marked_while_trusted(&reader, NODE, neighbour).await, "{when}");
        copy(&reader, NODE).await;
    };
    copy(&reader, neighbour).await;
    copy(&reader, NODE).await;

    let target = cluster.add_server();
    let migration = cluster.start_migration(KEY, &target);
    assert!(migration.move_keys(1));
    invalidate("copied before it moved").await;
    invalidate("copied from a server that is importing it").await;
    migration.finish();
    invalidate("copied before its slot moved").await;
    assert_eq!(target.statistic("tracking_clients:"), 2);
}

/// A server that moves a whole slot at once answers MOVED well before it pushes the slot's keys.
#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_slots_copies_go_at_the_first_moved_though_no_push_has_come() {
    let cluster = Cluster::start();
    let (neighbour, _) = neighbour_in(&cluster);
    let target = cluster.add_server();
    let cache = near(&cluster.url()).connect().await.unwrap();
    copy(&cache, neighbour).await;
    copy(&cache, NODE).await;

    cluster.start_migration(KEY, &target).finish_without_keys();
    cache.invalidate(NODE).await.unwrap();
    assert!(!is_marked_while_trusted(&cache, NODE, neighbour).await);
}

/// The old primary keeps its connections, and never learns of the delete.
#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_cluster_server_that_has_stepped_down_vouches_for_nothing() {
    let cluster = Cluster::start();
    let (_, primary) = neighbour_in(&cluster);
    let replica = cluster.add_replica(primary);
    let cache = near(&cluster.url()).connect().await.unwrap();
    copy(&cache, NODE).await;

    replica.cut_off_replicas();
    replica.run::<()>("CLUSTER FAILOVER TAKEOVER");
    let demoted = async || primary.run::<String>("INFO replication").contains("role:slave");
    eventually("the old primary to step down", demoted).await;
    replica.run::<()>(&format!("DEL {KEY}"));
    sleep(TRUST).await;
    assert!(!is_marked(&cache, NODE).await);
}

/// Checks that each hit reads the server, and that the log says why once, over two connections.
async fn does_without(primaries: &[&Redis], url: &str, reason: &str) {
    let log = Log::capture();
    let cache = near(url).connect().await.unwrap();
    assert_works(&cache).await;
    primaries.iter().for_each(|primary| primary.run("CLIENT KILL TYPE normal"));
    assert!(cache.invalidate(NODE).await.is_err());
    wait_until_writable(&cache).await;
    // Behind a proxy, each connection learns of the kill at its own next call.
    eventually("leases to recover", async || cache.lease(NODE, HOUR).await.is_ok()).await;
    eventually("reads to recover", async || cache.has_no_pending_queries(NODE).await.is_ok()).await;
    copy(&cache, NODE).await;

    let reads = || primaries.iter().map(|p| p.statistic("cmdstat_mget:calls=")).sum::<usize>();
    let before = reads();
    for _ in 0..20 {
        assert!(is_marked(&cache, NODE).await);
    }
    assert_eq!(reads() - before, 20);
    log.expect(&["WARN no near cache"]);
    assert!(log.text().contains(reason) && !log.text().contains("PASSWORD"), "{}", log.text());
}

async fn a_user_without_the_permissions_does_without(topology: Topology) {
    let servers = topology.start(Plain, documented_acl("dispatch-near"));
    let (url, primaries) =
        (logged_in(&servers.url(), "dispatch-near:PASSWORD"), servers.primaries());
    for (change, reason) in [("-pttl", "pttl"), ("+pttl -client", "client")] {
        primaries.iter().for_each(|p| p.run(&format!("ACL SETUSER dispatch-near {change}")));
        does_without(&primaries, &url, reason).await;
    }
}
on_topologies!(a_user_without_the_permissions_does_without: single, cluster);

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_server_without_resp3_does_without() {
    let redis = Redis::start_with("requirepass PASSWORD\nrename-command HELLO \"\"");
    does_without(&[&redis], &logged_in(&redis.url(), ":PASSWORD"), "RESP3").await;
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn several_shards_behind_one_address_do_without() {
    let redis = Redis::start();
    let habits = Habits { intercept: refuse_scripts_across_slots, ..Habits::default() };
    let proxies = Proxies::start(&[&redis], habits);
    does_without(&[&redis], &proxies.in_place_of(&redis.url()), "shards").await;
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_wrong_password_is_not_taken_for_a_lack_of_tracking() {
    let (redis, log) = (Redis::start_with("requirepass right"), Log::capture());
    assert_refused(near(&redis.url()), "needs a password").await;
    assert_refused(near(&logged_in(&redis.url(), ":s3cret")), "rejected").await;
    log.expect(&[]);
}
