//! Nodes that wait for work, against nodes that poll for it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use dispatch_cache_moka::MokaCache;
use dispatch_cache_null::NullCache;
use dispatch_cache_redis::RedisCache;
use dispatch_queries::{DispatchCache, NewQuery, NodeId, PendingQuery, Queries, SqlStore};
use dispatch_tests::measure::{Goal, Ratio, machine::resident_bytes, time_calls};
use tokio::{task::JoinSet, time::sleep};

use crate::bench::{Bench, CALLERS, Engine, SQL, fleet, time_polls};

const HOUR: Duration = Duration::from_secs(3600);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const MANY: usize = 100_000;

#[derive(Clone, Copy)]
enum Habit {
    Waits,
    Polls,
}

pub(crate) async fn latency(bench: &Bench) {
    // A tenth of the poll interval is 100 ms.
    const GOAL: Goal = Goal::Time(Some(0.1));
    let alone = bench.engine(MokaCache::new()).await;
    let work = "Create to waiter in one engine, p99, against polls each 1 s";
    bench.report.add(30, &compare(work, GOAL, &alone, &alone).await);

    bench.flush_redis();
    let database = bench.postgres.new_database();
    let instance = async || {
        let cache = RedisCache::connect(bench.redis.url()).await.unwrap();
        let store = SqlStore::connect(&database).await.unwrap();
        Arc::new(Queries::start(cache, store).await)
    };
    let work = "The same across two instances on Redis";
    bench.report.add(31, &compare(work, GOAL, &instance().await, &instance().await).await);
}

async fn compare<C: DispatchCache>(
    work: &str,
    goal: Goal,
    writer: &Engine<C>,
    reader: &Engine<C>,
) -> Ratio {
    let ours = async || p99(writer, reader, Habit::Waits).await;
    let baseline = async || p99(writer, reader, Habit::Polls).await;
    Ratio::measure(work, goal, (3, 1), ours, baseline).await
}

/// Creates a query for each node in turn, and times it from the call to `create`, commit included.
async fn p99<C: DispatchCache>(writer: &Engine<C>, reader: &Engine<C>, habit: Habit) -> Duration {
    const NODES: usize = 500;
    let nodes = fleet(NODES);
    let receive = |&node: &NodeId| {
        let reader = Arc::clone(reader);
        tokio::spawn(async move {
            sleep(POLL_INTERVAL.mul_f64(fastrand::f64())).await;
            first_work(&reader, node, habit).await;
            Instant::now()
        })
    };
    let receivers: Vec<_> = nodes.iter().map(receive).collect();
    sleep(2 * POLL_INTERVAL).await;

    let mut creates = Vec::new();
    for &node in &*nodes {
        creates.push(Instant::now());
        writer.create(NewQuery::new(SQL), &[node]).await.unwrap();
        sleep(Duration::from_millis(5)).await;
    }
    let mut delays = Vec::new();
    for (receiver, created) in receivers.into_iter().zip(creates) {
        delays.push(receiver.await.unwrap() - created);
    }
    time_polls(reader, &nodes, (NODES, NODES), 1).await;
    delays.sort();
    delays[NODES * 99 / 100]
}

async fn first_work<C: DispatchCache>(
    engine: &Engine<C>,
    node: NodeId,
    habit: Habit,
) -> Vec<PendingQuery> {
    loop {
        let work = match habit {
            Habit::Waits => engine.wait_for_work(node, HOUR).await,
            Habit::Polls => engine.node_queries(node).await,
        };
        match work.unwrap() {
            work if work.is_empty() => sleep(POLL_INTERVAL).await,
            work => return work,
        }
    }
}

