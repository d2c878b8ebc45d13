//! Plays one plan: a storm of faults and queries, then calm until every promise is due.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use dispatch_queries::NodeId;
use futures_util::future::join;
use tokio::{
    task::JoinSet,
    time::{Instant, timeout},
};

use super::plan::{
    BOUNDS, CACHE_BUDGET, Event, HEAL_WITHIN, LONGEST_STALL, MAX_STALENESS, Plan, STORM, TIMEOUT,
    one_of,
};
use crate::{
    checker::{Fault, History},
    fakes::{CacheServer, DatabaseServer, Network, Outage, Weather, chance, pause},
    instance::{Builder, Instance, Query},
};

struct World {
    plan: Plan,
    history: History,
    database: DatabaseServer,
    hosts: Vec<Host>,
    queries: Mutex<Vec<Query>>,
    restored: AtomicBool,
}

/// Where one engine runs.
struct Host {
    cache_name: &'static str,
    cache: CacheServer,
    to_cache: Network,
    to_database: Network,
    /// `None` during a restart.
    instance: Mutex<Option<Instance>>,
}

pub(super) async fn run(plan: Plan) -> History {
    let world = Arc::new(World::new(plan));
    for host in &world.hosts {
        world.start(host).await;
    }
    world.check_in_everywhere().await;
    // Both servers misbehave at random. The checker still excuses only the calls that met a fault.
    world.history.fault(Fault::Database, world.storm()).await;
    world.calm().await;
    world.history.clone()
}

async fn up_to(milliseconds: u64) {
    pause(fastrand::u64(..=milliseconds)).await;
}

/// Drops a call that has not ended after so many milliseconds.
async fn within<T>(milliseconds: u64, call: impl Future<Output = T>) -> Option<T> {
    timeout(Duration::from_millis(milliseconds), call).await.ok()
}

impl World {
    fn new(plan: Plan) -> Self {
        let shared = CacheServer::default();
        let hosts = ["a", "b", "c"].into_iter().take(plan.engines).map(|name| Host {
            cache_name: if plan.shared_cache { "shared" } else { name },
            cache: if plan.shared_cache { shared.clone() } else { CacheServer::default() },
            to_cache: Network::default(),
            to_database: Network::default(),
            instance: Mutex::default(),
        });
        Self {
            hosts: hosts.collect(),
            plan,
            history: History::new(BOUNDS),
            database: DatabaseServer::default(),
            queries: Mutex::default(),
            restored: false.into(),
        }
    }

    async fn start(&self, host: &Host) {
        let resend_after = Duration::from_millis(CACHE_BUDGET / 10);
        let cache = host.cache.client(&host.to_cache).resending_leases_after(resend_after);
        let store = self.database.client(&host.to_database);
        let settings = |builder: Builder| {
            builder
                .invalidation_timeout(Duration::from_millis(TIMEOUT))
                .database_timeout(Duration::from_millis(TIMEOUT))
                .page_size(self.plan.page_size)
                .max_waiting(self.plan.max_waiting)
        };
        let instance =
            Instance::start(&self.history, host.cache_name, cache, store, settings).await;
        *host.instance.lock().unwrap() = Some(instance);
    }

    fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.plan.nodes).map(NodeId::new)
    }

    fn any_node(&self) -> NodeId {
        NodeId::new(fastrand::i64(0..self.plan.nodes))
    }

    fn some_nodes(&self) -> Vec<NodeId> {
        let (surely, share) = (self.any_node(), one_of([0, 50, 100]));
        self.nodes().filter(|node| *node == surely || chance(share)).collect()
    }

    fn any_host(&self) -> &Host {
        &self.hosts[fastrand::usize(..self.hosts.len())]
    }

    fn any_instance(&self) -> Option<Instance> {
        self.any_host().instance.lock().unwrap().clone()
    }

    fn set_weather(&self, to_cache: Weather, to_database: Weather) {
        for host in &self.hosts {
            host.to_cache.set(to_cache);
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
        // A marker that the last event left wrong shows only once Bounded is due.
        pause(MAX_STALENESS + 30).await;
        assert!(nodes.try_join_next().is_none(), "a node panicked");
        nodes.shutdown().await;
        self.set_weather(Weather::default(), Weather::default());
        pause(LONGEST_STALL).await;
    }

    async fn calm(&self) {
        // Nodes hold their answers back, so that work is still pending when Self-healing is due.
        self.check_in_everywhere().await;
        pause(HEAL_WITHIN - LONGEST_STALL - MAX_STALENESS).await;
        self.check_in_everywhere().await;
        for node in self.nodes() {
            self.any_instance().unwrap().serve(node).await.unwrap();
        }
        self.check_in_everywhere().await;
        let idle = async {
            pause(MAX_STALENESS).await;
            self.check_in_everywhere().await;
        };
        self.history.idle(self.hosts.len(), idle).await;
    }

    async fn check_in_everywhere(&self) {
        for host in &self.hosts {
            let instance = host.instance.lock().unwrap().clone().unwrap();
            for node in self.nodes() {
                instance.check_in(node).await.unwrap();
            }
        }
    }

    async fn poll(self: Arc<Self>, node: NodeId) {
        loop {
            pause(fastrand::u64(1..40)).await;
            for query in self.check_in(node).await.unwrap_or_default() {
                up_to(self.plan.longest_answer).await;
                if let Some(instance) = self.any_instance() {
                    within(TIMEOUT, instance.report(node, query)).await;
                }
            }
        }
    }

    async fn check_in(&self, node: NodeId) -> Option<Vec<Query>> {
        let instance = self.any_instance()?;
        let answer = match chance(5) {
            true => within(fastrand::u64(..10), instance.check_in(node)).await?,
            false => instance.check_in(node).await,
        };
        Some(answer.ok()?.queries)
    }

    async fn create(&self, nodes: &[NodeId], patience: u64) {
        let Some(instance) = self.any_instance() else { return };
        if let Some(Ok(query)) = within(patience, instance.create(nodes)).await {
            self.queries.lock().unwrap().push(query);
        }
    }

    async fn play(self: Arc<Self>, event: Event) {
        const PATIENT: u64 = 2 * LONGEST_STALL;
        let (host, node, nodes) = (self.any_host(), self.any_node(), self.some_nodes());
        match event {
            Event::Create => {
                self.create(&nodes, PATIENT).await;
                self.check_in(nodes[0]).await;
            }
            Event::DroppedCreate => self.create(&nodes, fastrand::u64(..8)).await,
            Event::RivalCreates => {
                let other = self.any_node();
                join(self.create(&[node], PATIENT), self.create(&[other], PATIENT)).await;
            }
            Event::Add => {
                let query = self.queries.lock().unwrap().last().copied();
                if let Some((instance, query)) = self.any_instance().zip(query) {
                    within(PATIENT, instance.add(query, &nodes)).await;
                }
            }
            Event::Race => {
                self.hosts.iter().for_each(|host| host.cache.evict(node));
                let create = async {
                    up_to(CACHE_BUDGET / 2).await;
                    self.create(&[node], PATIENT).await;
                };
                join(self.check_in(node), create).await;
                self.check_in(node).await;
            }
            Event::CacheOutage => self.history.fault(Fault::Cache, outage(&host.to_cache)).await,
            Event::DatabaseOutage => outage(&host.to_database).await,
            Event::CacheRollback => {
                let snapshot = host.cache.snapshot();
                self.create(&nodes, PATIENT).await;
                up_to(MAX_STALENESS).await;
                let roll_back = async { host.cache.roll_back(snapshot) };
                self.history.fault(Fault::CacheRollback, roll_back).await;
            }
            Event::DatabaseRestore if self.restored.swap(true, Relaxed) => {}
            Event::DatabaseRestore => {
                self.create(&nodes, PATIENT).await;
                let (backup, tables) = self.history.span(async { self.database.back_up() }).await;
                up_to(2 * MAX_STALENESS).await;
                let restore = async { self.database.restore(tables) };
                self.history.fault(Fault::Restore { backup }, restore).await;
            }
            Event::Restart => {
                if host.instance.lock().unwrap().take().is_some() {
                    join(self.start(host), self.create(&nodes, PATIENT)).await;
                }
            }
        }
    }
}

async fn outage(network: &Network) {
    network.set_outage(Some(one_of(Outage::ALL)));
    up_to(2 * MAX_STALENESS).await;
    network.set_outage(None);
}
