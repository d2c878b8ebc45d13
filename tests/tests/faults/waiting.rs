//! Seeded histories of nodes that wait, on paused time. The cache and the wake channel do their
//! worst, writers die, and the database stays well, so each wait has a bound to be held to.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use dispatch_histories::{
    engine::{AnyEngine, scanning},
    fakes::{CacheServer, DatabaseServer, Network, Outage, Weather, chance, pause},
};
use dispatch_queries::{
    DispatchCache, NewQuery, NodeId, Outcome, Queries, QueryStore, Wake, WakeChannel, WorkSource,
    async_trait,
};
use tokio::{
    runtime,
    sync::broadcast,
    task::JoinSet,
    time::{Instant, timeout},
};

const MAX_STALENESS: Duration = Duration::from_millis(100);
const NODES: i64 = 4;

type Cache = Option<Box<dyn DispatchCache>>;
type Engine = AnyEngine<Cache, Arc<dyn QueryStore>>;

/// Loses half of what is sent, and is slow with the rest.
struct Channel(broadcast::Sender<Wake>);

#[async_trait]
impl WakeChannel for Channel {
    fn send(&self, nodes: &[NodeId]) {
        if chance(50) {
            _ = self.0.send(if chance(20) { Wake::Any } else { Wake::Nodes(nodes.to_vec()) });
        }
    }

    async fn listen(&self, hear: &(dyn Fn(Wake) + Send + Sync)) {
        let mut wakes = self.0.subscribe();
        while let Ok(wake) = wakes.recv().await {
            pause(fastrand::u64(..5)).await;
            hear(wake);
        }
    }
}

/// When each query was committed. The database answers at once, so that is when its create began.
type Commits = Arc<Mutex<HashMap<String, Instant>>>;

/// Waits on one engine after another, and returns how long each query took to reach it.
async fn node(node: NodeId, engines: Vec<Engine>, commits: Commits, end: Instant) -> Vec<Duration> {
    let mut delays = Vec::new();
    while Instant::now() < end {
        let (engine, began) = (fastrand::choice(&engines).unwrap(), Instant::now());
        let limit = Duration::from_millis(fastrand::choice([30, 500, 500]).unwrap());
        let work = engine.wait_for_work(node, limit).await.unwrap();
        for query in work {
            delays.push(commits.lock().unwrap()[query.sql()].max(began).elapsed());
            engine.report(node, query.id(), Outcome::from_rows("[]").unwrap()).await.unwrap();
        }
        pause(fastrand::u64(..60)).await;
    }
    delays
}

async fn start<Db: WorkSource>(
    cache: Cache,
    store: Db,
    channel: Option<&Arc<Channel>>,
    repairs: bool,
) -> Queries<Cache, Db> {
    let mut builder = Queries::builder(cache, store)
        .max_staleness(MAX_STALENESS)
        .cache_budget(MAX_STALENESS / 10)
        .page_size(fastrand::choice([1, 100]).unwrap())
        .max_waiting(2 * NODES as usize);
    if let Some(channel) = channel {
        builder = builder.wake_through(Arc::clone(channel));
    }
    if repairs { builder.start().await } else { builder.without_repair() }.unwrap()
}

async fn history() -> Vec<Duration> {
    let database = DatabaseServer::default();
    let channel = Arc::new(Channel(broadcast::Sender::new(100)));
    let (repairs, scans, has_cache, has_channel) = (chance(70), chance(30), chance(85), chance(50));
    // Only the busy list stands up to lies.
    let cache =
        CacheServer::lying(if repairs { fastrand::choice([0, 0, 30, 100]).unwrap() } else { 0 });
    let (networks, mut engines) = ([(); 2].map(|()| Network::default()), Vec::<Engine>::new());
    for network in &networks {
        let cache = has_cache.then(|| Box::new(cache.client(network)) as _);
        let store: Arc<dyn QueryStore> = Arc::new(database.client(&Network::default()));
        let channel = has_channel.then_some(&channel);
        engines.push(match scans {
            true => Engine::ByScanning(start(cache, scanning(store), channel, repairs).await),
            false => Engine::ByRevisions(start(cache, store, channel, repairs).await),
        });
    }

    let (commits, end) = (Commits::default(), Instant::now() + 15 * MAX_STALENESS);
    let start = |id| node(NodeId::new(id), engines.clone(), Arc::clone(&commits), end);
    let nodes: JoinSet<_> = (0..NODES).map(start).collect();
    let (mut writers, mut links) = (JoinSet::new(), 0);
    for number in 0..8 {
        pause(fastrand::u64(..100)).await;
        fastrand::choice(&networks).unwrap().set(Weather {
            jitter: 3,
            stall_chance: fastrand::choice([0, 20]).unwrap(),
            longest_stall: 150,
            loss_chance: fastrand::choice([0, 20]).unwrap(),
            outage: fastrand::choice(Outage::ALL).filter(|_| chance(30)),
            ..Weather::default()
        });
        let targets: Vec<_> = (fastrand::i64(0..NODES)..NODES).map(NodeId::new).collect();
        let (sql, engine) =
            (format!("SELECT {number}"), fastrand::choice(&engines).unwrap().clone());
        links += targets.len();
        commits.lock().unwrap().insert(sql.clone(), Instant::now());
        writers.spawn(async move {
            let query = NewQuery::new(sql);
            match chance(30) {
                true => _ = engine.store().create(&query, &targets).await,
                false => _ = timeout(MAX_STALENESS, engine.create(query, &targets)).await,
            }
        });
    }
    let delays = nodes.join_all().await.concat();
    assert_eq!(delays.len(), links, "a query was never delivered");
    delays
}

#[test]
fn no_waiter_sleeps_on_work_for_longer_than_max_staleness() {
    let mut all = Vec::new();
    for seed in 0..500 {
        fastrand::seed(seed);
        let runtime =
            runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let delays = runtime.unwrap().block_on(history());
        assert!(delays.iter().all(|&delay| delay <= MAX_STALENESS), "seed {seed}: {delays:?}");
        all.extend(delays);
    }
    // Some are woken at once, and some only by a scan.
    for tenths in [0..1, 1..5] {
        let range = MAX_STALENESS * tenths.start / 10..MAX_STALENESS * tenths.end / 10;
        let count = all.iter().filter(|delay| range.contains(*delay)).count();
        assert!(count >= 10, "only {count} of {} delays were in {range:?}", all.len());
    }
}
