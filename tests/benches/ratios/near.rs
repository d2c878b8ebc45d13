//! The near cache: its hits, and what they cost Redis, memory and a create.

use std::{
    env,
    process::Command,
    slice,
    sync::Arc,
    time::{Duration, Instant},
};

use dispatch_cache_redis::RedisCache;
use dispatch_queries::{DispatchCache, NewQuery, NodeId};
use dispatch_tests::{
    measure::{Goal, Ratio, machine::resident_bytes, time_calls, verdict},
    servers::{Cluster, Redis},
};
use tokio::time::sleep;

use crate::{
    bench::{Bench, CALLERS, Engine, SQL, fleet, time_polls},
    invalidation::mark,
};

/// Makes this program print [`bytes_for_each_node`], and no more.
pub(crate) const MEMORY_ONLY: &str = "--near-memory";

const NODES: usize = 10_000;
// As long as each other, and neither starts the other.
const NEAR_PREFIX: &str = "osctrl:tls:near";
const PLAIN_PREFIX: &str = "osctrl:tls:bare";

async fn connect(url: String, prefix: &str) -> RedisCache {
    let builder = RedisCache::builder(url).prefix(prefix);
    builder.near_cache(prefix == NEAR_PREFIX).connect().await.unwrap()
}

/// An engine that has a copy of each node's marker.
async fn warm(bench: &Bench, url: String, nodes: &Arc<[NodeId]>) -> Engine<RedisCache> {
    let engine = bench.engine(connect(url, NEAR_PREFIX).await).await;
    time_polls(&engine, nodes, (8, 3 * nodes.len()), 0).await;
    engine
}

pub(crate) async fn hits(bench: &Bench) {
    const POLLS: usize = 200_000;
    let ((_, baseline), nodes) = (bench.rivals().await, fleet(NODES));
    let engine = warm(bench, bench.redis.url(), &nodes).await;
    time_polls(&baseline, &nodes, (8, NODES), 0).await;

    let load = (CALLERS, POLLS);
    let ours = async || bench.expect("hit", POLLS, time_polls(&engine, &nodes, load, 0)).await;
    let baseline = async || time_polls(&baseline, &nodes, load, 0).await;
    let (work, goal) = ("Near cache hits, 1,024 callers", Goal::Rate(Some(25.0)));
    bench.report.add(25, &Ratio::measure(work, goal, (15, POLLS), ours, baseline).await);
}

pub(crate) async fn commands(bench: &Bench) {
    bench.flush_redis();
    let (cluster, nodes) = (Cluster::start(), fleet(NODES));
    let plain = bench.engine(connect(bench.redis.url(), PLAIN_PREFIX).await).await;
    time_polls(&plain, &nodes, (8, NODES), 0).await;
    let single = slice::from_ref(&bench.redis);
    let baseline = most_commands(&plain, &nodes, single).await;
    drop(plain);

    for (deployment, url, primaries) in [
        ("one server", bench.redis.url(), single),
        ("a Cluster", cluster.url(), cluster.primaries()),
    ] {
        let most = most_commands(&warm(bench, url, &nodes).await, &nodes, primaries).await;
        println!(
            "| Its commands to a primary of {deployment}, at the worst rate of hits | {most:.0}/s \
            | {baseline:.0}/s | | at most 250: {} |",
            verdict(most <= 250.0)
        );
    }
}

/// The most commands in a second that any primary gets, from a trickle of hits up to a flood.
async fn most_commands(
    engine: &Engine<RedisCache>,
    nodes: &Arc<[NodeId]>,
    primaries: &[Redis],
) -> f64 {
    let counts = || primaries.iter().map(|redis| redis.statistic("total_commands_processed:"));
    let mut most = 0.0;
    for (pause, burst) in [(20, 1), (8, 1), (4, 1), (1, 1), (1, 100), (0, 100_000)] {
        let (before, began): (Vec<_>, _) = (counts().collect(), Instant::now());
        let mut order = nodes.iter().cycle();
        while began.elapsed() < Duration::from_secs(2) {
            let some = order.by_ref().take(burst).copied().collect();
            time_polls(engine, &some, (burst.min(CALLERS), burst), 0).await;
            sleep(Duration::from_millis(pause)).await;
        }
        for (after, before) in counts().zip(before) {
            most = f64::max(most, (after - before) as f64 / began.elapsed().as_secs_f64());
        }
    }
    most
}

/// A second instance has the same copies, so Redis pushes each delete to both.
pub(crate) async fn creates(bench: &Bench) {
    bench.flush_redis();
    let near = bench.engine(connect(bench.redis.url(), NEAR_PREFIX).await).await;
    let other = connect(bench.redis.url(), NEAR_PREFIX).await;
    let plain = bench.engine(connect(bench.redis.url(), PLAIN_PREFIX).await).await;

    for (position, work, size, rounds, target) in [
        (26, "A create for one node, against no near cache", 1, 51, None),
        (27, "A create for 100,000 nodes, against no near cache", 100_000, 11, Some(1.2)),
    ] {
        let nodes: Arc<[_]> = (1..=size as i64).map(NodeId::new).collect();
        let create = async |engine: &Engine<RedisCache>, prefix, caches: &[&RedisCache]| {
            mark(&bench.redis, prefix, size);
            for cache in caches {
                read_all(cache, &nodes).await;
            }
            let began = Instant::now();
            let created = engine.create(NewQuery::new(SQL), &nodes).await.unwrap();
            let time = began.elapsed();
            assert!(created.invalidated());
            engine.store().cancel(created.id()).await.unwrap();
            time
        };
        let ours = async || create(&near, NEAR_PREFIX, &[near.cache(), &other]).await;
        let baseline = async || create(&plain, PLAIN_PREFIX, &[plain.cache()]).await;
        let ratio = Ratio::measure(work, Goal::Time(target), (rounds, 1), ours, baseline).await;
        bench.report.add(position, &ratio);
        if target.is_none() {
            let longer = ratio.extra_time();
            let verdict = verdict(longer <= Duration::from_millis(25));
            println!("| Longer by | {longer:.1?} | | | at most 25ms: {verdict} |");
        }
    }
}

async fn read_all(cache: &RedisCache, nodes: &Arc<[NodeId]>) {
    time_calls(CALLERS, nodes.len(), |share| {
        let (cache, nodes) = (cache.clone(), Arc::clone(nodes));
        async move {
            for index in share {
                cache.has_no_pending_queries(nodes[index]).await.unwrap();
            }
        }
    })
    .await;
}

/// Measures in a new process, which has no freed memory to use again.
pub(crate) fn memory() {
    let output = Command::new(env::current_exe().unwrap()).arg(MEMORY_ONLY).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let bytes: u64 = str::from_utf8(&output.stdout).unwrap().trim().parse().unwrap();
    let verdict = verdict(bytes <= 64);
    println!("| Its memory for each of a million nodes | {bytes} B | | | at most 64: {verdict} |");
}

/// At this size its tables have just doubled, so they are near their emptiest.
pub(crate) async fn bytes_for_each_node() -> u64 {
    const MANY: usize = 1_000_000;
    let (redis, nodes) = (Redis::start(), fleet(MANY));
    mark(&redis, NEAR_PREFIX, MANY);
    let cache = connect(redis.url(), NEAR_PREFIX).await;
    let before = resident_bytes();
    read_all(&cache, &nodes).await;
    let bytes = resident_bytes() - before;

    let scripts = || redis.statistic("cmdstat_eval:calls=");
    let before = scripts();
    read_all(&cache, &nodes).await;
    assert!(scripts() - before < MANY / 1_000, "the markers were not copied");
    bytes / MANY as u64
}
