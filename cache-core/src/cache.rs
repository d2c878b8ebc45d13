use std::time::Duration;

use async_trait::async_trait;

use crate::{CacheError, Lease, NodeId, WakeChannel};

/// Remembers which nodes have no pending queries.
///
/// # Contract
///
/// A node's entry is **absent**, **leased** or **marked**, and only a marked one reads as `true`.
///
/// | Call | Absent | Leased | Marked |
/// |---|---|---|---|
/// | [`has_no_pending_queries`] | `false` | `false` | `true` |
/// | [`lease`] | leased | leased, with a new token | leased |
/// | [`set_no_pending_queries`] | refused | marked if the token matches | refused |
/// | [`invalidate_many`] | absent | absent | absent |
///
/// - A miss is `Ok(false)`, never an error. An outage is an error, never an answer.
/// - An entry that is past its TTL is absent. The engine chooses every TTL.
/// - A backend may forget any entry early, so it is free to evict.
/// - Each change to an entry is atomic with respect to every other, invalidation included.
/// - Any call may be dropped before it completes. It then has its whole effect on an entry, or none.
///
/// `Arc<C>`, `Box<C>` and `Option<C>` are caches too. `None` always misses and never fails.
///
/// # Why there are leases
///
/// It is tempting to read the database and, if nothing is pending, store a marker. But a query
/// can be created, and its node invalidated, between those two steps, and the marker would then
/// hide it for hours. So the engine takes a lease *before* it reads. The invalidation deletes
/// the lease, and the marker is refused:
///
/// ```
/// # use std::time::Duration;
/// # use dispatch_cache_core::{CacheError, DispatchCache, NodeId};
/// async fn race(cache: impl DispatchCache, node: NodeId) -> Result<(), CacheError> {
///     let lease = cache.lease(node, Duration::from_secs(10)).await?;
///     // The check-in reads the database and finds nothing. Then a create commits, and:
///     cache.invalidate(node).await?;
///
///     let stored = cache.set_no_pending_queries(node, lease, Duration::from_secs(3600)).await?;
///     assert!(!stored);
///     Ok(())
/// }
/// # tokio::runtime::Runtime::new().unwrap()
/// #     .block_on(race(None::<Box<dyn DispatchCache>>, NodeId::new(7))).unwrap();
/// ```
///
/// [`has_no_pending_queries`]: Self::has_no_pending_queries
/// [`lease`]: Self::lease
/// [`set_no_pending_queries`]: Self::set_no_pending_queries
/// [`invalidate_many`]: Self::invalidate_many
#[async_trait]
pub trait DispatchCache: Send + Sync + 'static {
    /// Whether the node has a live marker.
    ///
    /// The answer reflects every invalidation that returned before this call began. That rules
    /// out reading a replica, and sharing the reply to a read that was already under way.
    async fn has_no_pending_queries(&self, node: NodeId) -> Result<bool, CacheError>;

    /// Replaces the node's entry with a token that no other call has used, for at most `ttl`.
    ///
    /// Send a token to a server once, and make a new one for a retry. A copy that arrived late
    /// could otherwise restore a lease that an invalidation had deleted.
    async fn lease(&self, node: NodeId, ttl: Duration) -> Result<Lease, CacheError>;

    /// Turns the node's entry into a marker for at most `ttl`, if it still holds `lease`.
    ///
    /// The comparison and the change are one atomic step. Returns whether the marker was stored.
    async fn set_no_pending_queries(
        &self,
        node: NodeId,
        lease: Lease,
        ttl: Duration,
    ) -> Result<bool, CacheError>;

    /// Deletes one node's entry. The engine never calls this, so a mock need not expect it.
    async fn invalidate(&self, node: NodeId) -> Result<(), CacheError> {
        self.invalidate_many(&[node]).await
    }

    /// Deletes the entry, lease or marker, of each node. `Ok` means that every one is gone.
    ///
    /// The slice can be empty, long, or hold duplicates. After an error, any entry may remain.
    async fn invalidate_many(&self, nodes: &[NodeId]) -> Result<(), CacheError>;

    /// The way to wake the other engines that share this cache, if the backend has one.
    ///
    /// A cache that wraps another should pass this on.
    fn wake_channel(&self) -> Option<&dyn WakeChannel> {
        None
    }

    /// Why the cache is out of reach, if the backend knows that without making a call.
    ///
    /// It lets health show an outage that no check-in has met. It must not block, and a cache that
    /// wraps another should pass it on.
    fn connection_error(&self) -> Option<CacheError> {
        None
    }
}
