//! What a check-in reads.

use tokio::task::JoinSet;

use super::{Probe, Subject};
use crate::{NodeId, PendingWork, Revision};

pub(super) async fn an_empty_store_has_no_work(store: &Probe<impl Subject>) {
    store.expect_items(7, 0, "in an empty store").await;
    store.expect_scan(Revision::ZERO, [], "in an empty store").await;
    assert_eq!(store.newest().await, Revision::ZERO, "an empty store has a revision");
}

pub(super) async fn work_is_pending_until_finished(store: &Probe<impl Subject>) {
    store.expect_items(7, 0, "before a create").await;
    store.create([7, 8]).await;
    store.expect_items(7, 1, "after a create").await;
    store.expect_items(7, 1, "after it was read").await;
    store.expect_items(9, 0, "after a create for others").await;

    store.finish_one(7).await;
    store.expect_items(7, 0, "after it was finished").await;
    store.expect_items(8, 1, "after another node finished").await;
    store.expect_scan(Revision::ZERO, [8], "after work was finished").await;
}

pub(super) async fn a_node_gets_all_of_its_work(store: &Probe<impl Subject>) {
    const ITEMS: usize = 25;
    for _ in 0..ITEMS {
        store.create([7]).await;
    }
    for left in (1..=ITEMS).rev() {
        store.expect_items(7, left, "for a busy node").await;
        store.expect_scan(Revision::ZERO, [7], "that has finished part of its work").await;
        store.finish_one(7).await;
    }
    store.expect_items(7, 0, "after all was finished").await;
}

/// A store that merges reads must hand each answer to the right caller, or callers.
pub(super) async fn concurrent_check_ins_get_their_own_work(store: &Probe<impl Subject>) {
    let items = |node: i64| (node % 3) as usize;
    for least in [1, 2] {
        store.create((0..30).filter(|&node| items(node) >= least)).await;
    }
    let check_ins = (0..30).chain(0..30).map(|node| {
        let store = store.clone();
        async move { store.expect_items(node, items(node), "among concurrent check-ins").await }
    });
    JoinSet::from_iter(check_ins).join_all().await;
}

/// The engine would cache an empty answer, and take an empty page for a finished repair.
pub(super) async fn a_failure_is_an_error(store: &Probe<impl Subject>) {
    store.create([7]).await;
    store.0.disconnect().await;

    let store = store.0.store();
    assert!(store.pending(NodeId::new(7)).await.is_err(), "`pending` hid a failure");
    assert!(store.newest_revision().await.is_err(), "`newest_revision` hid a failure");
    let page = store.pending_nodes(Revision::ZERO, None, 10).await;
    assert!(page.is_err(), "`pending_nodes` hid a failure");
}
