//! Wrappers that are caches or wake channels because what they hold is one.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use crate::{CacheError, DispatchCache, Lease, NodeId, Wake, WakeChannel};

macro_rules! forward_through {
    ($pointer:ident) => {
        #[async_trait]
        impl<C: DispatchCache + ?Sized> DispatchCache for $pointer<C> {
            async fn has_no_pending_queries(&self, node: NodeId) -> Result<bool, CacheError> {
                (**self).has_no_pending_queries(node).await
            }

            async fn lease(&self, node: NodeId, ttl: Duration) -> Result<Lease, CacheError> {
                (**self).lease(node, ttl).await
            }

            async fn set_no_pending_queries(
                &self,
                node: NodeId,
                lease: Lease,
                ttl: Duration,
            ) -> Result<bool, CacheError> {
                (**self).set_no_pending_queries(node, lease, ttl).await
            }

            async fn invalidate(&self, node: NodeId) -> Result<(), CacheError> {
                (**self).invalidate(node).await
            }

            async fn invalidate_many(&self, nodes: &[NodeId]) -> Result<(), CacheError> {
                (**self).invalidate_many(nodes).await
            }

            fn wake_channel(&self) -> Option<&dyn WakeChannel> {
                (**self).wake_channel()
            }

            fn connection_error(&self) -> Option<CacheError> {
                (**self).connection_error()
            }
        }

        #[async_trait]
        impl<W: WakeChannel + ?Sized> WakeChannel for $pointer<W> {
            fn send(&self, nodes: &[NodeId]) {
                (**self).send(nodes);
            }

            async fn listen(&self, hear: &(dyn Fn(Wake) + Send + Sync)) {
                (**self).listen(hear).await;
            }
        }
    };
}

forward_through!(Arc);
forward_through!(Box);

/// `Some(cache)` behaves as `cache`. `None` always misses and never fails.
#[async_trait]
impl<C: DispatchCache> DispatchCache for Option<C> {
    async fn has_no_pending_queries(&self, node: NodeId) -> Result<bool, CacheError> {
        let Some(cache) = self else { return Ok(false) };
        cache.has_no_pending_queries(node).await
    }

    async fn lease(&self, node: NodeId, ttl: Duration) -> Result<Lease, CacheError> {
        let Some(cache) = self else { return Ok(Lease::unique()) };
        cache.lease(node, ttl).await
    }

    async fn set_no_pending_queries(
        &self,
        node: NodeId,
        lease: Lease,
        ttl: Duration,
    ) -> Result<bool, CacheError> {
        let Some(cache) = self else { return Ok(false) };
        cache.set_no_pending_queries(node, lease, ttl).await
    }

    async fn invalidate(&self, node: NodeId) -> Result<(), CacheError> {
        let Some(cache) = self else { return Ok(()) };
        cache.invalidate(node).await
    }

    async fn invalidate_many(&self, nodes: &[NodeId]) -> Result<(), CacheError> {
        let Some(cache) = self else { return Ok(()) };
        cache.invalidate_many(nodes).await
    }

    fn wake_channel(&self) -> Option<&dyn WakeChannel> {
        self.as_ref()?.wake_channel()
    }

    fn connection_error(&self) -> Option<CacheError> {
        self.as_ref()?.connection_error()
    }
}
