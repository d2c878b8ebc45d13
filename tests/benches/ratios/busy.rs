//! The busy list: what it costs, and what it saves when the cache is gone.

use std::{
    env,
    hint::black_box,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use dispatch_cache_moka::MokaCache;
use dispatch_cache_null::NullCache;
use dispatch_cache_redis::RedisCache;
use dispatch_queries::{
    DispatchCache, Error, NewQuery, NodeId, PendingWork, Queries, Revision, SqlStore, async_trait,
};
use dispatch_tests::{
    measure::{Goal, Ratio, machine::resident_bytes, verdict},
    servers::Redis,
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{
    bench::{Bench, Engine, SQL, Service, fleet, time_polls},
    invalidation::{OUR_PREFIX, mark},
};

/// Makes this program print [`bytes_for_each_node`], and no more.
pub(crate) const MEMORY_ONLY: &str = "--busy-memory";

const NODES: usize = 10_000;
const MILLION: usize = 1_000_000;
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// Has the fleet poll once a minute, evenly, until `end` does. Returns how many polls that was.
async fn poll_until<C: DispatchCache>(
    engine: &Engine<C>,
    nodes: &[NodeId],
    end: impl Future<Output = ()>,
) -> usize {
    let mut polls = JoinSet::new();
    let mut sent = 0;
    let began = Instant::now();
    let poll = async {
        loop {
            sleep(Duration::from_millis(2)).await;
            let due = (began.elapsed().div_duration_f64(MINUTE) * nodes.len() as f64) as usize;
            for turn in sent..due {
                let engine = Arc::clone(engine);
                let node = nodes[turn % nodes.len()];
                polls.spawn(async move { engine.poll(node).await });
            }
            sent = due;
            while let Some(ended) = polls.try_join_next() {
                ended.expect("no check-in to fail");
            }
        }
    };
    tokio::select! { () = end => {}, never = poll => never }
    polls.join_all().await;
    sent
}

/// The baseline has no busy list. Both poll through the same minute.
pub(crate) async fn redis_dead(bench: &Bench) {
    let redis = Redis::start();
    let cache = async || RedisCache::connect(redis.url()).await.unwrap();
    let ours = bench.engine(cache().await).await;
    let store = SqlStore::connect(&bench.postgres.new_database()).await.unwrap();
    let baseline = Arc::new(Queries::without_repair(cache().await, store));
    let nodes = fleet(NODES);
    time_polls(&ours, &nodes, (8, NODES), 0).await;

    redis.kill();
    let statements = async |engine: &Engine<RedisCache>| {
        let before = engine.store().statements();
        poll_until(engine, &nodes, sleep(MINUTE)).await;
        engine.store().statements() - before
    };
    let (ours, baseline) = tokio::join!(statements(&ours), statements(&baseline));
    println!(
        "| Statements a minute for 10,000 idle nodes, Redis dead | {ours} | {baseline} | \
        | at most 50: {} |",
        verdict(ours <= 50)
    );
}

/// The baseline has nobody waiting, which leaves the connection's heartbeats.
pub(crate) async fn repair_commands(bench: &Bench) {
    const WAITING: usize = 100_000;
    let commands = async |waiting: usize| {
        let redis = Redis::start();
        let cache = RedisCache::connect(redis.url()).await.unwrap();
        let store = SqlStore::connect(&bench.postgres.new_database()).await.unwrap();
        let builder = Queries::builder(cache, store).heal_within(6 * SECOND);
        let engine = builder.start().await.unwrap();
        if waiting > 0 {
            engine.create(NewQuery::new(SQL), &fleet(waiting)).await.unwrap();
        }
        sleep(SECOND).await;
        redis.run::<()>("CONFIG RESETSTAT");
        sleep(10 * SECOND).await;
        redis.statistic("total_commands_processed:")
    };
    let (ours, baseline) = tokio::join!(commands(WAITING), commands(0));
    let listed = bench.meters.take().total("dispatch_repair_nodes_total");
    assert!(listed >= 3 * WAITING as u64, "only {listed} nodes were listed");
    // The ten seconds can hold one heartbeat more or less on each of the two connections.
    let is_met = ours <= baseline + 2;
    println!(
        "| Redis commands in 10 s with 100,000 nodes waiting, against none waiting | {ours} \
        | {baseline} | | none from repair: {} |",
        verdict(is_met)
    );
}

pub(crate) async fn hits_beside_a_million(bench: &Bench) {
    let nodes = fleet(NODES);
    let warm = async || {
        let store = SqlStore::connect(&bench.postgres.new_database()).await.unwrap();
        // No sweep comes to find that the listed nodes have no work.
        let builder = Queries::builder(MokaCache::new(), store).heal_within(60 * MINUTE);
        let engine = Arc::new(builder.start().await.unwrap());
        time_polls(&engine, &nodes, (8, NODES), 0).await;
        engine
    };
    let ours = warm().await;
    let baseline = warm().await;
    let others: Vec<_> = (1..=MILLION as i64).map(|id| NodeId::new(-id)).collect();
    ours.invalidate(&others).await;

    let hits = async |engine: &Engine<MokaCache>| {
        let began = Instant::now();
        for &node in &*nodes {
            assert!(engine.node_queries(black_box(node)).await.unwrap().is_empty());
        }
        began.elapsed()
    };
    let ours = async || bench.expect("hit", NODES, hits(&ours)).await;
    let baseline = async || bench.expect("hit", NODES, hits(&baseline)).await;
    let work = "moka hits with a million other nodes listed, against none";
    let ratio = Ratio::measure(work, Goal::Rate(Some(0.5)), (101, NODES), ours, baseline).await;
    bench.report.add(22, &ratio);
}

/// A million marked nodes poll and answer, from before the create until well after its catch-up.
pub(crate) async fn overdue(bench: &Bench) {
    let moka = MokaCache::new();
    for &node in &*fleet(MILLION) {
        let lease = moka.lease(node, MINUTE).await.unwrap();
        moka.set_no_pending_queries(node, lease, 60 * MINUTE).await.unwrap();
    }
    overdue_on(bench, "moka", moka).await;

    bench.flush_redis();
    mark(&bench.redis, OUR_PREFIX, MILLION);
    overdue_on(bench, "Redis", RedisCache::connect(bench.redis.url()).await.unwrap()).await;
}

async fn overdue_on(bench: &Bench, name: &str, cache: impl DispatchCache) {
    let engine = bench.engine(cache).await;
    let nodes = fleet(MILLION);
    let create = async {
        sleep(SECOND).await;
        let writer = Arc::clone(&engine);
        let targets = Arc::clone(&nodes);
        let create = async move { writer.create(NewQuery::new(SQL), &targets).await };
        tokio::spawn(create).await.unwrap().unwrap();
        sleep(10 * SECOND).await;
    };
    bench.meters.take();
    let polls = poll_until(&engine, &nodes, create).await;
    let overdue = bench.meters.take().check_ins("bypass");
    engine.shutdown().await;
    println!(
        "| Check-ins that find repair overdue during a query to a million nodes, on {name} \
        | {overdue} | of {polls} | | none: {} |",
        verdict(overdue == 0)
    );
}

/// Measures in a new process, which has no freed memory to use again.
pub(crate) fn memory() {
    let output = Command::new(env::current_exe().unwrap()).arg(MEMORY_ONLY).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let [listed, done]: [f64; 2] = serde_json::from_slice(&output.stdout).unwrap();
    for (work, bytes, most) in [
        ("Memory for each of a million listed nodes", listed, 32.0),
        ("The same once their work is done", done, 4.0),
    ] {
        println!("| {work} | {bytes:.1} B | | | at most {most}: {} |", verdict(bytes <= most));
    }
}

/// The growth of this process with a million nodes listed, and then with none again.
pub(crate) async fn bytes_for_each_node() -> [f64; 2] {
    let builder = Queries::builder(NullCache, FirstNodes::default()).heal_within(2 * SECOND);
    let engine = builder.start().await.unwrap();
    let before = resident_bytes() as f64;
    let growth_with = async |waiting: usize| {
        engine.store().0.store(waiting as i64, SeqCst);
        sleep(3 * SECOND).await;
        assert!(!engine.health().repair_overdue());
        (resident_bytes() as f64 - before) / MILLION as f64
    };
    [growth_with(MILLION).await, growth_with(0).await]
}

/// So many nodes have work. It takes no memory of its own.
#[derive(Default)]
struct FirstNodes(AtomicI64);

#[async_trait]
impl PendingWork for FirstNodes {
    type Item = ();

    async fn pending(&self, node: NodeId) -> Result<Vec<()>, Error> {
        Ok(vec![(); usize::from(node.get() <= self.0.load(SeqCst))])
    }

    async fn newest_revision(&self) -> Result<Revision, Error> {
        Ok(Revision::new(1))
    }

    async fn pending_nodes(
        &self,
        _: Revision,
        after: Option<NodeId>,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        let first = after.map_or(1, |node| node.get() + 1);
        Ok((first..=self.0.load(SeqCst)).take(limit).map(NodeId::new).collect())
    }
}
