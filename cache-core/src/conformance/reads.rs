//! What a read answers.

use std::{
    sync::Arc,
    task::{Context, Waker},
};

use super::probe::{LONG, NODE, OTHER, Probe, nodes};
use crate::{DispatchCache, Lease, NodeId};

pub(super) async fn a_miss_is_false(cache: &Probe) {
    cache.expect_miss(NODE, "in an empty cache").await;
    cache.expect_miss(NODE, "after a miss").await;
}

pub(super) async fn a_marker_is_retained_as_declared(cache: &Probe) {
    cache.mark(NODE, LONG).await;
    cache.expect_marked(NODE, "after it was stored").await;
    cache.expect_marked(NODE, "after it was read").await;
    cache.expect_miss(OTHER, "for another node").await;
}

pub(super) async fn a_lease_reads_as_a_miss(cache: &Probe) {
    let lease = cache.lease(NODE, LONG).await;
    cache.expect_miss(NODE, "for a leased node").await;
    cache.expect_accepted(NODE, lease, LONG).await;

    cache.lease(NODE, LONG).await;
    cache.expect_miss(NODE, "after a lease replaced it").await;
}

pub(super) async fn every_id_has_its_own_entry(cache: &Probe) {
    // Some of these collide in a key that loses the sign or the high bits, or that is a double.
    let mut ids = nodes([0, 1, -1, 1 << 32, (1 << 32) + 1, 1 << 53, (1 << 53) + 1]);
    ids.extend(nodes([i64::MIN, i64::MIN + 1, i64::MAX, i64::MAX - 1]));
    for &node in &ids {
        cache.expect_miss(node, "for an id that was never marked").await;
        cache.mark(node, LONG).await;
    }
    for node in ids {
        cache.expect_marked(node, "after other ids were marked").await;
    }
}

/// A backend that merges reads must hand each reply to the right caller.
pub(super) async fn concurrent_reads_get_their_own_answers(cache: &Probe) {
    cache.mark_all(&nodes((0..500).step_by(3))).await;
    let check = async |cache: Probe, node: NodeId| match node.get() % 3 {
        0 => cache.expect_marked(node, "among concurrent reads").await,
        _ => cache.expect_miss(node, "among concurrent reads").await,
    };
    cache.for_each(&nodes(0..500), check).await;
}

/// A check-in drops a call that overruns its budget. The reply must not reach the next caller.
pub(super) async fn a_dropped_call_disturbs_no_other(cache: &Probe) {
    fn begin_and_drop(call: impl Future) {
        _ = Box::pin(call).as_mut().poll(&mut Context::from_waker(Waker::noop()));
    }
    cache.mark(NODE, LONG).await;
    for node in nodes(100..120) {
        begin_and_drop(cache.cache.has_no_pending_queries(NODE));
        cache.expect_miss(OTHER, "after a dropped read of another node").await;

        begin_and_drop(cache.cache.lease(node, LONG));
        begin_and_drop(cache.cache.set_no_pending_queries(node, Lease::unique(), LONG));
        begin_and_drop(cache.cache.invalidate_many(&[node]));
        cache.expect_marked(NODE, "after dropped calls for another node").await;
    }
}

pub(super) async fn some_is_the_cache_and_none_is_no_cache(cache: &Probe) {
    let some = Probe { cache: Arc::new(Some(Arc::clone(&cache.cache))), ..*cache };
    let none = Probe { cache: Arc::new(None::<Box<dyn DispatchCache>>), retains: false, ..*cache };

    some.mark(NODE, LONG).await;
    none.mark(NODE, LONG).await;
    none.expect_miss(NODE, "by `None`").await;
    none.invalidate_many(&[NODE]).await;
    some.expect_marked(NODE, "when read through `Some`").await;
    cache.expect_marked(NODE, "when stored through `Some`").await;

    some.invalidate_many(&[NODE]).await;
    cache.expect_miss(NODE, "after an invalidation through `Some`").await;
}
