//! What happens during a storm. Events overlap with each other and with the nodes that poll.

use std::{
    convert::identity,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use dispatch_cache_null::NullCache;
use dispatch_queries::NodeId;
use futures_util::future::{join, join_all};

use super::{
    plan::{CACHE_BUDGET, LONGEST_STALL, MAX_STALENESS, one_of},
    world::{World, up_to, within},
};
use crate::{
    checker::Fault,
    fakes::{Network, Outage, chance, pause},
    instance::{Instance, Query},
};

/// Long enough for a write whose request and reply both stall.
const PATIENCE: u64 = 2 * LONGEST_STALL;

#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    Create,
    /// A create that is dropped part of the way through, as when its process dies.
    DroppedCreate,
    /// Several creates at once, which may commit in any order.
    RivalCreates,
    /// A create, and later more nodes for the same query.
    Add,
    /// Creates against check-ins that miss.
    Races,
    /// An invalidation is lost, and the database is away until repair is overdue. Check-ins meet its
    /// return.
    LateRepair,
    CacheOutage,
    DatabaseOutage,
    CacheRollback,
    DatabaseRestore,
    /// An engine stops, and another starts on the markers that it left, while a query is created.
    Restart,
    /// A create for a node that checks in so often that near caches stay trusted. Only their plans
    /// have it.
    BusyNode,
}

impl Event {
    pub(super) const ALL: [Self; 11] = [
        Self::Create,
        Self::DroppedCreate,
        Self::RivalCreates,
        Self::Add,
        Self::Races,
        Self::LateRepair,
        Self::CacheOutage,
        Self::DatabaseOutage,
        Self::CacheRollback,
        Self::DatabaseRestore,
        Self::Restart,
    ];
}

impl World {
    pub(super) async fn play(self: Arc<Self>, event: Event) {
        let (host, nodes) = (self.any_host(), self.targets().await);
        match event {
            Event::Create => self.create_and_probe(&nodes, PATIENCE).await,
            Event::DroppedCreate => self.create_and_probe(&nodes, fastrand::u64(..8)).await,
            Event::RivalCreates => {
                let rivals = [nodes, self.targets().await, self.targets().await];
                join_all(rivals.iter().map(|nodes| self.create_and_probe(nodes, PATIENCE))).await;
            }
            Event::Add => {
                let query = self.create(&[self.new_node()], PATIENCE).await;
                up_to(MAX_STALENESS).await;
                if let Some((instance, query)) = host.instance().zip(query) {
                    within(PATIENCE, instance.add(query, &nodes)).await;
                    self.probe(&nodes).await;
                }
            }
            Event::Races => {
                let nodes = [nodes[0], self.new_node(), self.new_node()];
                join_all(nodes.map(|node| self.race(node))).await;
            }
            Event::LateRepair => {
                host.to_cache.set_outage(Some(Outage::ReadOnly));
                self.create(&nodes, PATIENCE).await;
                host.to_cache.set_outage(None);
                host.to_database.set_outage(Some(Outage::Refusing));
                pause(MAX_STALENESS).await;
                host.to_database.set_outage(None);
                let check_in = async |step: u64| {
                    pause(step * 4).await;
                    self.check_in(nodes[0]).await;
                };
                join_all((0..12).map(check_in)).await;
            }
            Event::CacheOutage | Event::DatabaseOutage => {
                let to_cache = matches!(event, Event::CacheOutage);
                let network = if to_cache { &host.to_cache } else { &host.to_database };
                join(outage(network), self.create_and_probe(&nodes, PATIENCE)).await;
            }
            Event::CacheRollback => {
                let snapshot = host.cache.snapshot();
                self.create(&nodes, PATIENCE).await;
                up_to(MAX_STALENESS).await;
                let roll_back = async { host.cache.roll_back(snapshot) };
                self.history.fault(Fault::CacheRollback, roll_back).await;
            }
            Event::DatabaseRestore if self.restored.swap(true, Relaxed) => {}
            Event::DatabaseRestore => {
                let query = self.create(&nodes, PATIENCE).await;
                let (backup, tables) = self.history.span(async { self.database.back_up() }).await;
                if let Some(query) = query {
                    self.answer(nodes[0], query).await;
                }
                self.check_in_on_each_host(&nodes).await;
                up_to(MAX_STALENESS).await;
                let restore = async { self.database.restore(tables) };
                self.history.fault(Fault::Restore { backup }, restore).await;
            }
            Event::BusyNode => {
                let check_in = async |step: u64| {
                    pause(step * 3).await;
                    self.check_in_on_each_host(&nodes[..1]).await;
                };
                let create = async {
                    up_to(20).await;
                    self.create_and_probe(&nodes, PATIENCE).await;
                };
                join(join_all((0..16).map(check_in)), create).await;
            }
            Event::Restart => {
                if host.instance.lock().unwrap().take().is_some() {
                    join(self.start(host), self.create_elsewhere(&nodes)).await;
                }
            }
        }
    }

