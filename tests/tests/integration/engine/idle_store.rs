//! A store for paused time, under which a real database's answers would all seem to time out.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use dispatch_queries::{Error, NodeId, PendingWork, Revision, async_trait};

/// Has had work, has none now, and counts its reads.
#[derive(Default)]
pub(super) struct IdleStore {
    pub(super) latency: Duration,
    pub(super) down: AtomicBool,
    pub(super) panics: AtomicBool,
    pub(super) reads: AtomicU64,
    /// Those of the reads that were for a catch-up or a sweep.
    pub(super) repair_reads: AtomicU64,
}

impl IdleStore {
    async fn read<T>(&self, answer: T) -> Result<T, Error> {
        self.reads.fetch_add(1, SeqCst);
        assert!(!self.panics.load(SeqCst), "a bug in the store");
        if !self.latency.is_zero() {
            tokio::time::sleep(self.latency).await;
        }
        if self.down.load(SeqCst) { Err(Error::database("connection refused")) } else { Ok(answer) }
    }
}

#[async_trait]
impl PendingWork for IdleStore {
    type Item = ();

    async fn pending(&self, _: NodeId) -> Result<Vec<()>, Error> {
        self.read(Vec::new()).await
    }

    async fn newest_revision(&self) -> Result<Revision, Error> {
        self.repair_reads.fetch_add(1, SeqCst);
        self.read(Revision::new(1)).await
    }

    async fn pending_nodes(
        &self,
        _: Revision,
        _: Option<NodeId>,
        _: usize,
    ) -> Result<Vec<NodeId>, Error> {
        self.repair_reads.fetch_add(1, SeqCst);
        self.read(Vec::new()).await
    }
}
