//! Only a node's current lease stores its marker, and only once.

use std::collections::HashSet;

use super::probe::{LONG, NODE, OTHER, Probe};
use crate::Lease;

pub(super) async fn every_lease_is_unique(cache: &Probe) {
    let mut issued = HashSet::new();
    for _ in 0..25 {
        for node in [NODE, NODE, OTHER] {
            assert!(issued.insert(cache.lease(node, LONG).await), "a token was issued twice");
        }
        cache.invalidate_many(&[NODE, OTHER]).await;
    }
}

pub(super) async fn an_invalidated_lease_is_refused(cache: &Probe) {
    let alone = cache.lease(NODE, LONG).await;
    let in_bulk = cache.lease(OTHER, LONG).await;
    cache.invalidate(NODE).await;
    cache.expect_refused(NODE, alone, "after `invalidate`").await;
    cache.invalidate_many(&[NODE, OTHER]).await;
    cache.expect_refused(OTHER, in_bulk, "after `invalidate_many`").await;

    cache.lease(NODE, LONG).await;
    cache.expect_refused(NODE, alone, "after an invalidation and a new lease").await;
}

pub(super) async fn a_replaced_lease_is_refused(cache: &Probe) {
    let old = cache.lease(NODE, LONG).await;
    let new = cache.lease(NODE, LONG).await;
    cache.expect_refused(NODE, old, "after another replaced it").await;
    cache.expect_accepted(NODE, new, LONG).await;
    cache.expect_marked(NODE, "when stored under the newer lease").await;
}

pub(super) async fn a_used_lease_is_refused(cache: &Probe) {
    let lease = cache.lease(NODE, LONG).await;
    cache.expect_accepted(NODE, lease, LONG).await;
    assert!(!cache.fill(NODE, lease, LONG).await, "a lease was accepted twice");
    cache.expect_marked(NODE, "after its lease was used again").await;

    cache.invalidate(NODE).await;
    cache.expect_refused(NODE, lease, "again after an invalidation").await;
}

pub(super) async fn a_lease_for_another_node_is_refused(cache: &Probe) {
    let lease = cache.lease(NODE, LONG).await;
    cache.expect_refused(OTHER, lease, "for another node").await;
    cache.lease(OTHER, LONG).await;
    cache.expect_refused(OTHER, lease, "for another leased node").await;
    cache.expect_miss(NODE, "after its lease was used for another node").await;
    cache.expect_accepted(NODE, lease, LONG).await;
}

pub(super) async fn a_lease_that_was_never_issued_is_refused(cache: &Probe) {
    // 0 and 1 are what a backend is likeliest to use for "absent" and "marked".
    for made_up in [Lease::unique(), Lease::from(0), Lease::from(1)] {
        cache.expect_refused(NODE, made_up, "that was never issued").await;
    }
    cache.lease(NODE, LONG).await;
    cache.expect_refused(NODE, Lease::unique(), "that was never issued").await;
}
