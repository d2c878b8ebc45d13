use std::{
    fmt,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
    time::Duration,
};

use dispatch_cache_core::{
    CacheError, DispatchCache, Lease, NodeId, Wake, WakeChannel, async_trait,
};

use crate::{
    commands::Commands,
    near::{Markers, NearCache, Reading, Server},
    supervisor::Supervisor,
    wake::Wakes,
};

/// Keeps markers in Redis or Valkey, where every instance of a service sees them.
///
/// A node's key is `<prefix>:<node id>`. A marker is the value `1`, and anything else is a miss.
///
/// During an outage every call fails at once, while a background task reconnects. Concurrent calls
/// share commands, and a lone call waits for nothing. Clones share the connection, which closes
/// when the last is dropped.
///
/// Engines that share a Redis and a prefix wake each other's waiters at once, through pub/sub.
///
/// ```no_run
/// use dispatch_cache_redis::{DispatchCache, NodeId, RedisCache};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), dispatch_cache_redis::CacheError> {
/// let cache = RedisCache::connect("redis://127.0.0.1:6379").await?;
/// cache.invalidate(NodeId::new(7)).await?;
/// assert!(!cache.has_no_pending_queries(NodeId::new(7)).await?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct RedisCache {
    commands: Arc<Commands>,
    near: Option<NearCache<Commands>>,
    wakes: Arc<Wakes>,
}

// It was released with these. A caller's panic is never inside one of its locks.
impl UnwindSafe for RedisCache {}
impl RefUnwindSafe for RedisCache {}

impl RedisCache {
    pub(crate) fn new(supervisor: Supervisor, copy: Option<Arc<Markers>>, wakes: Wakes) -> Self {
        let commands = Arc::new(Commands::new(supervisor));
        let near = copy.map(|copy| NearCache::new(Arc::clone(&commands), copy));
        Self { commands, near, wakes: Arc::new(wakes) }
    }
}

#[async_trait]
impl DispatchCache for RedisCache {
    async fn has_no_pending_queries(&self, node: NodeId) -> Result<bool, CacheError> {
        match &self.near {
            Some(near) => near.has_marker(node).await,
            None => Ok(!matches!(self.commands.read(node).await?, Reading::Miss)),
        }
    }

    async fn lease(&self, node: NodeId, ttl: Duration) -> Result<Lease, CacheError> {
        match &self.near {
            Some(near) => near.lease(node, ttl).await,
            None => Ok(self.commands.lease(node, ttl).await?.0),
        }
    }

    async fn set_no_pending_queries(
        &self,
        node: NodeId,
        lease: Lease,
        ttl: Duration,
    ) -> Result<bool, CacheError> {
        self.commands.fill(node, lease, ttl).await
    }

    async fn invalidate_many(&self, nodes: &[NodeId]) -> Result<(), CacheError> {
        match &self.near {
            Some(near) => near.invalidate(nodes).await,
            None => self.commands.delete(nodes).await,
        }
    }

    fn wake_channel(&self) -> Option<&dyn WakeChannel> {
        Some(self)
    }

    fn connection_error(&self) -> Option<CacheError> {
        self.commands.supervisor.error()
    }
}

#[async_trait]
impl WakeChannel for RedisCache {
    fn send(&self, nodes: &[NodeId]) {
        self.wakes.send(nodes);
    }

    async fn listen(&self, hear: &(dyn Fn(Wake) + Send + Sync)) {
        self.wakes.listen(hear).await;
    }
}

impl fmt::Debug for RedisCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedisCache").field(&self.commands.supervisor).finish()
    }
}
