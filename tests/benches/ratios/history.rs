//! A miss on a database with a long history, against one on an empty database.

use std::sync::Arc;

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{NewQuery, Reported};
use dispatch_tests::measure::{Goal, Ratio, time_calls};

use crate::bench::{Bench, Engine, SQL, fleet, rows, time_polls};

const NODES: usize = 100_000;
const QUERIES: usize = 100;
const MISSES: usize = 1_000;

pub(crate) async fn run(bench: &Bench) {
    let (old, new) = (bench.engine(MokaCache::new()).await, bench.engine(MokaCache::new()).await);
    for _ in 0..QUERIES {
        ask_and_answer(&old).await;
    }

    // Each round takes new nodes, so none profits from an earlier read of the same rows.
    let misses = |engine: Engine<MokaCache>| {
        let (nodes, mut polled) = (fleet(NODES), 0);
        async move || {
            let nodes = nodes[polled..][..MISSES].into();
            polled += MISSES;
            bench.expect("miss", MISSES, time_polls(&engine, &nodes, (1, MISSES), 0)).await
        }
    };
    let (work, goal) = ("A miss, 10 million answered links against none", Goal::Time(Some(1.5)));
    bench.report.add(10, &Ratio::measure(work, goal, (21, MISSES), misses(old), misses(new)).await);
}

/// Goes through the engine, so the tables are left as real use would leave them.
async fn ask_and_answer(engine: &Engine<MokaCache>) {
    let nodes = fleet(NODES);
    let id = engine.create(NewQuery::new(SQL), &nodes).await.unwrap().id();
    time_calls(2_048, NODES, |share| {
        let (engine, nodes) = (Arc::clone(engine), Arc::clone(&nodes));
        async move {
            for node in share.map(|index| nodes[index]) {
                assert_eq!(engine.report(node, id, rows()).await.unwrap(), Reported::Stored);
            }
        }
    })
    .await;
}
