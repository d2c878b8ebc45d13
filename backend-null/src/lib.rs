//! [`NullCache`], the [`DispatchCache`] that remembers nothing.

use std::time::Duration;

use dispatch_cache_core::{CacheError, Lease, async_trait};
pub use dispatch_cache_core::{DispatchCache, NodeId};

/// Always misses and never fails, so every check-in reads the database.
///
/// It has nothing to repair: give it to `Queries::without_repair`.
///
/// ```
/// use dispatch_cache_null::{DispatchCache, NodeId, NullCache};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// assert!(!NullCache.has_no_pending_queries(NodeId::new(7)).await?);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct NullCache;

#[async_trait]
impl DispatchCache for NullCache {
    async fn has_no_pending_queries(&self, _: NodeId) -> Result<bool, CacheError> {
        Ok(false)
    }

    async fn lease(&self, _: NodeId, _: Duration) -> Result<Lease, CacheError> {
        Ok(Lease::unique())
    }

    async fn set_no_pending_queries(
        &self,
        _: NodeId,
        _: Lease,
        _: Duration,
    ) -> Result<bool, CacheError> {
        Ok(false)
    }

    async fn invalidate_many(&self, _: &[NodeId]) -> Result<(), CacheError> {
        Ok(())
    }
}
