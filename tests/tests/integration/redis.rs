//! `RedisCache` on real servers.

mod behind_a_proxy;
mod certificates;
mod cluster;
mod conformance;
mod credentials;
mod keys;
mod near;
mod outages;
mod proxy;
mod settings;
mod topology;
mod wakes;

use std::time::Duration;

use dispatch_cache_redis::{CacheErrorKind, DispatchCache, NodeId, RedisCache, RedisCacheBuilder};
use dispatch_tests::eventually;
use futures_util::future::join_all;

const NODE: NodeId = NodeId::new(7);
const KEY: &str = "osctrl:tls:query-dispatch:7";
const HOUR: Duration = Duration::from_secs(3600);

/// A builder whose timeout no busy machine reaches.
fn patient(url: &str) -> RedisCacheBuilder {
    RedisCache::builder(url).timeout(Duration::from_secs(60))
}

async fn connect(url: &str) -> RedisCache {
    patient(url).connect().await.unwrap()
}

fn logged_in(url: &str, credentials: &str) -> String {
    url.replacen("://", &format!("://{credentials}@"), 1)
}

/// The `user` line that docs/redis.md gives for the user of this name.
fn documented_acl(user: &str) -> &'static str {
    let mut lines = include_str!("../../../docs/redis.md").lines();
    lines.find(|line| line.starts_with(&format!("user {user} "))).expect("an ACL line")
}

async fn mark(cache: &RedisCache, node: NodeId) {
    let lease = cache.lease(node, HOUR).await.unwrap();
    assert!(cache.set_no_pending_queries(node, lease, HOUR).await.unwrap());
}

async fn is_marked(cache: &RedisCache, node: NodeId) -> bool {
    cache.has_no_pending_queries(node).await.unwrap()
}

async fn wait_until_writable(cache: &RedisCache) {
    eventually("the cache to recover", async || cache.invalidate(NODE).await.is_ok()).await;
}

/// Waits for the cache to connect, then makes every kind of call on enough nodes at once to share
/// commands and to reach every shard.
async fn assert_works(cache: &RedisCache) {
    let nodes: Vec<_> = (0..50).map(NodeId::new).collect();
    eventually("the cache to connect", async || cache.invalidate_many(&nodes).await.is_ok()).await;
    let read_all = || join_all(nodes.iter().map(|node| is_marked(cache, *node)));
    join_all(nodes.iter().map(|node| mark(cache, *node))).await;
    assert_eq!(read_all().await, [true; 50]);
    cache.invalidate_many(&nodes).await.unwrap();
    assert_eq!(read_all().await, [false; 50]);
}

/// Checks that connecting blames the settings, and that nothing shows the word `s3cret`.
async fn assert_refused(builder: RedisCacheBuilder, reason: &str) {
    let mut shown = format!("{builder:?}");
    let error = builder.connect().await.expect_err(reason);
    assert_eq!(error.kind(), CacheErrorKind::Config, "{error}");
    assert!(error.to_string().contains(reason), "{error}");
    shown += &format!("{error:?} {:#}", anyhow::Error::from(error.clone()));
    for source in anyhow::Error::from(error).chain() {
        shown += &format!("{source:?}");
    }
    assert!(!shown.contains("s3cret"), "{shown}");
}
