//! Two handles on one cache, as two instances hold, see each other's changes at once.
//!
//! Each case reads or writes through a handle first, since that is when it would keep a copy.

use std::collections::HashSet;

use super::{
    probe::{LONG, NODE, OTHER, Probe},
    races::{race, rounds},
};

pub(super) async fn a_marker_is_read_through_the_other_handle(one: &Probe, other: &Probe) {
    other.expect_miss(NODE, "in an empty cache").await;
    one.mark(NODE, LONG).await;
    other.expect_marked(NODE, "when stored through the other handle").await;
}

pub(super) async fn an_invalidation_deletes_the_other_handles_marker(one: &Probe, other: &Probe) {
    one.mark_all(&[NODE, OTHER]).await;
    for node in [NODE, OTHER] {
        one.expect_marked(node, "after it was stored").await;
    }
    other.invalidate(NODE).await;
    one.expect_miss(NODE, "after the other handle's `invalidate`").await;
    one.expect_marked(OTHER, "after the other handle invalidated another node").await;
    other.invalidate_many(&[OTHER]).await;
    one.expect_miss(OTHER, "after the other handle's `invalidate_many`").await;
}

pub(super) async fn an_invalidation_deletes_the_other_handles_lease(one: &Probe, other: &Probe) {
    // A handle that has just deleted an entry may think that there is none to delete.
    other.invalidate_many(&[NODE]).await;
    let lease = one.lease(NODE, LONG).await;
    other.invalidate_many(&[NODE]).await;
    one.expect_refused(NODE, lease, "after the other handle's invalidation").await;
}

pub(super) async fn a_lease_replaces_the_other_handles_entry(one: &Probe, other: &Probe) {
    let old = one.lease(NODE, LONG).await;
    let new = other.lease(NODE, LONG).await;
    one.expect_refused(NODE, old, "after the other handle replaced it").await;
    other.expect_accepted(NODE, new, LONG).await;
    other.expect_marked(NODE, "when stored under the newer lease").await;

    one.lease(NODE, LONG).await;
    other.expect_miss(NODE, "after the other handle's lease replaced it").await;
}

pub(super) async fn two_handles_never_issue_one_token(one: &Probe, other: &Probe) {
    let mut issued = HashSet::new();
    for handle in [one, other].repeat(25) {
        assert!(issued.insert(handle.lease(NODE, LONG).await), "two handles issued one token");
    }
}

/// A lock in each handle makes a fill atomic within one instance, and no further.
pub(super) async fn an_invalidation_that_races_the_other_handles_fill_leaves_no_marker(
    one: &Probe,
    other: &Probe,
) {
    for round in rounds() {
        let lease = one.lease(NODE, LONG).await;
        let other = other.clone();
        let fill = async move |one: Probe| one.fill(NODE, lease, LONG).await;
        let invalidate = async move |_| other.invalidate_many(&[NODE]).await;
        race(one, round, fill, invalidate).await;
        one.expect_miss(NODE, "after the other handle's invalidation raced its fill").await;
    }
}