/// Returns a table of what the waiters cost. It reads this process's memory, so it must run before
/// any other part has left freed memory to be used again.
pub(crate) async fn many(bench: &Bench) -> String {
    let store = SqlStore::connect(&bench.postgres.new_database()).await.unwrap();
    let (engine, nodes) = (Arc::new(Queries::without_repair(NullCache, store)), fleet(MANY));
    let repairing = bench.engine(MokaCache::new()).await;
    time_polls(&repairing, &nodes, (CALLERS, MANY), 0).await;

    // These stay until the end, so that the waiters cannot have their memory.
    let before = resident_bytes();
    let _sleepers: JoinSet<_> = (0..MANY).map(|_| sleep(HOUR)).collect();
    sleep(POLL_INTERVAL).await;
    let sleeper_bytes = (resident_bytes() - before) / MANY as u64;
    let with_repair = Costs::measure(&repairing, &nodes).await;
    let without = Costs::measure(&engine, &nodes).await;

    let ours =
        async || to_all_waiters(&repairing, &nodes, waiters(&repairing, &nodes).await).await.0;
    let baseline = async || to_all_pollers(&repairing, &nodes).await.0;
    let work = "A query to 100,000 waiters, against 1,024 callers that poll without pause";
    bench.report.add(32, &Ratio::measure(work, Goal::Time(None), (3, 1), ours, baseline).await);

    let (_, polling) = to_all_pollers(&repairing, &nodes).await;
    let (a, b) = (with_repair, without);
    format!(
        "\n| 100,000 waiters | moka | No cache, no repair | Baseline | Target |\n\
        |---|--:|--:|---|---|\n\
        | Bytes each, with its task | {} | | {sleeper_bytes}, for a task that only sleeps | at most 1,024 |\n\
        | Statements in 10 s | {} | {} | {} and {}, with nobody waiting | none for each waiter |\n\
        | Statements to deliver a query to all | {} | {} | {polling}, for 1,024 callers that poll | merged, none refused |",
        a.bytes, a.asleep, b.asleep, a.idle, b.idle, a.delivery, b.delivery,
    )
}

/// Each is a count of statements, but for `bytes`.
struct Costs {
    bytes: u64,
    idle: u64,
    asleep: u64,
    delivery: u64,
}

impl Costs {
    async fn measure<C: DispatchCache>(engine: &Engine<C>, nodes: &Arc<[NodeId]>) -> Self {
        let in_ten_seconds = async || {
            let before = engine.store().statements();
            sleep(Duration::from_secs(10)).await;
            engine.store().statements() - before
        };
        let (idle, before) = (in_ten_seconds().await, resident_bytes());
        let waiters = waiters(engine, nodes).await;
        let bytes = resident_bytes().saturating_sub(before) / nodes.len() as u64;
        let asleep = in_ten_seconds().await;
        Self { bytes, idle, asleep, delivery: to_all_waiters(engine, nodes, waiters).await.1 }
    }
}

/// Returns once they are all asleep. Each ends with how many queries it got.
async fn waiters<C: DispatchCache>(engine: &Engine<C>, nodes: &[NodeId]) -> JoinSet<usize> {
    let wait = |&node| {
        let engine = Arc::clone(engine);
        async move { engine.wait_for_work(node, HOUR).await.unwrap().len() }
    };
    let waiters = nodes.iter().map(wait).collect();
    loop {
        let before = engine.store().statements();
        sleep(POLL_INTERVAL).await;
        // Repair makes a read or two.
        if engine.store().statements() - before <= 2 {
            return waiters;
        }
    }
}

async fn to_all_waiters<C: DispatchCache>(
    engine: &Engine<C>,
    nodes: &Arc<[NodeId]>,
    waiters: JoinSet<usize>,
) -> (Duration, u64) {
    let delivery = async { assert!(waiters.join_all().await.into_iter().all(|got| got == 1)) };
    deliver(engine, nodes, delivery).await
}

async fn to_all_pollers<C: DispatchCache>(
    engine: &Engine<C>,
    nodes: &Arc<[NodeId]>,
) -> (Duration, u64) {
    let polls = time_calls(CALLERS, nodes.len(), |share| {
        let (engine, nodes) = (Arc::clone(engine), Arc::clone(nodes));
        async move {
            for index in share {
                assert_eq!(engine.node_queries(nodes[index]).await.unwrap().len(), 1);
            }
        }
    });
    deliver(engine, nodes, polls).await
}

/// The time and the statements from the call to `create` until every node has the query.
async fn deliver<C: DispatchCache>(
    engine: &Engine<C>,
    nodes: &Arc<[NodeId]>,
    delivery: impl Future,
) -> (Duration, u64) {
    let (began, before) = (Instant::now(), engine.store().statements());
    engine.create(NewQuery::new(SQL), nodes).await.unwrap();
    delivery.await;
    let cost = (began.elapsed(), engine.store().statements() - before);
    time_polls(engine, nodes, (CALLERS, nodes.len()), 1).await;
    cost
}
