use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use dispatch_cache_core::{
    CacheError, DispatchCache, Lease, NodeId, Wake, WakeChannel, async_trait,
    merge::{Limits, Merger, RoundTrip},
};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    error::unavailable,
    request::{Delete, Fill, Read, Request, TakeLease, Write, is_yes},
    supervisor::Supervisor,
    wake::Wakes,
};

// Redis runs one command at a time, so these sizes keep each to about a millisecond.
const READS: Limits = Limits { lanes: 8, merged: 500, queued: MAX_QUEUED };
const WRITES: Limits = Limits { lanes: 2, merged: 250, queued: MAX_QUEUED };
const KEYS_PER_DELETE: usize = 1_000;
const DELETES_IN_FLIGHT: usize = 4;
const MAX_QUEUED: usize = 250_000;

/// Keeps markers in Redis or Valkey, where every instance of a service sees them.
///
/// A node's key is `<prefix>:<node id>`. A marker is the value `1`, and anything else is a miss.
///
/// During an outage every call fails at once, while a background task reconnects. Concurrent calls
/// share commands, and a lone call waits for nothing. Clones share the connection, which closes
/// when the last is dropped.
///
/// If nodes wait for work, also give a clone to `QueriesBuilder::wake_through`, on every instance.
/// A create on one then wakes the waiters of the others at once, through pub/sub.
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
    supervisor: Arc<Supervisor>,
    reads: Merger<Merged<Read>>,
    leases: Merger<Merged<TakeLease>>,
    fills: Merger<Merged<Fill>>,
    wakes: Arc<Wakes>,
}

impl RedisCache {
    pub(crate) fn new(supervisor: Supervisor, wakes: Wakes) -> Self {
        let supervisor = Arc::new(supervisor);
        Self {
            reads: Merged::merger(&supervisor, READS),
            leases: Merged::merger(&supervisor, WRITES),
            fills: Merged::merger(&supervisor, WRITES),
            supervisor,
            wakes: Arc::new(wakes),
        }
    }

    async fn delete(&self, nodes: &[NodeId]) -> Result<(), CacheError> {
        let deletes: Vec<_> = nodes.iter().copied().map(Delete).collect();
        self.supervisor.send(&deletes).await.map(drop)
    }
}

#[async_trait]
impl DispatchCache for RedisCache {
    async fn has_no_pending_queries(&self, node: NodeId) -> Result<bool, CacheError> {
        self.reads.call(Read(node)).await
    }

    async fn lease(&self, node: NodeId, ttl: Duration) -> Result<Lease, CacheError> {
        let lease = Lease::unique();
        match Write::new(node, lease, ttl) {
            Some(write) => _ = self.leases.call(TakeLease(write)).await?,
            None => self.delete(&[node]).await?,
        }
        Ok(lease)
    }

    async fn set_no_pending_queries(
        &self,
        node: NodeId,
        lease: Lease,
        ttl: Duration,
    ) -> Result<bool, CacheError> {
        let Some(write) = Write::new(node, lease, ttl) else { return Ok(false) };
        self.fills.call(Fill(write)).await
    }

    async fn invalidate_many(&self, nodes: &[NodeId]) -> Result<(), CacheError> {
        stream::iter(nodes.chunks(KEYS_PER_DELETE))
            .map(Ok)
            .try_for_each_concurrent(DELETES_IN_FLIGHT, |chunk| self.delete(chunk))
            .await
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
        f.debug_tuple("RedisCache").field(&self.supervisor).finish()
    }
}

/// Sends the waiting requests of one kind together.
struct Merged<R> {
    supervisor: Arc<Supervisor>,
    request: PhantomData<R>,
}

impl<R: Request> Merged<R> {
    fn merger(supervisor: &Arc<Supervisor>, limits: Limits) -> Merger<Self> {
        Merger::new(Self { supervisor: Arc::clone(supervisor), request: PhantomData }, limits)
    }
}

impl<R: Request> RoundTrip for Merged<R> {
    type Request = R;
    type Reply = bool;
    type Error = CacheError;

    const INLINE: bool = true;

    async fn run(&self, requests: Vec<R>) -> Result<Vec<bool>, CacheError> {
        Ok(self.supervisor.send(&requests).await?.iter().map(is_yes).collect())
    }

    fn overloaded(&self) -> CacheError {
        unavailable(format!("{MAX_QUEUED} calls are already waiting for Redis"))
    }
}
