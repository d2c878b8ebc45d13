//! The steps that cases are made of. Each panics with what the store did wrong.

use std::{collections::HashSet, error::Error as StdError};

use super::ScanSubject;
use crate::{ScanWork, id::Fingerprint};

type Item<S> = <<S as ScanSubject>::Store as ScanWork>::Item;

/// It names each node by its number.
pub(super) struct Probe<S>(pub(super) S);

fn checked<T>(result: Result<T, impl Into<Box<dyn StdError + Send + Sync>>>, call: &str) -> T {
    result.unwrap_or_else(|error| panic!("`{call}` returned an error: {}", error.into()))
}

impl<S: ScanSubject> Probe<S> {
    pub(super) async fn create(&self, node: u32) {
        checked(self.0.create(&self.0.node(node)).await, "create");
    }

    pub(super) async fn advance(&self, node: u32) {
        checked(self.0.advance(&self.0.node(node)).await, "advance");
    }

    pub(super) async fn pending(&self, node: u32) -> Vec<Item<S>> {
        checked(self.0.store().pending(&self.0.node(node)).await, "pending")
    }

    pub(super) async fn has_work(&self, node: u32) -> bool {
        !self.pending(node).await.is_empty()
    }

    pub(super) async fn finish_one(&self, node: u32) {
        let item = self.pending(node).await.into_iter().next();
        let item = item.unwrap_or_else(|| panic!("node {node} has lost its work"));
        checked(self.0.finish(&self.0.node(node), item).await, "finish");
    }

    pub(super) async fn expect_items(&self, node: u32, expected: usize, when: &str) {
        let found = self.pending(node).await.len();
        assert!(
            found == expected,
            "wrong work {when}: node {node} has {found} of {expected} items"
        );
    }

    /// What the engine knows the node by.
    pub(super) fn key(&self, node: u32) -> Fingerprint {
        Fingerprint::of_node(&self.0.node(node))
    }

    pub(super) async fn scan(&self) -> HashSet<Fingerprint> {
        let nodes = checked(self.0.store().pending_nodes().await, "pending_nodes");
        nodes.iter().map(Fingerprint::of_node).collect()
    }

    pub(super) async fn expect_scan(&self, expected: impl IntoIterator<Item = u32>, when: &str) {
        let mut listed = self.scan().await;
        for node in expected {
            assert!(
                listed.remove(&self.key(node)),
                "a scan skipped a node {when}, or spelt it differently: node {node}"
            );
        }
        assert!(listed.is_empty(), "a scan listed nodes with no work {when}: {}", listed.len());
    }
}
