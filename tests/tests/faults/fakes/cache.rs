use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use dispatch_queries::{CacheError, CacheErrorKind, DispatchCache, Lease, NodeId, async_trait};
use tokio::time::Instant;

use super::network::{Lost, Network};

/// Every entry of a cache: a snapshot, when cloned.
#[derive(Clone, Default)]
pub(crate) struct Entries(BTreeMap<NodeId, (Entry, Instant)>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry {
    Leased(Lease),
    Marked,
}

impl Entries {
    fn holds(&self, node: NodeId, wanted: Entry) -> bool {
        self.0.get(&node).is_some_and(|(entry, end)| *entry == wanted && Instant::now() < *end)
    }

    fn put(&mut self, node: NodeId, entry: Entry, ttl: Duration) {
        self.0.insert(node, (entry, Instant::now() + ttl));
    }
}

#[derive(Clone, Default)]
pub(crate) struct CacheServer(Arc<Mutex<Entries>>);

impl CacheServer {
    pub(crate) fn client(&self, network: &Network) -> FakeCache {
        FakeCache { server: self.clone(), network: network.clone() }
    }

    pub(crate) fn snapshot(&self) -> Entries {
        self.0.lock().unwrap().clone()
    }

    pub(crate) fn roll_back(&self, snapshot: Entries) {
        *self.0.lock().unwrap() = snapshot;
    }

    pub(crate) fn evict(&self, node: NodeId) {
        self.0.lock().unwrap().0.remove(&node);
    }

    fn command<T, F: FnOnce(&mut Entries) -> T>(&self, run: F) -> impl FnOnce() -> T + use<T, F> {
        let entries = Arc::clone(&self.0);
        move || run(&mut entries.lock().unwrap())
    }
}

pub(crate) struct FakeCache {
    server: CacheServer,
    network: Network,
}

impl From<Lost> for CacheError {
    fn from(Lost: Lost) -> Self {
        Self::new(CacheErrorKind::Unavailable, "lost in the network")
    }
}

#[async_trait]
impl DispatchCache for FakeCache {
    async fn has_no_pending_queries(&self, node: NodeId) -> Result<bool, CacheError> {
        let get = self.server.command(move |entries| entries.holds(node, Entry::Marked));
        Ok(self.network.read(get).await?)
    }

    async fn lease(&self, node: NodeId, ttl: Duration) -> Result<Lease, CacheError> {
        let token = || Lease::from(fastrand::u128(..));
        let put = |lease| self.server.command(move |all| all.put(node, Entry::Leased(lease), ttl));
        self.network.maybe_straggle(put(token()));
        let lease = token();
        self.network.write(put(lease)).await?;
        Ok(lease)
    }

    async fn set_no_pending_queries(
        &self,
        node: NodeId,
        lease: Lease,
        ttl: Duration,
    ) -> Result<bool, CacheError> {
        let fill = self.server.command(move |entries| {
            let held = entries.holds(node, Entry::Leased(lease));
            if held {
                entries.put(node, Entry::Marked, ttl);
            }
            held
        });
        Ok(self.network.write(fill).await?)
    }

    async fn invalidate_many(&self, nodes: &[NodeId]) -> Result<(), CacheError> {
        let nodes = nodes.to_vec();
        let delete =
            self.server.command(move |entries| entries.0.retain(|n, _| !nodes.contains(n)));
        Ok(self.network.write(delete).await?)
    }
}
