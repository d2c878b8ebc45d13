//! Each call as Redis gets it, with concurrent calls merged into one command.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use dispatch_cache_core::{CacheError, Lease, NodeId};
use dispatch_merge::{Limits, Merger, RoundTrip};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    error::unavailable,
    near::{Reading, Server, Validity},
    request::{Delete, Fill, Ping, Read, Request, TakeLease, Write},
    supervisor::Supervisor,
};

// Redis runs one command at a time, so these sizes keep each to about a millisecond.
const READS: Limits = Limits { lanes: 8, merged: 500, queued: MAX_QUEUED };
const WRITES: Limits = Limits { lanes: 2, merged: 250, queued: MAX_QUEUED };
const KEYS_PER_DELETE: usize = 1_000;
/// A default page of the engine's goes out whole. Pages then end one by one, and the near cache's
/// wait after each overlaps the deletes of the next. With fewer they end, and wait, together.
const DELETES_IN_FLIGHT: usize = 5;
const MAX_QUEUED: usize = 250_000;

pub(crate) struct Commands {
    pub(crate) supervisor: Arc<Supervisor>,
    reads: Merger<Merged<Read>>,
    leases: Merger<Merged<TakeLease>>,
    fills: Merger<Merged<Fill>>,
}

impl Commands {
    pub(crate) fn new(supervisor: Supervisor) -> Self {
        let supervisor = Arc::new(supervisor);
        Self {
            reads: Merged::merger(&supervisor, READS),
            leases: Merged::merger(&supervisor, WRITES),
            fills: Merged::merger(&supervisor, WRITES),
            supervisor,
        }
    }

    pub(crate) async fn fill(
        &self,
        node: NodeId,
        lease: Lease,
        ttl: Duration,
    ) -> Result<bool, CacheError> {
        let Some(write) = Write::new(node, lease, ttl) else { return Ok(false) };
        self.fills.call(Fill(write)).await
    }

    async fn delete_at_once(&self, nodes: &[NodeId]) -> Result<(), CacheError> {
        let deletes: Vec<_> = nodes.iter().copied().map(Delete).collect();
        self.supervisor.send(&deletes).await.map(drop)
    }
}

impl Server for Commands {
    fn read(&self, node: NodeId) -> impl Future<Output = Result<Reading, CacheError>> {
        self.reads.call(Read(node))
    }

    async fn ping(&self, node: NodeId) -> Option<Arc<Validity>> {
        self.supervisor.send(&[Ping(node)]).await.ok()?.pop()?
    }

    async fn lease(&self, node: NodeId, ttl: Duration) -> Result<(Lease, bool), CacheError> {
        let lease = Lease::unique();
        let replaced_marker = match Write::new(node, lease, ttl) {
            Some(write) => self.leases.call(TakeLease(write)).await?,
            // A delete does not say what it found.
            None => self.delete_at_once(&[node]).await.map(|()| true)?,
        };
        Ok((lease, replaced_marker))
    }

    async fn delete(&self, nodes: &[NodeId]) -> Result<(), CacheError> {
        stream::iter(nodes.chunks(KEYS_PER_DELETE))
            .map(Ok)
            .try_for_each_concurrent(DELETES_IN_FLIGHT, |chunk| self.delete_at_once(chunk))
            .await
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
    type Reply = R::Reply;
    type Error = CacheError;

    const INLINE: bool = true;

    async fn run(&self, requests: Vec<R>) -> Result<Vec<R::Reply>, CacheError> {
        self.supervisor.send(&requests).await
    }

    fn overloaded(&self) -> CacheError {
        unavailable(format!("{MAX_QUEUED} calls are already waiting for Redis"))
    }
}
