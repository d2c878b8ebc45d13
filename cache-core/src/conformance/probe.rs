//! The steps that cases are made of. Each panics with what the backend did wrong.

use std::{sync::Arc, time::Duration};

use tokio::task::JoinSet;

use crate::{CacheError, DispatchCache, Lease, NodeId};

/// A TTL that outlasts any case.
pub(super) const LONG: Duration = Duration::from_secs(3600);
pub(super) const NODE: NodeId = NodeId::new(7);
pub(super) const OTHER: NodeId = NodeId::new(8);

pub(super) fn nodes(ids: impl IntoIterator<Item = i64>) -> Vec<NodeId> {
    ids.into_iter().map(NodeId::new).collect()
}

#[derive(Clone)]
pub(super) struct Probe {
    pub(super) cache: Arc<dyn DispatchCache>,
    pub(super) retains: bool,
    pub(super) ttl_resolution: Duration,
}

fn succeeded<T>(call: &str, result: Result<T, CacheError>) -> T {
    result.unwrap_or_else(|error| panic!("{call} failed: {error}"))
}

impl Probe {
    pub(super) async fn read(&self, node: NodeId) -> bool {
        succeeded("has_no_pending_queries", self.cache.has_no_pending_queries(node).await)
    }

    pub(super) async fn lease(&self, node: NodeId, ttl: Duration) -> Lease {
        succeeded("lease", self.cache.lease(node, ttl).await)
    }

    pub(super) async fn fill(&self, node: NodeId, lease: Lease, ttl: Duration) -> bool {
        let stored = self.cache.set_no_pending_queries(node, lease, ttl).await;
        let stored = succeeded("set_no_pending_queries", stored);
        assert!(self.retains || !stored, "a cache declared a no-op stored a marker");
        stored
    }

    pub(super) async fn invalidate(&self, node: NodeId) {
        succeeded("invalidate", self.cache.invalidate(node).await);
    }

    pub(super) async fn invalidate_many(&self, nodes: &[NodeId]) {
        succeeded("invalidate_many", self.cache.invalidate_many(nodes).await);
    }

    pub(super) async fn mark(&self, node: NodeId, ttl: Duration) {
        let lease = self.lease(node, LONG).await;
        self.expect_accepted(node, lease, ttl).await;
    }

    pub(super) async fn expect_accepted(&self, node: NodeId, lease: Lease, ttl: Duration) {
        let stored = self.fill(node, lease, ttl).await;
        assert!(stored || !self.retains, "a cache declared to retain refused node {node}'s lease");
    }

    pub(super) async fn expect_refused(&self, node: NodeId, lease: Lease, which: &str) {
        assert!(!self.fill(node, lease, LONG).await, "a lease was accepted {which}");
        self.expect_miss(node, "after a refused fill").await;
    }

    /// A no-op must miss even here.
    pub(super) async fn expect_marked(&self, node: NodeId, when: &str) {
        if self.retains {
            assert!(self.read(node).await, "a marker is missing {when} (node {node})");
        } else {
            self.expect_miss(node, "in a cache declared a no-op").await;
        }
    }

    pub(super) async fn expect_miss(&self, node: NodeId, when: &str) {
        assert!(!self.read(node).await, "a marker was reported {when} (node {node})");
    }

    /// Takes a step for each node, many at a time, so that a distant server is quick enough.
    pub(super) async fn for_each<Step: Future<Output = ()> + Send>(
        &self,
        nodes: &[NodeId],
        step: impl Fn(Self, NodeId) -> Step + Copy + Send + 'static,
    ) {
        const TASKS: usize = 32;
        let mut tasks = JoinSet::new();
        for share in nodes.chunks(nodes.len().div_ceil(TASKS)) {
            let cache = self.clone();
            let share = share.to_vec();
            tasks.spawn(async move {
                for node in share {
                    step(cache.clone(), node).await;
                }
            });
        }
        tasks.join_all().await;
    }

    pub(super) async fn mark_all(&self, nodes: &[NodeId]) {
        self.for_each(nodes, async |cache, node| cache.mark(node, LONG).await).await;
    }
}
