//! A whole backend, on a `HashMap`, under the conformance suite.
//!
//! `cargo test --example new_backend`
//!
//! The backend and its tests need only `dispatch-cache-core`, with its `conformance` feature.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use dispatch_cache_core::{CacheError, DispatchCache, Lease, NodeId, async_trait};

#[derive(PartialEq)]
enum State {
    Leased(Lease),
    Marked,
}

struct Entry {
    state: State,
    expires: Instant,
}

impl Entry {
    fn new(state: State, ttl: Duration) -> Self {
        Self { state, expires: Instant::now() + ttl }
    }

    fn is(&self, state: State) -> bool {
        self.state == state && Instant::now() < self.expires
    }
}

/// It never frees the entry of a node that has left. A backend for production would.
#[derive(Default)]
struct MapCache(Mutex<HashMap<NodeId, Entry>>);

#[async_trait]
impl DispatchCache for MapCache {
    async fn has_no_pending_queries(&self, node: NodeId) -> Result<bool, CacheError> {
        Ok(self.0.lock().unwrap().get(&node).is_some_and(|entry| entry.is(State::Marked)))
    }

    async fn lease(&self, node: NodeId, ttl: Duration) -> Result<Lease, CacheError> {
        let lease = Lease::unique();
        self.0.lock().unwrap().insert(node, Entry::new(State::Leased(lease), ttl));
        Ok(lease)
    }

    async fn set_no_pending_queries(
        &self,
        node: NodeId,
        lease: Lease,
        ttl: Duration,
    ) -> Result<bool, CacheError> {
        // One lock covers the comparison and the change, so no invalidation comes between them.
        let mut entries = self.0.lock().unwrap();
        let held = entries.get(&node).is_some_and(|entry| entry.is(State::Leased(lease)));
        if held {
            entries.insert(node, Entry::new(State::Marked, ttl));
        }
        Ok(held)
    }

    async fn invalidate_many(&self, nodes: &[NodeId]) -> Result<(), CacheError> {
        let mut entries = self.0.lock().unwrap();
        for node in nodes {
            entries.remove(node);
        }
        Ok(())
    }
}

#[cfg(test)]
use dispatch_cache_core::conformance::{self, Subject};

#[cfg(test)]
conformance::suite!(map_cache, async { Subject::retaining(MapCache::default(), Duration::ZERO) });

/// The engine takes it like any other backend.
#[tokio::main]
pub(crate) async fn main() -> anyhow::Result<()> {
    use dispatch_queries::{Queries, SqlStore};

    let store = SqlStore::connect("sqlite::memory:").await?;
    let queries = Queries::start(MapCache::default(), store).await;
    let node = NodeId::new(7);
    println!("pending: {}", queries.node_queries(node).await?.len());
    println!("marked: {}", queries.cache().has_no_pending_queries(node).await?);
    Ok(())
}
