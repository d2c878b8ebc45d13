//! What is particular to this backend. The conformance suite covers the contract.

use std::{
    pin::pin,
    task::{Context, Waker},
};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);
const NODE: NodeId = NodeId::new(7);

async fn mark(cache: &MokaCache, node: NodeId, ttl: Duration) {
    let lease = cache.lease(node, ttl).await.unwrap();
    assert!(cache.set_no_pending_queries(node, lease, ttl).await.unwrap());
}

async fn is_marked(cache: &MokaCache, node: NodeId) -> bool {
    cache.has_no_pending_queries(node).await.unwrap()
}

#[tokio::test]
async fn clones_share_entries() {
    let cache = MokaCache::new();
    mark(&cache.clone(), NODE, HOUR).await;
    assert!(is_marked(&cache, NODE).await);
    assert!(!is_marked(&MokaCache::new(), NODE).await);
}

#[tokio::test(start_paused = true)]
async fn a_marker_lasts_exactly_its_ttl() {
    let cache = MokaCache::new();
    for ttl in [Duration::from_millis(2), HOUR, 365 * 24 * HOUR] {
        mark(&cache, NODE, ttl).await;
        tokio::time::advance(ttl - Duration::from_millis(1)).await;
        assert!(is_marked(&cache, NODE).await);
        tokio::time::advance(Duration::from_millis(1)).await;
        assert!(!is_marked(&cache, NODE).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ttl_of_zero_uses_up_the_lease_and_marks_nothing() {
    let cache = MokaCache::new();
    let lease = cache.lease(NODE, HOUR).await.unwrap();
    cache.set_no_pending_queries(NODE, lease, Duration::ZERO).await.unwrap();
    tokio::time::advance(Duration::from_millis(1)).await;
    assert!(!cache.set_no_pending_queries(NODE, lease, HOUR).await.unwrap());
    assert!(!is_marked(&cache, NODE).await);
}

#[tokio::test]
async fn the_largest_ttl_and_capacity_work() {
    let cache = MokaCache::with_capacity(u64::MAX);
    mark(&cache, NODE, Duration::MAX).await;
    assert!(is_marked(&cache, NODE).await);
}

#[tokio::test]
async fn a_full_cache_admits_a_new_node_and_evicts_the_least_recently_read() {
    let cache = MokaCache::with_capacity(2);
    let [busy, gone, new] = [1, 2, 3].map(NodeId::new);
    mark(&cache, busy, HOUR).await;
    mark(&cache, gone, HOUR).await;
    cache.entries.run_pending_tasks();
    assert!(is_marked(&cache, busy).await);
    mark(&cache, new, HOUR).await;
    cache.entries.run_pending_tasks();

    assert!(is_marked(&cache, busy).await);
    assert!(is_marked(&cache, new).await);
    assert!(!is_marked(&cache, gone).await);
}

#[test]
fn only_a_long_invalidation_yields() {
    let cache = MokaCache::new();
    let yields = |count| {
        let nodes = vec![NODE; count];
        pin!(cache.invalidate_many(&nodes))
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    };
    assert!(!yields(NODES_PER_YIELD));
    assert!(yields(NODES_PER_YIELD + 1));
}

#[tokio::test]
async fn an_invalidation_adds_no_entry() {
    let cache = MokaCache::new();
    cache.invalidate(NODE).await.unwrap();
    assert!(!cache.entries.contains_key(&NODE));
}
