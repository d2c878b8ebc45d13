//! What a catch-up relies on.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use futures_util::future::{maybe_done, poll_immediate};
use tokio::{
    task::{JoinSet, yield_now},
    time::{Instant, timeout},
};

use super::{Probe, Subject};
use crate::{Revision, defaults};

pub(super) async fn each_create_has_a_greater_revision(store: &Probe<impl Subject>) {
    let mut before = Revision::ZERO;
    // In quick succession, so that a revision taken from a coarse clock repeats.
    for node in 0..30 {
        store.create([node]).await;
        let after = store.newest().await;
        assert!(after > before, "a create did not raise the revision: {before:?} to {after:?}");
        before = after;
    }
    assert_eq!(store.newest().await, before, "the revision changed with no create");
}

pub(super) async fn the_newest_revision_outlives_its_work(store: &Probe<impl Subject>) {
    store.create([7]).await;
    let seen = store.newest().await;
    store.finish_one(7).await;
    assert!(store.newest().await >= seen, "the revision fell when work was finished");

    store.create([8]).await;
    store.expect_scan(seen, [8], "that was given work after all was finished").await;
}

pub(super) async fn a_scan_lists_the_nodes_with_later_work(store: &Probe<impl Subject>) {
    let creates = [[5, 1], [9, 3], [4, 8]];
    let mut revisions = vec![Revision::ZERO];
    for nodes in creates {
        store.create(nodes).await;
        revisions.push(store.newest().await);
    }
    for (seen, since) in revisions.into_iter().enumerate() {
        store.expect_scan(since, creates[seen..].concat(), "when given a revision").await;
    }
}

pub(super) async fn more_work_for_a_waiting_node_has_a_new_revision(store: &Probe<impl Subject>) {
    store.create([7, 8]).await;
    let seen = store.newest().await;
    store.create([7]).await;
    store.expect_scan(seen, [7], "when a waiting node was given more work").await;
    store.expect_scan(Revision::ZERO, [7, 8], "when it began from zero").await;
}

/// A revision for each row is the mark of `max(id)`, whose ids are taken in one order and committed
/// in another. This shows it with no race.
pub(super) async fn a_create_has_one_revision(store: &Probe<impl Subject>) {
    const NODES: usize = 5;
    store.create(0..NODES as i64).await;
    let just_before = Revision::new(store.newest().await.get() - 1);
    let listed = store.scan(just_before, None, defaults::PAGE_SIZE).await.len();
    assert!(
        listed == 0 || listed == NODES,
        "one create has several revisions, as if they were the ids of its rows: use a counter"
    );
}

/// Follows a store as the engine does, and so never looks back.
struct CatchUp<S> {
    store: Probe<S>,
    seen: Revision,
    found: BTreeSet<i64>,
}

impl<S: Subject> CatchUp<S> {
    fn new(store: &Probe<S>) -> Self {
        Self { store: store.clone(), seen: Revision::ZERO, found: BTreeSet::new() }
    }

    async fn pass(&mut self) {
        let newest = self.store.newest().await;
        assert!(newest >= self.seen, "revisions showed out of order: the newest fell");
        if newest > self.seen {
            self.found.extend(self.store.scan(self.seen, None, defaults::PAGE_SIZE).await);
            self.seen = newest;
        }
    }

    async fn expect_to_have_found(&mut self, mut nodes: impl Iterator<Item = i64>) {
        self.pass().await;
        if let Some(node) = nodes.find(|node| !self.found.contains(node)) {
            panic!("revisions showed out of order: no catch-up found node {node}'s work");
        }
    }
}

/// A create stands still at each of its waits. One of those lies between taking a revision and
/// committing, and there another create tries to commit first.
pub(super) async fn a_stalled_create_is_not_overtaken(store: &Probe<impl Subject>) {
    const ENOUGH_STALLS: usize = 40;
    // A reply that comes at once spares a create its wait. On a busy machine most of them do.
    const MOST_STALLED_CREATES: usize = 200;

    let mut catch_up = CatchUp::new(store);
    let began = Instant::now();
    store.create([0]).await;
    catch_up.pass().await;
    // In a store that is right, the other create waits for the stalled one, and this runs out.
    let patience = (began.elapsed() * 4).clamp(Duration::from_millis(50), Duration::from_secs(1));

    let mut last_node = 0;
    let mut stalls = 0;
    for _ in 0..MOST_STALLED_CREATES {
        last_node += 1;
        let mut stalled = pin!(maybe_done(store.create([last_node])));
        while stalls_again(&mut stalled).await {
            stalls += 1;
            last_node += 1;
            let mut other = pin!(async {
                store.create([last_node]).await;
                catch_up.pass().await;
            });
            while timeout(patience, &mut other).await.is_err() {
                stalls += usize::from(stalls_again(&mut stalled).await);
            }
        }
        catch_up.expect_to_have_found(0..=last_node).await;
        if stalls >= ENOUGH_STALLS {
            break;
        }
    }
}

/// Lets a call run up to its next wait. Returns false if it has ended.
async fn stalls_again(call: impl Future) -> bool {
    // With its budget spent, tokio would make the call seem to wait for ever.
    yield_now().await;
    poll_immediate(call).await.is_none()
}

/// A large create takes a revision. Small ones take later revisions, and try to commit first.
pub(super) async fn a_slow_create_is_not_overtaken(store: &Probe<impl Subject>) {
    const LARGE: i64 = 200;
    const MOST_SMALL_CREATES: usize = 10;

    let mut catch_up = CatchUp::new(store);
    let mut next_node = 0;
    for _ in 0..10 {
        let writer = store.clone();
        let nodes = next_node..next_node + LARGE;
        next_node = nodes.end;
        let large = tokio::spawn(async move { writer.create(nodes).await });
        for _ in 0..MOST_SMALL_CREATES {
            store.create([next_node]).await;
            next_node += 1;
            catch_up.pass().await;
            if large.is_finished() {
                break;
            }
        }
        large.await.expect("the large create failed");
        catch_up.expect_to_have_found(0..next_node).await;
    }
}

/// Finds a narrower gap between taking a revision and committing, by trying often.
pub(super) async fn concurrent_creates_show_in_order(store: &Probe<impl Subject>) {
    const WRITERS: i64 = 4;
    const CREATES: i64 = 50;

    let mut writers = JoinSet::new();
    for writer in 0..WRITERS {
        let store = store.clone();
        writers.spawn(async move {
            for create in 0..CREATES {
                store.create([create * WRITERS + writer]).await;
            }
        });
    }
    let mut catch_up = CatchUp::new(store);
    while !writers.is_empty() {
        catch_up.pass().await;
        writers.try_join_next().transpose().expect("a writer failed");
        yield_now().await;
    }
    catch_up.expect_to_have_found(0..WRITERS * CREATES).await;
}
