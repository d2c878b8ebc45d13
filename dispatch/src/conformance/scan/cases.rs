//! What a [`ScanWork`] is held to.

use std::{collections::HashSet, future::poll_fn, pin::pin, task::Poll};

use fastrand::Rng;
use futures_util::future::{join, join_all};

use super::{Probe, ScanSubject};
use crate::{
    ScanWork,
    id::{self, Fingerprint, Kind},
};

pub(super) async fn an_empty_store_has_no_work(store: &Probe<impl ScanSubject>) {
    store.expect_items(7, 0, "in an empty store").await;
    store.expect_scan([], "in an empty store").await;
}

pub(super) async fn work_is_pending_until_finished(store: &Probe<impl ScanSubject>) {
    store.expect_items(7, 0, "before a create").await;
    store.expect_scan([], "before a create").await;
    store.create(7).await;
    store.create(8).await;
    store.expect_scan([7, 8], "after a create").await;
    store.expect_items(7, 1, "after a create").await;
    store.expect_items(7, 1, "after it was read").await;
    for other in (0..7).chain(9..20) {
        store.expect_items(other, 0, "after a create for others").await;
    }

    store.finish_one(7).await;
    store.expect_items(7, 0, "after it was finished").await;
    store.expect_items(8, 1, "after another node finished").await;
    store.expect_scan([8], "after work was finished").await;
}

/// A check-in may give only the first few items, so this does not count them.
pub(super) async fn a_node_has_work_until_its_last_item_is_finished(
    store: &Probe<impl ScanSubject>,
) {
    const ITEMS: usize = 25;
    for _ in 0..ITEMS {
        store.create(7).await;
    }
    for _ in 0..ITEMS {
        store.expect_scan([7], "that has finished part of its work").await;
        store.finish_one(7).await;
    }
    store.expect_items(7, 0, "after all was finished").await;
}

pub(super) async fn concurrent_check_ins_get_their_own_work(store: &Probe<impl ScanSubject>) {
    let busy = || (0..30).step_by(3);
    for node in busy() {
        store.create(node).await;
    }
    let when = "among concurrent calls";
    let check_in = |node| store.expect_items(node, usize::from(node % 3 == 0), when);
    join(join_all((0..30).chain(0..30).map(check_in)), store.expect_scan(busy(), when)).await;
}

/// On a shared connection, the answer to a dropped call must not go to the next caller.
pub(super) async fn a_dropped_call_spoils_no_other(store: &Probe<impl ScanSubject>) {
    store.create(7).await;
    for awaits in 1..=8 {
        drop_after(awaits, store.pending(8)).await;
        store.expect_items(7, 1, "after a dropped call").await;
        drop_after(awaits, store.scan()).await;
        store.expect_items(8, 0, "after a dropped call").await;
        store.expect_scan([7], "after a dropped call").await;
    }
}

/// Drops the call when it has had to wait this many times, unless it finishes first.
async fn drop_after(mut awaits: u32, call: impl Future) {
    let mut call = pin!(call);
    poll_fn(|context| {
        awaits -= 1;
        let is_over = call.as_mut().poll(context).is_ready() || awaits == 0;
        if is_over { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// The engine would cache an empty answer, and take an empty list for a finished repair.
pub(super) async fn a_failure_is_an_error(store: &Probe<impl ScanSubject>) {
    store.create(7).await;
    store.0.disconnect().await;

    let node = store.0.node(7);
    assert!(store.0.store().pending(&node).await.is_err(), "`pending` hid a failure");
    assert!(store.0.store().pending_nodes().await.is_err(), "`pending_nodes` hid a failure");
}

/// More nodes than the 100 or 1,000 that many clients give as a first page.
pub(super) async fn a_large_fleet_is_listed_in_full(store: &Probe<impl ScanSubject>) {
    const NODES: u32 = 1_200;
    let keys: HashSet<_> = (0..NODES).map(|node| store.key(node)).collect();
    assert!(
        keys.len() == NODES as usize,
        "different nodes have the same parts: see `NodeIdType::parts` and `ScanSubject::node`"
    );
    for node in 0..NODES {
        store.create(node).await;
    }
    store.expect_scan(0..NODES, "in a large fleet").await;
}

/// Walks a few nodes through many histories, so that a condition which only one of the two reads
/// has is met: on work that was advanced, say, or on a node that has finished work before.
pub(super) async fn the_reads_agree_in_every_state(store: &Probe<impl ScanSubject>) {
    const NODES: u32 = 3;
    const STEPS: usize = 150;

    let mut rng = Rng::with_seed(0);
    for _ in 0..STEPS {
        let node = rng.u32(0..NODES);
        let step = match rng.u8(0..5) {
            0 | 1 => {
                store.advance(node).await;
                "`advance`"
            }
            2 | 3 if store.has_work(node).await => {
                store.finish_one(node).await;
                "`finish`"
            }
            _ => {
                store.create(node).await;
                "`create`"
            }
        };
        let listed = store.scan().await;
        for node in 0..NODES {
            assert!(
                listed.contains(&store.key(node)) || !store.has_work(node).await,
                "a scan disagrees with `pending` after {step}: it skipped node {node}"
            );
        }
    }
}

/// The differences that collations and column types overlook.
const RESPELLINGS: [fn(&str) -> String; 6] = [
    str::to_uppercase,
    str::to_lowercase,
    |text| format!("{text} "),
    |text| format!("0{text}"),
    |text| text.replace('-', ""),
    |text| text.replace('a', "á").replace('e', "é").replace('o', "ó").replace('E', "É"),
];

/// Two spellings must be one node to both the database and the engine, or to neither.
pub(super) async fn the_reads_agree_on_every_spelling<S: ScanSubject>(store: &Probe<S>) {
    store.create(7).await;
    store.expect_scan([7], "after a create").await;
    // Integers and UUIDs have one spelling each.
    if !id::kinds::<<S::Store as ScanWork>::Node>().contains(&Kind::Text) {
        return;
    }

    for (number, change) in (10..).zip(RESPELLINGS) {
        store.create(number).await;
        let node = store.0.node(number);
        let Some(respelt) = store.0.respell(&node, change) else { continue };
        // A database may refuse an id, and an error hides nothing.
        let Ok(items) = store.0.store().pending(&respelt).await else { continue };
        let is_listed = Fingerprint::of_node(&respelt) == store.key(number);
        assert!(
            items.is_empty() || is_listed,
            "a scan spells a node differently from its check-in: {:?} gets the work of {:?}. \
            Compare exactly in both reads, or give the two ids the same `NodeIdType::parts`",
            id::parts(&respelt),
            id::parts(&node),
        );
        assert!(
            !items.is_empty() || !is_listed,
            "two ids that the database tells apart have the same parts: {:?}",
            id::parts(&node),
        );

        // `DISTINCT` keeps one spelling of those that the collation takes as equal.
        if store.0.create(&respelt).await.is_ok() {
            let listed = store.scan().await;
            for spelling in [&node, &respelt] {
                let items = store.0.store().pending(spelling).await.unwrap_or_default();
                assert!(
                    items.is_empty() || listed.contains(&Fingerprint::of_node(spelling)),
                    "a scan skipped {:?} beside another spelling of it. Compare exactly in \
                    `pending_nodes` too",
                    id::parts(spelling),
                );
            }
        }
    }
}
