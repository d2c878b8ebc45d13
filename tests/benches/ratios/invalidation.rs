//! Deleting a fleet's markers from Redis.

use std::time::{Duration, Instant};

use dispatch_tests::{
    measure::{Goal, Ratio, verdict},
    servers::Redis,
};
use redis::Value;

use crate::{
    baseline,
    bench::{Bench, fleet},
};

const NODES: usize = 100_000;
pub(crate) const OUR_PREFIX: &str = "osctrl:tls:query-dispatch";

pub(crate) async fn run(bench: &Bench) {
    let (engine, baseline) = bench.rivals().await;
    let mut nodes = fleet(NODES).to_vec();
    nodes.sort_unstable();

    bench.redis.run::<()>("CONFIG SET slowlog-log-slower-than 200");
    bench.redis.run::<()>("CONFIG SET slowlog-max-len 10000");
    let mut longest = Duration::ZERO;
    let ours = async || {
        let invalidate = async { assert!(engine.invalidate(&nodes).await) };
        let time = time_on_marked_fleet(bench, OUR_PREFIX, NODES, invalidate).await;
        longest = longest.max(longest_command(bench));
        time
    };
    let baseline = async || {
        time_on_marked_fleet(bench, baseline::PREFIX, NODES, baseline.invalidate(&nodes)).await
    };
    let (work, goal) = ("Invalidating 100,000 nodes in Redis", Goal::Rate(Some(2.0)));
    bench.report.add(6, &Ratio::measure(work, goal, (9, NODES), ours, baseline).await);

    let verdict = verdict(longest <= Duration::from_millis(10));
    println!(
        "| Its longest command, in all rounds | {longest:.1?} | | | at most 10ms: {verdict} |"
    );
    bench.redis.run::<()>("CONFIG SET slowlog-log-slower-than 10000");
}

pub(crate) async fn time_on_marked_fleet(
    bench: &Bench,
    prefix: &str,
    size: usize,
    invalidate: impl Future<Output = ()>,
) -> Duration {
    mark(&bench.redis, prefix, size);
    bench.redis.run::<()>("SLOWLOG RESET");

    let began = Instant::now();
    invalidate.await;
    let time = began.elapsed();
    assert_eq!(bench.redis.run::<usize>("DBSIZE"), 0);
    time
}

/// Gives a marker to each of the nodes from 1 to `size`.
pub(crate) fn mark(redis: &Redis, prefix: &str, size: usize) {
    const AT_ONCE: usize = 10_000;
    let mut connection = redis.connect().unwrap();
    for first in (1..=size).step_by(AT_ONCE) {
        let mut marks = redis::pipe();
        for node in (first..=size).take(AT_ONCE) {
            marks.set_ex(format!("{prefix}:{node}"), 1, 3600).ignore();
        }
        marks.exec(&mut connection).unwrap();
    }
}

fn longest_command(bench: &Bench) -> Duration {
    let log: Vec<(Value, Value, u64, Value, Value, Value)> = bench.redis.run("SLOWLOG GET 10000");
    Duration::from_micros(log.iter().map(|entry| entry.2).max().unwrap_or(0))
}
