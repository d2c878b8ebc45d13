//! The steps that cases are made of. Each panics with what the store did wrong.

use std::{collections::BTreeSet, sync::Arc};

use super::Subject;
use crate::{Error, NodeId, PendingWork, Revision, defaults};

pub(super) struct Probe<S>(pub(super) Arc<S>);

impl<S> Clone for Probe<S> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

fn checked<T>(result: Result<T, Error>, call: &str) -> T {
    result.unwrap_or_else(|error| panic!("`{call}` returned an error: {error}"))
}

impl<S: Subject> Probe<S> {
    pub(super) async fn create(&self, nodes: impl IntoIterator<Item = i64>) {
        let nodes: Vec<_> = nodes.into_iter().map(NodeId::new).collect();
        checked(self.0.create(&nodes).await, "create");
    }

    pub(super) async fn advance(&self, node: i64) {
        checked(self.0.advance(NodeId::new(node)).await, "advance");
    }

    pub(super) async fn items(&self, node: i64) -> usize {
        self.pending(node).await.len()
    }

    async fn pending(&self, node: i64) -> Vec<<S::Store as PendingWork>::Item> {
        checked(self.0.store().pending(NodeId::new(node)).await, "pending")
    }

    pub(super) async fn finish_one(&self, node: i64) {
        let item = self.pending(node).await.pop();
        let item = item.unwrap_or_else(|| panic!("node {node} has lost its work"));
        checked(self.0.finish(NodeId::new(node), item).await, "finish");
    }

    pub(super) async fn expect_items(&self, node: i64, expected: usize, when: &str) {
        let found = self.items(node).await;
        assert!(
            found == expected,
            "wrong work {when}: node {node} has {found} of {expected} items"
        );
    }

    pub(super) async fn newest(&self) -> Revision {
        checked(self.0.store().newest_revision().await, "newest_revision")
    }

    /// One page, which must be well formed.
    pub(super) async fn page(&self, since: Revision, after: Option<i64>, limit: usize) -> Vec<i64> {
        let page = self.0.store().pending_nodes(since, after.map(NodeId::new), limit).await;
        let page: Vec<_> = checked(page, "pending_nodes").into_iter().map(NodeId::get).collect();
        assert!(page.len() <= limit, "a page is over its limit: {} of {limit}", page.len());
        assert!(
            after.iter().chain(&page).is_sorted_by(|earlier, later| earlier < later),
            "a page is out of order or repeats a node: {page:?} after {after:?}"
        );
        page
    }

    /// Every page from here on, as repair reads them.
    pub(super) async fn scan(&self, since: Revision, after: Option<i64>, limit: usize) -> Vec<i64> {
        let mut listed = Vec::new();
        loop {
            let page = self.page(since, listed.last().copied().or(after), limit).await;
            if page.is_empty() {
                return listed;
            }
            listed.extend(page);
        }
    }

    pub(super) async fn expect_scan(
        &self,
        since: Revision,
        expected: impl IntoIterator<Item = i64>,
        when: &str,
    ) {
        expect_listed(&self.scan(since, None, defaults::PAGE_SIZE).await, expected, when);
    }
}

pub(super) fn expect_listed(listed: &[i64], expected: impl IntoIterator<Item = i64>, when: &str) {
    let listed = BTreeSet::from_iter(listed.to_vec());
    let expected = BTreeSet::from_iter(expected);
    if let Some(node) = expected.difference(&listed).next() {
        panic!("a scan skipped a node {when}: {node}");
    }
    if let Some(node) = listed.difference(&expected).next() {
        panic!("a scan listed a node that it should not {when}: {node}");
    }
}
