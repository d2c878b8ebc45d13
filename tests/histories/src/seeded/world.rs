//! Plays one plan: a storm of faults and queries, then calm until every promise is due.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use dispatch_queries::{DispatchCache, NodeId, Queries, WorkSource};
use tokio::{
    task::JoinSet,
    time::{Instant, timeout},
};

use super::plan::{
    Conduct, HEAL_WITHIN, LONGEST_STALL, MAX_STALENESS, Plan, Repair, STORM, TIMEOUT,
};
use crate::{
    checker::{Fault, History},
    engine::scanning,
    fakes::{CacheServer, DatabaseServer, Network, Weather, chance, pause},
    instance::{Builder, Instance, Query},
};

pub(super) struct World {
    pub(super) plan: Plan,
    pub(super) history: History,
    pub(super) database: DatabaseServer,
    pub(super) hosts: Vec<Host>,
    pub(super) restored: AtomicBool,
    nodes: AtomicI64,
}

/// Where one engine runs.
pub(super) struct Host {
    cache_name: &'static str,
    pub(super) cache: CacheServer,
    pub(super) to_cache: Network,
    pub(super) to_database: Network,
    /// `None` during a restart.
    pub(super) instance: Mutex<Option<Instance>>,
}

impl Host {
    pub(super) fn instance(&self) -> Option<Instance> {
        self.instance.lock().unwrap().clone()
    }
}

pub(super) async fn run(plan: Plan) -> History {
    let world = Arc::new(World::new(plan));
    if world.plan.has_wrong_markers() {
        world.history.fault(Fault::CacheRollback, storm_and_calm(&world)).await;
    } else {
        storm_and_calm(&world).await;
    }
    world.history.clone()
}

async fn storm_and_calm(world: &Arc<World>) {
    world.set_weather(Weather::default(), Weather::default());
    let mut stranger = JoinSet::new();
    if world.plan.cache == Conduct::SharedWithAStranger {
        stranger.spawn(Arc::clone(world).poll_another_store());
    }
    for host in &world.hosts {
        world.start(host).await;
    }
    world.check_in_everywhere().await;
    // This excuses no more than the calls that the store itself failed.
    world.history.fault(Fault::Database, world.storm()).await;
    assert!(stranger.try_join_next().is_none(), "the stranger panicked");
    world.calm().await;
}

pub(super) async fn up_to(milliseconds: u64) {
    pause(fastrand::u64(..=milliseconds)).await;
}

/// Drops a call that has not ended after so many milliseconds.
pub(super) async fn within<T>(milliseconds: u64, call: impl Future<Output = T>) -> Option<T> {
    timeout(Duration::from_millis(milliseconds), call).await.ok()
}

impl World {
    fn new(plan: Plan) -> Self {
        let new_cache = || match plan.cache {
            Conduct::Lies(lie_chance) => CacheServer::lying(lie_chance),
            _ => CacheServer::default(),
        };
        let shared = new_cache();
        let hosts = ["a", "b", "c"].into_iter().take(plan.engines).map(|name| Host {
            cache_name: if plan.shared_cache { "shared" } else { name },
            cache: if plan.shared_cache { shared.clone() } else { new_cache() },
            to_cache: Network::default(),
            to_database: Network::default(),
            instance: Mutex::default(),
        });
        Self {
            hosts: hosts.collect(),
            nodes: plan.polling_nodes.into(),
            history: History::new(plan.bounds()),
            plan,
            database: DatabaseServer::default(),
            restored: false.into(),
        }
    }

    pub(super) async fn start(&self, host: &Host) {
        let cache = host.cache.client(&host.to_cache);
        let cache: Box<dyn DispatchCache> = match self.plan.near_caches {
            Some(pushes) => Box::new(cache.with_near_cache(pushes)),
            None => Box::new(cache),
        };
        let store = self.database.client(&host.to_database);
        let name = host.cache_name;
        let instance = match self.plan.repair {
            Repair::ByRevisions => {
                Instance::start(&self.history, name, cache, store, |it| self.tune(it)).await
            }
            Repair::ByScanning => {
                Instance::start_scanning(&self.history, name, cache, store, |it| self.tune(it))
                    .await
            }
        };
        *host.instance.lock().unwrap() = Some(instance);
    }

    fn tune<Db: WorkSource>(&self, builder: Builder<Db>) -> Builder<Db> {
        builder
            .invalidation_timeout(Duration::from_millis(TIMEOUT))
            .database_timeout(Duration::from_millis(TIMEOUT))
            .page_size(self.plan.page_size)
    }