    /// Either nodes that poll and that other events target too, or new ones with markers. A wrong
    /// marker on a new one stays wrong, where another create might have deleted it by luck.
    async fn targets(&self) -> Vec<NodeId> {
        if chance(40) {
            let polling = (0..self.plan.polling_nodes).map(NodeId::new);
            return fastrand::choose_multiple(polling, one_of([1, 2, 4]));
        }
        let nodes: Vec<_> = (0..one_of([1, 1, 2])).map(|_| self.new_node()).collect();
        self.check_in_on_each_host(&nodes).await;
        nodes
    }

    async fn create(&self, nodes: &[NodeId], patience: u64) -> Option<Query> {
        within(patience, self.any_host().instance()?.create(nodes)).await?.ok()
    }

    async fn create_and_probe(&self, nodes: &[NodeId], patience: u64) {
        self.create(nodes, patience).await;
        self.probe(nodes).await;
    }

    /// Soon creates a query on an instance that has no cache, and so invalidates nothing.
    async fn create_elsewhere(&self, nodes: &[NodeId]) {
        let store = self.database.client(&Network::default());
        let writer = Instance::start(&self.history, "none", NullCache, store, identity).await;
        up_to(10).await;
        writer.create(nodes).await.unwrap();
        drop(writer);
        self.probe(nodes).await;
    }

    /// Checks in as soon as Fresh is due, and as soon as Bounded is.
    async fn probe(&self, nodes: &[NodeId]) {
        let when_bounded = async {
            pause(MAX_STALENESS).await;
            self.check_in_on_each_host(nodes).await;
        };
        let first = async {
            for query in self.check_in(nodes[0]).await.into_iter().flatten() {
                // An answer during a scan takes a node out from under it.
                if nodes.len() > 1 {
                    self.answer(nodes[0], query).await;
                }
            }
        };
        join(first, when_bounded).await;
    }

    async fn race(&self, node: NodeId) {
        self.hosts.iter().for_each(|host| host.cache.evict(self.key(node)));
        let create = async {
            up_to(one_of([5, CACHE_BUDGET / 2])).await;
            self.create(&[node], PATIENCE).await;
        };
        join(self.check_in(node), create).await;
        self.probe(&[node]).await;
    }

    async fn check_in_on_each_host(&self, nodes: &[NodeId]) {
        let instances: Vec<_> = self.hosts.iter().filter_map(|host| host.instance()).collect();
        let pairs = instances.iter().flat_map(|instance| nodes.iter().map(move |n| (instance, *n)));
        let check_ins: Vec<_> = pairs.map(|(instance, node)| instance.check_in(node)).collect();
        join_all(check_ins).await;
    }
}

async fn outage(network: &Network) {
    network.set_outage(Some(one_of(Outage::ALL)));
    up_to(2 * MAX_STALENESS).await;
    network.set_outage(None);
}
