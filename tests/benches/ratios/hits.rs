//! Check-ins that a marker answers.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{NodeId, PendingWork};
use dispatch_tests::measure::{Goal, Ratio};

use crate::bench::{Bench, CALLERS, fleet, time_polls};

const NODES: usize = 10_000;

pub(crate) async fn on_redis(bench: &Bench) {
    let ((engine, baseline), nodes) = (bench.rivals().await, fleet(NODES));
    time_polls(&engine, &nodes, (8, NODES), 0).await;
    time_polls(&baseline, &nodes, (8, NODES), 0).await;

    for (position, work, goal, rounds, load @ (_, polls)) in [
        (1, "Redis hits, 1,024 callers", Goal::Rate(Some(2.5)), 31, (CALLERS, 200_000)),
        (2, "Redis hit, one caller, against a bare GET", Goal::Time(Some(1.1)), 51, (1, 2_000)),
    ] {
        let ours = async || bench.expect("hit", polls, time_polls(&engine, &nodes, load, 0)).await;
        let baseline = async || time_polls(&baseline, &nodes, load, 0).await;
        bench
            .report
            .add(position, &Ratio::measure(work, goal, (rounds, polls), ours, baseline).await);
    }
}

pub(crate) async fn on_moka(bench: &Bench) {
    let (engine, nodes) = (bench.engine(MokaCache::new()).await, fleet(NODES));
    let bare = moka::sync::Cache::builder().max_capacity(2_000_000);
    let bare = bare.time_to_live(Duration::from_secs(24 * 60 * 60)).build();
    // Filled together, so that the entries of both are as scattered in memory as real ones are.
    for &node in &*nodes {
        engine.node_queries(node).await.unwrap();
        bare.insert(node, ());
    }
    let hits = async |nodes: &[NodeId]| {
        let hits = async {
            let began = Instant::now();
            for &node in nodes {
                assert!(engine.node_queries(black_box(node)).await.unwrap().is_empty());
            }
            began.elapsed()
        };
        bench.expect("hit", NODES, hits).await
    };

    // One node's entry stays in the processor's cache, so the second row is all computation.
    for (position, work, target, nodes) in [
        (3, "moka hit, against a bare moka get", Some(1.25), &*nodes),
        (4, "The same, for one node over and over", None, &vec![nodes[0]; NODES]),
    ] {
        let gets = async || {
            let began = Instant::now();
            nodes.iter().for_each(|node| assert!(bare.get(black_box(node)).is_some()));
            began.elapsed()
        };
        let (goal, hits) = (Goal::Time(target), async || hits(nodes).await);
        bench.report.add(position, &Ratio::measure(work, goal, (101, NODES), hits, gets).await);
    }

    let reads = async || {
        let began = Instant::now();
        for &node in &*nodes {
            assert!(engine.store().pending(node).await.unwrap().is_empty());
        }
        began.elapsed()
    };
    let (work, hits) = ("moka hit, against the PostgreSQL read", async || hits(&nodes).await);
    bench.report.add(5, &Ratio::measure(work, Goal::Rate(None), (3, NODES), hits, reads).await);
}