    /// What the engines call the node in their caches.
    pub(super) fn key(&self, node: NodeId) -> NodeId {
        match self.plan.repair {
            Repair::ByRevisions => node,
            Repair::ByScanning => {
                scanning(self.database.client(&Network::default())).cache_key(&node).unwrap()
            }
        }
    }

    fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.load(Relaxed)).map(NodeId::new)
    }

    /// A node that does not poll, and that no other event will target.
    pub(super) fn new_node(&self) -> NodeId {
        NodeId::new(self.nodes.fetch_add(1, Relaxed))
    }

    pub(super) fn any_host(&self) -> &Host {
        &self.hosts[fastrand::usize(..self.hosts.len())]
    }

    fn set_weather(&self, to_cache: Weather, to_database: Weather) {
        for host in &self.hosts {
            host.to_cache.set(to_cache);
            if let Conduct::Down(outage) = self.plan.cache {
                host.to_cache.cut_for_good(outage);
            }
            host.to_database.set(to_database);
        }
    }

    async fn storm(self: &Arc<Self>) {
        self.set_weather(self.plan.cache_weather, self.plan.database_weather);
        let mut nodes: JoinSet<_> = self.nodes().map(|node| Arc::clone(self).poll(node)).collect();
        let (mut events, end) = (JoinSet::new(), Instant::now() + Duration::from_millis(STORM));
        while Instant::now() < end {
            let event = *fastrand::choice(&self.plan.events).unwrap();
            events.spawn(Arc::clone(self).play(event));
            up_to(self.plan.longest_gap_between_events).await;
        }
        events.join_all().await;
        assert!(nodes.try_join_next().is_none(), "a node panicked");
        nodes.shutdown().await;
        self.set_weather(Weather::default(), Weather::default());
        pause(LONGEST_STALL).await;
    }

    async fn calm(&self) {
        // Nodes hold their answers back, so that work is still pending when Self-healing is due.
        pause(HEAL_WITHIN - LONGEST_STALL).await;
        self.check_in_everywhere().await;
        // The storm may have made scans so slow that they backed off.
        while self.hosts.iter().any(|host| host.instance().unwrap().health().scans_too_slow()) {
            pause(HEAL_WITHIN).await;
        }
        for node in self.nodes() {
            self.any_host().instance().unwrap().serve(node).await.unwrap();
        }
        self.check_in_everywhere().await;
        // A lie takes the place of the miss that would have warmed a node.
        if matches!(self.plan.cache, Conduct::Lies(_)) {
            for host in &self.hosts {
                self.nodes().for_each(|node| host.cache.mark(self.key(node)));
            }
        }
        let idle = async {
            pause(MAX_STALENESS).await;
            self.check_in_everywhere().await;
        };
        self.history.idle(self.hosts.len(), idle).await;
    }

    async fn check_in_everywhere(&self) {
        for host in &self.hosts {
            let instance = host.instance().unwrap();
            for node in self.nodes() {
                instance.check_in(node).await.unwrap();
            }
        }
    }

    /// Nodes with the same keys poll an engine that has the same cache, and a store with no work.
    async fn poll_another_store(self: Arc<Self>) {
        let cache = self.hosts[0].cache.client(&Network::default());
        let store = DatabaseServer::default().client(&Network::default());
        let engine = Queries::start(cache, store).await;
        loop {
            for node in self.nodes() {
                engine.node_queries(self.key(node)).await.unwrap();
            }
            pause(fastrand::u64(1..20)).await;
        }
    }

    async fn poll(self: Arc<Self>, node: NodeId) {
        loop {
            pause(fastrand::u64(1..40)).await;
            for query in self.check_in(node).await.unwrap_or_default() {
                up_to(self.plan.longest_answer).await;
                self.answer(node, query).await;
            }
        }
    }

    pub(super) async fn check_in(&self, node: NodeId) -> Option<Vec<Query>> {
        let instance = self.any_host().instance()?;
        let answer = match chance(5) {
            true => within(fastrand::u64(..10), instance.check_in(node)).await?,
            false => instance.check_in(node).await,
        };
        Some(answer.ok()?.queries)
    }

    pub(super) async fn answer(&self, node: NodeId, query: Query) {
        if let Some(instance) = self.any_host().instance() {
            within(TIMEOUT, instance.report(node, query)).await;
        }
    }
}
