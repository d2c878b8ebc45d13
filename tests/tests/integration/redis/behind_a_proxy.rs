//! A proxy answers for a server that is down, and may refuse keys from different slots.

use std::{collections::HashSet, time::Duration};

use dispatch_cache_core::conformance::{Subject, suite};
use dispatch_cache_redis::{CacheErrorKind, DispatchCache, RedisCache};
use dispatch_tests::{
    eventually,
    servers::{Redis, Sentinel, Transport::Plain},
};
use redis::cluster_routing::Slot;

use super::{
    NODE, assert_refused, assert_works, connect, documented_acl, logged_in, patient,
    proxy::{Habits, Proxies},
    topology::{Topology, on_topologies},
    wait_until_writable,
};

async fn assert_unavailable(cache: &RedisCache) {
    let error = cache.has_no_pending_queries(NODE).await.unwrap_err();
    assert_eq!(error.kind(), CacheErrorKind::Unavailable, "{error}");
}

async fn a_server_that_is_down_is_an_outage(topology: Topology) {
    let servers = topology.start(Plain, documented_acl("dispatch"));
    let proxies = ["-ERR Connection refused\r\n", "-no upstream host\r\n"]
        .map(|when_down| Proxies::start(&servers.all(), Habits { when_down, ..Habits::default() }));
    // Each of these makes another command the first that a connection sends.
    let mut urls = vec![servers.url(), logged_in(&servers.url(), "dispatch:PASSWORD")];
    if !matches!(topology, Topology::Cluster) {
        urls.push(servers.url() + "/1");
    }
    let urls = proxies.iter().flat_map(|proxies| urls.iter().map(|url| proxies.in_place_of(url)));

    servers.primaries().into_iter().for_each(Redis::kill);
    let mut caches = Vec::new();
    for url in urls {
        let cache = connect(&url).await;
        assert_unavailable(&cache).await;
        caches.push(cache);
    }
    let error = caches[0].invalidate(NODE).await.unwrap_err();
    assert!(error.to_string().contains("ERR Connection refused"), "not the proxy's: {error}");

    servers.primaries().into_iter().for_each(Redis::restart);
    for cache in &caches {
        assert_works(cache).await;
    }
    servers.primaries().into_iter().for_each(Redis::kill);
    for cache in &caches {
        assert_unavailable(cache).await;
    }
}
on_topologies!(a_server_that_is_down_is_an_outage: single, sentinel, cluster);

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn sentinels_that_are_down_are_an_outage() {
    let servers = Sentinel::start();
    let proxies = Proxies::start(&Vec::from_iter(servers.sentinels()), Habits::default());
    servers.sentinels().iter().for_each(Redis::kill);
    let cache = connect(&proxies.in_place_of(&servers.url())).await;
    assert_unavailable(&cache).await;
    servers.sentinels().iter().for_each(Redis::restart);
    wait_until_writable(&cache).await;
}

async fn an_error_in_place_of_one_key_is_not_a_miss(topology: Topology) {
    let servers = topology.start(Plain, "");
    let intercept = |words: &[String]| {
        (words[0] == "MGET" && words[1].ends_with(":7")).then_some("*1\r\n-upstream failure\r\n")
    };
    let proxies = Proxies::start(&servers.all(), Habits { intercept, ..Habits::default() });
    assert_unavailable(&connect(&proxies.in_place_of(&servers.url())).await).await;
}
on_topologies!(an_error_in_place_of_one_key_is_not_a_miss: single, sentinel, cluster);

fn refuse_across_slots(keys: &[String]) -> Option<&'static str> {
    let slots: HashSet<_> = keys.iter().map(Slot::for_key).collect();
    (slots.len() > 1).then_some("-CROSSSLOT Keys in request don't hash to the same slot\r\n")
}

pub(super) fn refuse_scripts_across_slots(words: &[String]) -> Option<&'static str> {
    match words {
        [name, _, count, rest @ ..] if name == "EVAL" => {
            refuse_across_slots(&rest[..count.parse().unwrap()])
        }
        _ => None,
    }
}

fn refuse_anything_across_slots(words: &[String]) -> Option<&'static str> {
    match &*words[0] {
        "DEL" | "MGET" => refuse_across_slots(&words[1..]),
        _ => refuse_scripts_across_slots(words),
    }
}

async fn refusing_scripts(topology: Topology) -> (RedisCache, impl Send) {
    let servers = topology.start(Plain, "");
    let habits = Habits { intercept: refuse_scripts_across_slots, ..Habits::default() };
    let proxies = Proxies::start(&servers.all(), habits);
    (connect(&proxies.in_place_of(&servers.url())).await, (proxies, servers))
}

async fn refusing_scripts_across_slots_works(topology: Topology) {
    let (cache, _servers) = refusing_scripts(topology).await;
    assert_works(&cache).await;
}
on_topologies!(refusing_scripts_across_slots_works: single, sentinel, cluster);

suite!(
    #[ignore = "needs Redis: run tests/run"]
    one_key_to_a_script,
    async {
        let (cache, servers) = refusing_scripts(Topology::Single).await;
        Subject::retaining(cache, Duration::from_millis(3)).keep_alive(servers)
    }
);

async fn assert_needs_a_hash_tag(url: &str) {
    assert_refused(patient(url), "put a hash tag in the key prefix, as in {fleet-a}").await;
    assert_works(&patient(url).prefix("{fleet-a}").connect().await.unwrap()).await;
}

async fn refusing_anything_across_slots_needs_a_hash_tag(topology: Topology) {
    let servers = topology.start(Plain, "");
    let habits = Habits { intercept: refuse_anything_across_slots, ..Habits::default() };
    let proxies = Proxies::start(&servers.all(), habits);
    assert_needs_a_hash_tag(&proxies.in_place_of(&servers.url())).await;
}
on_topologies!(refusing_anything_across_slots_needs_a_hash_tag: single, sentinel);

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_whole_cluster_at_one_address_needs_a_hash_tag() {
    let redis = Redis::start_with("cluster-enabled yes");
    let slots = Vec::from_iter((0..16_384).map(|slot: u16| slot.to_string()));
    redis.run::<()>(&format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
    let is_serving = async || redis.run::<String>("CLUSTER INFO").contains("cluster_state:ok");
    eventually("the Cluster to serve", is_serving).await;
    assert_needs_a_hash_tag(&redis.url()).await;
}
