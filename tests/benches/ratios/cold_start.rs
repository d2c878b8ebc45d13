//! A fleet's first check-ins, on an empty Redis.

use std::{sync::Arc, time::Duration};

use dispatch_tests::measure::{Goal, Ratio};

use crate::bench::{Bench, CALLERS, Service, fleet, time_polls};

const NODES: usize = 100_000;

pub(crate) async fn run(bench: &Bench) {
    let (engine, baseline) = bench.rivals().await;
    let ours = async || warm_up(bench, &engine).await;
    let baseline = async || warm_up(bench, &baseline).await;
    let (work, goal) = ("Cold start: 100,000 first check-ins", Goal::Rate(Some(3.0)));
    bench.report.add(7, &Ratio::measure(work, goal, (3, NODES), ours, baseline).await);
}

async fn warm_up(bench: &Bench, service: &Arc<impl Service>) -> Duration {
    bench.flush_redis();
    let time = time_polls(service, &fleet(NODES), (CALLERS, NODES), 0).await;
    assert_eq!(bench.redis.run::<usize>("DBSIZE"), NODES);
    time
}
