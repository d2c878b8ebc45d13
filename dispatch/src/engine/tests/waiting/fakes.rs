//! A store, a cache and a wake channel that a test can slow down, break and count.

use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use dispatch_cache_moka::MokaCache;
use tokio::{sync::broadcast, time::sleep};

use crate::{
    CacheError, CacheErrorKind, DispatchCache, Error, Lease, NodeId, PendingWork, Revision, Wake,
    WakeChannel, WorkSource, async_trait,
    source::{CatchUp, Reading, Scan, ScanPage},
};

pub(super) const HOUR: Duration = Duration::from_secs(3600);
/// How long each of the store's reads takes.
pub(super) const READ: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Store {
    pub(super) work: Mutex<BTreeMap<NodeId, Revision>>,
    pub(super) down: AtomicBool,
    pub(super) frozen: AtomicBool,
    pub(super) node_reads: AtomicUsize,
    pub(super) scan_reads: AtomicUsize,
    reading: AtomicUsize,
    pub(super) most_reading: AtomicUsize,
}

impl Store {
    pub(super) fn commit(&self, nodes: &[NodeId]) {
        let revision = Revision::new(self.newest().get() + 1);
        self.work.lock().unwrap().extend(nodes.iter().map(|&node| (node, revision)));
    }

    fn newest(&self) -> Revision {
        self.work.lock().unwrap().values().copied().max().unwrap_or(Revision::ZERO)
    }

    /// The answer is from the start of the read, as a snapshot's is.
    async fn read<T>(&self, count: &AtomicUsize, answer: T) -> Result<T, Error> {
        count.fetch_add(1, SeqCst);
        self.most_reading.fetch_max(self.reading.fetch_add(1, SeqCst) + 1, SeqCst);
        sleep(if self.frozen.load(SeqCst) { HOUR } else { READ }).await;
        self.reading.fetch_sub(1, SeqCst);
        if self.down.load(SeqCst) { Err(Error::database("down")) } else { Ok(answer) }
    }
}

#[async_trait]
impl PendingWork for Store {
    type Item = Revision;

    async fn pending(&self, node: NodeId) -> Result<Vec<Revision>, Error> {
        let work = self.work.lock().unwrap().get(&node).copied();
        self.read(&self.node_reads, work.into_iter().collect()).await
    }

    async fn newest_revision(&self) -> Result<Revision, Error> {
        self.read(&self.scan_reads, self.newest()).await
    }

    async fn pending_nodes(
        &self,
        since: Revision,
        after: Option<NodeId>,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        let work = self.work.lock().unwrap().clone();
        let nodes = work.into_iter().filter(|&(node, at)| at > since && Some(node) > after);
        self.read(&self.scan_reads, nodes.map(|(node, _)| node).take(limit).collect()).await
    }
}

/// The store, with either kind of catch-up.
pub(super) struct Source {
    pub(super) store: Arc<Store>,
    pub(super) catch_up: CatchUp,
}

impl Deref for Source {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl WorkSource for Source {
    type Node = NodeId;
    type Work = Revision;
    type ScanCursor = NodeId;

    fn catch_up(&self) -> CatchUp {
        self.catch_up
    }

    fn cache_key(&self, node: &NodeId) -> Option<NodeId> {
        Some(*node)
    }

    fn read_work(&self, node: NodeId) -> Reading<'_, Vec<Revision>> {
        self.store.read_work(node)
    }

    fn read_revision(&self) -> Reading<'_, Revision> {
        self.store.read_revision()
    }

    fn read_scan_page(
        &self,
        scan: Scan,
        after: Option<NodeId>,
        limit: usize,
    ) -> Reading<'_, ScanPage<NodeId>> {
        self.store.read_scan_page(scan, after, limit)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Deletes {
    #[default]
    Work,
    Fail,
    Take(Duration),
}

/// Goes on serving its markers, whatever becomes of its deletes.
#[derive(Default)]
pub(super) struct Cache {
    pub(super) markers: MokaCache,
    pub(super) deletes: Mutex<Deletes>,
}

#[async_trait]
impl DispatchCache for Cache {
    async fn has_no_pending_queries(&self, node: NodeId) -> Result<bool, CacheError> {
        self.markers.has_no_pending_queries(node).await
    }

    async fn lease(&self, node: NodeId, ttl: Duration) -> Result<Lease, CacheError> {
        self.markers.lease(node, ttl).await
    }

    async fn set_no_pending_queries(
        &self,
        node: NodeId,
        lease: Lease,
        ttl: Duration,
    ) -> Result<bool, CacheError> {
        self.markers.set_no_pending_queries(node, lease, ttl).await
    }

    async fn invalidate_many(&self, nodes: &[NodeId]) -> Result<(), CacheError> {
        let deletes = *self.deletes.lock().unwrap();
        match deletes {
            Deletes::Work => {}
            Deletes::Fail => return Err(CacheError::new(CacheErrorKind::Refused, "read-only")),
            Deletes::Take(time) => sleep(time).await,
        }
        self.markers.invalidate_many(nodes).await
    }
}

pub(super) struct Channel(pub(super) broadcast::Sender<Wake>);

#[async_trait]
impl WakeChannel for Channel {
    fn send(&self, nodes: &[NodeId]) {
        _ = self.0.send(if nodes.len() > 1 { Wake::Any } else { Wake::Nodes(nodes.to_vec()) });
    }

    async fn listen(&self, hear: &(dyn Fn(Wake) + Send + Sync)) {
        let mut wakes = self.0.subscribe();
        while let Ok(wake) = wakes.recv().await {
            hear(wake);
        }
    }
}
