//! A scan, read page by page, skips no node.

use super::{Probe, Subject, probe::expect_listed};
use crate::{Revision, defaults};

const ZERO: Revision = Revision::ZERO;

pub(super) async fn pages_of_any_size_list_every_node_once(store: &Probe<impl Subject>) {
    // The ids are not in the order of creation, and some nodes have more items than a page holds.
    store.create([12, 3, 10, 1, 8]).await;
    store.create([2, 11, 3, 9, 4]).await;
    store.create([7, 3, 6, 5, 12]).await;
    store.create([3, 12]).await;
    for limit in [1, 2, 3, 5, 11, 12, 13, 1_000_000] {
        let when = format!("between pages of {limit}");
        expect_listed(&store.scan(ZERO, None, limit).await, 1..=12, &when);
    }
}

pub(super) async fn a_page_starts_after_any_node(store: &Probe<impl Subject>) {
    let waiting = [10, 20, 30];
    store.create(waiting).await;
    for after in [-1, 9, 10, 15, 29, 30, 31] {
        let expected = waiting.into_iter().filter(|&node| node > after);
        let when = format!("that starts after {after}");
        expect_listed(&store.scan(ZERO, Some(after), 2).await, expected, &when);
    }
}

pub(super) async fn pages_reach_the_smallest_and_largest_ids(store: &Probe<impl Subject>) {
    let nodes = [i64::MIN, i64::MIN + 1, -1, 0, 1, 1 << 53, (1 << 53) + 1, i64::MAX - 1, i64::MAX];
    store.create(nodes).await;
    for limit in [1, 100] {
        expect_listed(&store.scan(ZERO, None, limit).await, nodes, "with an extreme id");
    }
    for node in nodes {
        store.expect_items(node, 1, "for an extreme id").await;
    }
}

/// A store that filters after it applies the limit returns an empty page, which ends the scan.
pub(super) async fn pages_pass_over_older_and_finished_work(store: &Probe<impl Subject>) {
    store.create(10..20).await;
    let seen = store.newest().await;
    store.create([1, 25, 40].into_iter().chain(30..40)).await;
    for node in 30..40 {
        store.finish_one(node).await;
    }
    let listed = store.scan(seen, None, 2).await;
    expect_listed(&listed, [1, 25, 40], "beyond older or finished work");
}

/// Each change would shift the later pages of a store that pages by position.
pub(super) async fn work_that_changes_during_a_scan_hides_no_other(store: &Probe<impl Subject>) {
    store.create(1..=12).await;
    let mut listed = Vec::new();
    loop {
        let page = store.page(ZERO, listed.last().copied(), 3).await;
        let Some(&first) = page.first() else { break };
        for &node in &page {
            store.finish_one(node).await;
        }
        store.create([-first]).await;
        listed.extend(page);
    }
    expect_listed(&listed, 1..=12, "as work changed");
}

pub(super) async fn a_large_create_is_listed_in_full(store: &Probe<impl Subject>) {
    let nodes = 0..defaults::PAGE_SIZE as i64 + 3;
    store.create(nodes.clone()).await;
    store.expect_scan(ZERO, nodes.clone(), "of a large create").await;
    store.expect_items(nodes.end - 1, 1, "after a large create").await;
}
