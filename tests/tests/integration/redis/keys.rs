//! What the cache leaves in Redis, and the commands that it takes to do so.

use std::time::Duration;

use dispatch_cache_redis::{DispatchCache, NodeId};
use dispatch_tests::{eventually, servers::Redis};
use futures_util::future::join_all;

use super::{HOUR, KEY, NODE, connect, is_marked, mark, patient};

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_marker_is_osctrls_key_and_value() {
    let redis = Redis::start();
    let cache = connect(&redis.url()).await;
    mark(&cache, NODE).await;
    assert_eq!(redis.run::<Vec<String>>("KEYS *"), ["osctrl:tls:query-dispatch:7"]);
    assert_eq!(redis.run::<String>(&format!("GET {KEY}")), "1");

    redis.run::<()>(&format!("DEL {KEY}"));
    assert!(!is_marked(&cache, NODE).await);
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_prefix_is_plain_text_and_keeps_caches_apart() {
    let redis = Redis::start();
    let cache = patient(&redis.url()).prefix("a b\r\n'*é").connect().await.unwrap();
    mark(&cache, NodeId::new(i64::MIN)).await;
    assert_eq!(redis.run::<Vec<String>>("KEYS *"), ["a b\r\n'*é:-9223372036854775808"]);
    assert!(!is_marked(&connect(&redis.url()).await, NodeId::new(i64::MIN)).await);
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn the_url_picks_the_database() {
    let redis = Redis::start();
    mark(&connect(&format!("{}/5", redis.url())).await, NODE).await;
    assert_eq!((redis.statistic("db0:keys="), redis.statistic("db5:keys=")), (0, 1));
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn every_key_has_its_ttl() {
    let redis = Redis::start();
    let cache = connect(&redis.url()).await;
    let hours_left = || (redis.run::<f64>(&format!("PTTL {KEY}")) / 3_600_000.0).ceil();

    let lease = cache.lease(NODE, HOUR).await.unwrap();
    assert_eq!(hours_left(), 1.0);
    assert!(cache.set_no_pending_queries(NODE, lease, 24 * HOUR).await.unwrap());
    assert_eq!(hours_left(), 24.0);
    cache.lease(NODE, Duration::MAX).await.unwrap();
    assert_eq!(hours_left(), 100.0 * 365.0 * 24.0);
    cache.lease(NODE, Duration::ZERO).await.unwrap();
    assert_eq!(redis.run::<usize>("DBSIZE"), 0);
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_foreign_value_is_a_miss_that_revokes_a_lease_and_can_be_replaced() {
    let redis = Redis::start();
    let cache = connect(&redis.url()).await;
    for foreign in ["SET _ 0", "SET _ 11", "SET _ 01", "SET _ true", "RPUSH _ 1", "HSET _ 1 1"] {
        let lease = cache.lease(NODE, HOUR).await.unwrap();
        redis.run::<()>(&format!("DEL {KEY}"));
        redis.run::<()>(&foreign.replace('_', KEY));

        assert!(!is_marked(&cache, NODE).await, "{foreign}");
        assert!(!cache.set_no_pending_queries(NODE, lease, HOUR).await.unwrap(), "{foreign}");
        mark(&cache, NODE).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn concurrent_calls_share_commands_of_bounded_size() {
    let redis = Redis::start_with("slowlog-log-slower-than 0\nslowlog-max-len 1000");
    let cache = connect(&redis.url()).await;
    let nodes: Vec<_> = (0..5_000).map(NodeId::new).collect();
    redis.run::<()>("CONFIG RESETSTAT");

    let reads = join_all(nodes.iter().map(|node| is_marked(&cache, *node))).await;
    assert!(!reads.contains(&true));
    assert!((10..100).contains(&redis.statistic("cmdstat_mget:calls=")));

    join_all(nodes.iter().map(|node| mark(&cache, *node))).await;
    assert!((40..400).contains(&redis.statistic("cmdstat_eval:calls=")));
    assert_eq!(redis.run::<usize>("DBSIZE"), nodes.len());

    // The log shows 31 of a long command's words, and counts the rest.
    cache.invalidate_many(&nodes).await.unwrap();
    let log = format!("{:?}", redis.run::<::redis::Value>("SLOWLOG GET 1000"));
    assert_eq!(log.matches("(970 more arguments)").count(), 5);
    assert_eq!(redis.run::<usize>("DBSIZE"), 0);
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_lease_that_is_used_twice_in_one_command_works_once() {
    let redis = Redis::start();
    let cache = connect(&redis.url()).await;
    let lease = cache.lease(NODE, HOUR).await.unwrap();
    // The first fills take the free lanes, so the last ones wait and go together.
    let nodes = (100..110).map(NodeId::new).chain([NODE, NODE]);
    let stored = join_all(nodes.map(|node| cache.set_no_pending_queries(node, lease, HOUR))).await;
    assert_eq!(stored.into_iter().filter(|stored| *stored.as_ref().unwrap()).count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis: run tests/run"]
async fn clones_share_one_connection_which_closes_with_the_last() {
    let redis = Redis::start();
    let connections_are = async |count: usize| {
        // The test's own connection is one more.
        let reached = async || redis.statistic("connected_clients:") == count + 1;
        eventually("the count of connections", reached).await;
    };
    let cache = connect(&redis.url()).await;
    let clone = cache.clone();
    drop(cache);
    mark(&clone, NODE).await;
    connections_are(1).await;
    drop(clone);
    connections_are(0).await;
}
