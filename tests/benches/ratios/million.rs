//! One query to a million nodes, each of which has a marker in Redis.

use dispatch_queries::NewQuery;
use dispatch_tests::measure::{Goal, Ratio};

use crate::{
    baseline,
    bench::{Bench, SQL, fleet},
    invalidation::{OUR_PREFIX, time_on_marked_fleet},
};

const NODES: usize = 1_000_000;

pub(crate) async fn run(bench: &Bench) {
    let mut nodes = fleet(NODES).to_vec();
    nodes.sort_unstable();
    let ours = async || {
        let (engine, _) = bench.rivals().await;
        let create = async {
            assert!(engine.create(NewQuery::new(SQL), &nodes).await.unwrap().invalidated());
        };
        time_on_marked_fleet(bench, OUR_PREFIX, NODES, create).await
    };
    let baseline = async || {
        let (_, baseline) = bench.rivals().await;
        let create = async { _ = baseline.create(&nodes).await };
        time_on_marked_fleet(bench, baseline::PREFIX, NODES, create).await
    };
    let (work, goal) = ("Creating a query for a million marked nodes", Goal::Time(None));
    bench.report.add(21, &Ratio::measure(work, goal, (3, 1), ours, baseline).await);
}
