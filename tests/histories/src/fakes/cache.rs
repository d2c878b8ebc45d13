use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use dispatch_queries::{CacheError, CacheErrorKind, DispatchCache, Lease, NodeId, async_trait};
use tokio::time::Instant;

use super::{
    near::Wire,
    network::{Lost, Network, chance},
};

/// Every entry of a cache: a snapshot, when cloned.
#[derive(Clone, Default)]
pub struct Entries(BTreeMap<NodeId, (Entry, Instant)>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry {
    Leased(Lease),
    Marked,
}

impl Entries {
    fn holds(&self, node: NodeId, wanted: Entry) -> bool {
        self.0.get(&node).is_some_and(|(entry, end)| *entry == wanted && Instant::now() < *end)
    }

    pub(super) fn marker_time_left(&self, node: NodeId) -> Option<Duration> {
        self.holds(node, Entry::Marked).then(|| self.0[&node].1 - Instant::now())
    }

    fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = NodeId> + 'a {
        let added = other.0.keys().filter(|node| !self.0.contains_key(node));
        let changed = self.0.keys().filter(|node| self.0.get(node) != other.0.get(node));
        changed.chain(added).copied()
    }

    fn put(&mut self, node: NodeId, entry: Entry, ttl: Duration) {
        self.0.insert(node, (entry, Instant::now() + ttl));
    }
}

#[derive(Clone, Default)]
pub struct CacheServer {
    entries: Arc<Mutex<Entries>>,
    near_caches: Arc<Mutex<Vec<Weak<Wire>>>>,
    /// How often, in per cent, it says that a node has a marker without looking.
    lie_chance: u8,
}

impl CacheServer {
    pub fn lying(lie_chance: u8) -> Self {
        Self { lie_chance, ..Self::default() }
    }

    pub fn client(&self, network: &Network) -> FakeCache {
        FakeCache { server: self.clone(), network: network.clone() }
    }

    pub(super) fn push_to(&self, wire: &Arc<Wire>) {
        self.near_caches.lock().unwrap().push(Arc::downgrade(wire));
    }

    pub fn snapshot(&self) -> Entries {
        self.entries.lock().unwrap().clone()
    }

    pub fn roll_back(&self, snapshot: Entries) {
        self.run(|entries| *entries = snapshot);
    }

    pub fn mark(&self, node: NodeId) {
        self.run(|entries| entries.put(node, Entry::Marked, Duration::from_secs(3_600)));
    }

    pub fn evict(&self, node: NodeId) {
        self.run(|entries| entries.0.remove(&node));
    }

    pub(super) fn command<T, F: FnOnce(&mut Entries) -> T>(
        &self,
        run: F,
    ) -> impl FnOnce() -> T + use<T, F> {
        let server = self.clone();
        move || server.run(run)
    }

    fn run<T>(&self, command: impl FnOnce(&mut Entries) -> T) -> T {
        let (mut entries, wires) = (self.entries.lock().unwrap(), self.near_caches.lock().unwrap());
        if wires.is_empty() {
            return command(&mut entries);
        }
        let (before, reply) = (entries.clone(), command(&mut entries));
        for node in before.differences(&entries) {
            wires.iter().filter_map(Weak::upgrade).for_each(|wire| wire.push(node));
        }
        reply
    }
}

pub struct FakeCache {
    pub(super) server: CacheServer,
    pub(super) network: Network,
}

impl FakeCache {
    /// Also says whether the lease replaced a marker.
    pub(super) async fn take_lease(
        &self,
        node: NodeId,
        ttl: Duration,
    ) -> Result<(Lease, bool), CacheError> {
        let token = || Lease::from(fastrand::u128(..));
        let put = |lease| {
            self.server.command(move |entries| {
                let was_marked = entries.holds(node, Entry::Marked);
                entries.put(node, Entry::Leased(lease), ttl);
                was_marked
            })
        };
        let first_attempt = put(token());
        self.network.maybe_straggle(|| _ = first_attempt());
        let lease = token();
        Ok((lease, self.network.write(put(lease)).await?))
    }
}

impl From<Lost> for CacheError {
    fn from(Lost: Lost) -> Self {
        Self::new(CacheErrorKind::Unavailable, "lost in the network")
    }
}

#[async_trait]
impl DispatchCache for FakeCache {
    async fn has_no_pending_queries(&self, node: NodeId) -> Result<bool, CacheError> {
        let lies = chance(self.server.lie_chance);
        let get = self.server.command(move |entries| lies || entries.holds(node, Entry::Marked));
        Ok(self.network.read(get).await?)
    }

    async fn lease(&self, node: NodeId, ttl: Duration) -> Result<Lease, CacheError> {
        Ok(self.take_lease(node, ttl).await?.0)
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
