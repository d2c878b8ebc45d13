use std::time::Duration;

use crate::{CacheError, DispatchCache, Lease, NodeId, async_trait};

// Not `automock`, under which a test would have to expect the two methods that only describe a
// backend.
mockall::mock! {
    /// A [mockall](https://docs.rs/mockall) mock of [`DispatchCache`].
    pub DispatchCache {}

    #[async_trait]
    impl DispatchCache for DispatchCache {
        async fn has_no_pending_queries(&self, node: NodeId) -> Result<bool, CacheError>;
        async fn lease(&self, node: NodeId, ttl: Duration) -> Result<Lease, CacheError>;
        async fn set_no_pending_queries(
            &self,
            node: NodeId,
            lease: Lease,
            ttl: Duration,
        ) -> Result<bool, CacheError>;
        async fn invalidate(&self, node: NodeId) -> Result<(), CacheError>;
        async fn invalidate_many(&self, nodes: &[NodeId]) -> Result<(), CacheError>;
    }
}
