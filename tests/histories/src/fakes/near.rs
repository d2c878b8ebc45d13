//! The real near cache, on a connection to the fake server that pushes changes as Redis does.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};

use dispatch_cache_redis::near::{Feed, Markers, NearCache, Reading, Server, Validity};
use dispatch_queries::{CacheError, DispatchCache, Lease, NodeId, async_trait};

use super::{
    cache::{Entries, FakeCache},
    network::{Lost, chance, pause},
};

/// What can happen to a push. Times are in milliseconds, and chances in per cent.
#[derive(Clone, Copy, Debug)]
pub struct PushWeather {
    /// A reply that is behind a push brings it sooner.
    pub longest_delay: u64,
    /// The connection dies with the push on it, and the client takes a while to notice.
    pub break_chance: u8,
    /// The push is lost and later replies arrive, which no sound server or proxy allows.
    pub loss_chance: u8,
}

/// One connection. What the server sends on it arrives in order, or not at all.
pub(super) struct Wire {
    feed: Feed,
    weather: PushWeather,
    state: Mutex<WireState>,
}

#[derive(Default)]
struct WireState {
    under_way: VecDeque<NodeId>,
    arrived: usize,
    is_broken: bool,
}

impl Wire {
    pub(super) fn push(self: Arc<Self>, node: NodeId) {
        if chance(self.weather.loss_chance) {
            return;
        }
        {
            let mut state = self.state.lock().unwrap();
            state.is_broken |= chance(self.weather.break_chance);
            state.under_way.push_back(node);
        }
        let (sent, delay) = (self.sent(), fastrand::u64(..=self.weather.longest_delay));
        tokio::spawn(async move {
            pause(delay).await;
            _ = self.deliver(sent);
        });
    }

    fn sent(&self) -> usize {
        let state = self.state.lock().unwrap();
        state.arrived + state.under_way.len()
    }

    /// Has this many pushes arrive, counting from the first.
    fn deliver(&self, pushes: usize) -> Result<(), Lost> {
        let mut state = self.state.lock().unwrap();
        if state.is_broken {
            return Err(Lost);
        }
        while state.arrived < pushes {
            state.arrived += 1;
            self.feed.changed(state.under_way.pop_front().unwrap());
        }
        Ok(())
    }
}

struct Client {
    plain: FakeCache,
    markers: Arc<Markers>,
    weather: PushWeather,
    wire: Mutex<Option<Arc<Wire>>>,
}

impl Client {
    fn wire(&self) -> Arc<Wire> {
        let mut wire = self.wire.lock().unwrap();
        wire.take_if(|wire| wire.deliver(0).is_err());
        Arc::clone(wire.get_or_insert_with(|| {
            let (feed, state) = (Feed::new(&self.markers), Mutex::default());
            let wire = Arc::new(Wire { feed, weather: self.weather, state });
            self.plain.server.push_to(&wire);
            wire
        }))
    }

    /// Returns the reply, once the pushes ahead of it have arrived.
    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Entries) -> T + Send + 'static,
    ) -> Result<(T, Arc<Validity>), Lost> {
        let wire = self.wire();
        let command = self.plain.server.command(move |all| (question(all), wire.sent(), wire));
        let (reply, pushes_ahead, wire) = self.plain.network.read(command).await?;
        wire.deliver(pushes_ahead)?;
        Ok((reply, wire.feed.validity()))
    }
}

impl Server for Client {
    async fn read(&self, node: NodeId) -> Result<Reading, CacheError> {
        Ok(match self.ask(move |entries| entries.marker_time_left(node)).await? {
            (Some(time_left), validity) => Reading::Tracked { time_left, validity },
            (None, _) => Reading::Miss,
        })
    }

    async fn ping(&self, _: NodeId) -> Option<Arc<Validity>> {
        Some(self.ask(|_| ()).await.ok()?.1)
    }

    async fn lease(&self, node: NodeId, ttl: Duration) -> Result<(Lease, bool), CacheError> {
        self.plain.take_lease(node, ttl).await
    }

    async fn delete(&self, nodes: &[NodeId]) -> Result<(), CacheError> {
        self.plain.invalidate_many(nodes).await
    }
}

pub struct FakeNearCache {
    client: Arc<Client>,
    near: NearCache<Client>,
}

impl FakeCache {
    pub fn with_near_cache(self, weather: PushWeather) -> FakeNearCache {
        let (markers, wire) = (Arc::<Markers>::default(), Mutex::default());
        let client = Arc::new(Client { plain: self, markers: Arc::clone(&markers), weather, wire });
        FakeNearCache { near: NearCache::new(Arc::clone(&client), markers), client }
    }
}

#[async_trait]
impl DispatchCache for FakeNearCache {
    async fn has_no_pending_queries(&self, node: NodeId) -> Result<bool, CacheError> {
        self.near.has_marker(node).await
    }

    async fn lease(&self, node: NodeId, ttl: Duration) -> Result<Lease, CacheError> {
        self.near.lease(node, ttl).await
    }

    async fn set_no_pending_queries(
        &self,
        node: NodeId,
        lease: Lease,
        ttl: Duration,
    ) -> Result<bool, CacheError> {
        self.client.plain.set_no_pending_queries(node, lease, ttl).await
    }

    async fn invalidate_many(&self, nodes: &[NodeId]) -> Result<(), CacheError> {
        self.near.invalidate(nodes).await
    }
}
