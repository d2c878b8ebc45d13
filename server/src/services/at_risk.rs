//! The nodes that `--remove-unseen` is about to take.
//!
//! `last_seen` is written in batches, so a node that has just woken still looks silent to the
//! other instances. One of these is written at once.

use std::collections::HashSet;

use dispatch_queries::{ErrorKind, NodeId, NodeRegistry};
use parking_lot::RwLock;

use crate::telemetry::throttled_warning;

#[derive(Debug, Default)]
pub(crate) struct AtRisk(RwLock<HashSet<NodeId>>);

impl AtRisk {
    pub(crate) fn replace(&self, nodes: HashSet<NodeId>) {
        *self.0.write() = nodes;
    }

    /// Notes that a node has used its key, and returns whether it is still enrolled.
    pub(crate) async fn spare(&self, registry: &NodeRegistry, node: NodeId) -> bool {
        if !self.0.read().contains(&node) {
            return true;
        }
        match registry.mark_seen(node).await {
            Ok(()) => _ = self.0.write().remove(&node),
            Err(error) if error.kind() == ErrorKind::NotFound => return false,
            // It can still be served, and its next request tries again.
            Err(error) => throttled_warning!(%node, %error, "cannot store that a node is back"),
        }
        true
    }
}
