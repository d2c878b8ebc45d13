//! [`MokaCache`], the [`DispatchCache`] that lives in this process.

mod entry;
mod evictions;
#[cfg(test)]
mod tests;

use std::{fmt, sync::Arc, time::Duration};

use dispatch_cache_core::{CacheError, Lease, async_trait};
pub use dispatch_cache_core::{DispatchCache, NodeId};
use entry::{Clock, Entry};
use evictions::Evictions;
use foldhash::quality::RandomState;
use moka::{notification::RemovalCause, policy::EvictionPolicy, sync::Cache};

const DEFAULT_CAPACITY: u64 = 2_000_000;
/// Entries keep their own deadlines. This only frees the memory of nodes that have left.
const IDLE_LIMIT: Duration = Duration::from_secs(48 * 3600);
/// A million invalidations take too long to keep a runtime's thread.
const NODES_PER_YIELD: usize = 1000;

/// A cache in this process's memory, for a single instance. It never fails.
///
/// Clones share their entries. Another process cannot invalidate them, so the work that it
/// creates is seen within the engine's `max_staleness` rather than at once.
///
/// An entry goes early if the cache is full, or if nobody has read it for two days. TTLs follow
/// tokio's clock, so a test can pause and advance them.
///
/// ```
/// use std::time::Duration;
///
/// use dispatch_cache_moka::{DispatchCache, MokaCache, NodeId};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cache = MokaCache::new();
/// let node = NodeId::new(7);
///
/// let lease = cache.lease(node, Duration::from_secs(600)).await?;
/// cache.set_no_pending_queries(node, lease, Duration::from_secs(3600)).await?;
/// assert!(cache.has_no_pending_queries(node).await?);
///
/// cache.invalidate(node).await?;
/// assert!(!cache.has_no_pending_queries(node).await?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct MokaCache {
    entries: Cache<NodeId, Arc<Entry>, RandomState>,
    clock: Clock,
}

impl MokaCache {
    /// A cache for up to two million nodes. Memory is taken as nodes check in.
    pub fn new() -> Self {
        Self::with_capacity(DEFAULT_CAPACITY)
    }

    /// A cache for up to this many nodes. With zero, it holds nothing.
    ///
    /// Make room for the whole fleet. Nodes poll in turn, so a full cache evicts the very entry
    /// that is needed next. The first such eviction logs a warning, and each one is counted in
    /// the metric `dispatch_moka_evictions_total`.
    pub fn with_capacity(nodes: u64) -> Self {
        let clock = Clock::start();
        let evictions = Evictions::new(nodes);
        let entries = Cache::builder()
            .max_capacity(nodes)
            // The default policy would turn a new lease away when the cache is full.
            .eviction_policy(EvictionPolicy::lru())
            .time_to_idle(IDLE_LIMIT)
            .eviction_listener(move |_, entry: Arc<Entry>, cause| {
                if cause == RemovalCause::Size && entry.is_live(clock.now()) {
                    evictions.record();
                }
            })
            .build_with_hasher(RandomState::default());
        Self { entries, clock }
    }
}

impl Default for MokaCache {
    fn default() -> Self {
        Self::new()
    }
}

#[async_trait]
impl DispatchCache for MokaCache {
    #[inline]
    async fn has_no_pending_queries(&self, node: NodeId) -> Result<bool, CacheError> {
        Ok(self.entries.get(&node).is_some_and(|entry| entry.is_marked(self.clock.now())))
    }

    async fn lease(&self, node: NodeId, ttl: Duration) -> Result<Lease, CacheError> {
        let lease = Lease::unique();
        self.entries.insert(node, Arc::new(Entry::leased(lease, self.clock.now(), ttl)));
        Ok(lease)
    }

    async fn set_no_pending_queries(
        &self,
        node: NodeId,
        lease: Lease,
        ttl: Duration,
    ) -> Result<bool, CacheError> {
        // This never inserts, so it cannot bring back an entry that has just been ended.
        Ok(self.entries.get(&node).is_some_and(|entry| entry.mark(lease, self.clock.now(), ttl)))
    }

    async fn invalidate_many(&self, nodes: &[NodeId]) -> Result<(), CacheError> {
        for (index, chunk) in nodes.chunks(NODES_PER_YIELD).enumerate() {
            if index > 0 {
                tokio::task::yield_now().await;
            }
            for node in chunk {
                match self.entries.get(node) {
                    // Far cheaper than removing it, and the node's next lease replaces it anyway.
                    Some(entry) => entry.end(),
                    // One that has just reached the idle limit could be revived by a racing read.
                    None => self.entries.invalidate(node),
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for MokaCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let capacity = self.entries.policy().max_capacity().unwrap_or(u64::MAX);
        f.debug_struct("MokaCache").field("capacity", &capacity).finish_non_exhaustive()
    }
}
