//! Creating a query, delivering it and committing its results.

use std::time::Instant;

use dispatch_cache_null::NullCache;
use dispatch_queries::{NewQuery, QueryState, Reported};
use dispatch_tests::measure::{Goal, Ratio};

use crate::bench::{Bench, CALLERS, SQL, fleet, rows, time_polls};

pub(crate) async fn whole_query(bench: &Bench) {
    const NODES: usize = 10_000;
    let ((engine, baseline), nodes) = (bench.rivals().await, fleet(NODES));
    let every_node = (CALLERS, NODES);
    let ours = async || {
        time_polls(&engine, &nodes, every_node, 0).await;
        let began = Instant::now();
        let id = engine.create(NewQuery::new(SQL), &nodes).await.unwrap().id();
        time_polls(&engine, &nodes, every_node, 1).await;
        let time = began.elapsed();
        assert_eq!(engine.store().status(id).await.unwrap().state(), QueryState::Completed);
        time
    };
    let baseline = async || {
        time_polls(&baseline, &nodes, every_node, 0).await;
        let began = Instant::now();
        baseline.create(&nodes).await;
        let creating = began.elapsed();
        baseline.analyze().await;
        creating + time_polls(&baseline, &nodes, every_node, 1).await
    };
    let (work, goal) = ("One query to 10,000 nodes, all answers committed", Goal::Rate(Some(10.0)));
    bench.report.add(8, &Ratio::measure(work, goal, (3, NODES), ours, baseline).await);
}

pub(crate) async fn one_result(bench: &Bench) {
    const RESULTS: usize = 100;
    let reporter = async |targets| {
        let (engine, nodes) = (bench.engine(NullCache).await, fleet(targets));
        let id = engine.create(NewQuery::new(SQL), &nodes).await.unwrap().id();
        let mut answered = 0;
        async move || {
            let began = Instant::now();
            for &node in &nodes[answered..][..RESULTS] {
                assert_eq!(engine.report(node, id, rows()).await.unwrap(), Reported::Stored);
            }
            answered += RESULTS;
            began.elapsed()
        }
    };
    let (many, few) = (reporter(100_000).await, reporter(10_000).await);
    let (work, goal) = ("One result, 100,000 targets against 10,000", Goal::Time(Some(1.2)));
    bench.report.add(9, &Ratio::measure(work, goal, (21, RESULTS), many, few).await);
}
