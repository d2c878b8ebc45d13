//! One query to a million nodes, each of which has a marker in Redis.

use std::time::Duration;

use dispatch_queries::NewQuery;
use dispatch_tests::measure::{Goal, Ratio};
use tokio::time::{Instant, sleep};

use crate::{
    baseline,
    bench::{Bench, SQL, fleet},
    invalidation::{OUR_PREFIX, time_on_marked_fleet},
};

const NODES: usize = 1_000_000;
/// After a create, long enough for the catch-up that covers it to be overdue, if it ever is.
const AFTERMATH: Duration = Duration::from_secs(6);

pub(crate) async fn run(bench: &Bench) {
    let mut nodes = fleet(NODES).to_vec();
    nodes.sort_unstable();
    let mut longest_off = Duration::ZERO;
    let ours = async || {
        let (engine, _) = bench.rivals().await;
        let create = async {
            assert!(engine.create(NewQuery::new(SQL), &nodes).await.unwrap().invalidated());
        };
        let create = time_on_marked_fleet(bench, OUR_PREFIX, NODES, create);
        let (time, off) = time_overdue(|| engine.health().repair_overdue(), create).await;
        longest_off = longest_off.max(off);
        time
    };
    let baseline = async || {
        let (_, baseline) = bench.rivals().await;
        let create = async { _ = baseline.create(&nodes).await };
        time_on_marked_fleet(bench, baseline::PREFIX, NODES, create).await
    };
    let (work, goal) = ("Creating a query for a million marked nodes", Goal::Time(None));
    bench.report.add(21, &Ratio::measure(work, goal, (3, 1), ours, baseline).await);
    println!("| The longest that it turned the cache off | {longest_off:.1?} | | | |");
}

/// Runs `work`, and adds up the time for which repair is overdue during it and after it.
async fn time_overdue<T>(
    is_overdue: impl Fn() -> bool,
    work: impl Future<Output = T>,
) -> (T, Duration) {
    let mut overdue = Duration::ZERO;
    let work = async {
        let value = work.await;
        sleep(AFTERMATH).await;
        while is_overdue() {
            sleep(AFTERMATH / 10).await;
        }
        value
    };
    let count = async {
        loop {
            let began = Instant::now();
            sleep(Duration::from_millis(10)).await;
            if is_overdue() {
                overdue += began.elapsed();
            }
        }
    };
    let value = tokio::select! { value = work => value, never = count => never };
    (value, overdue)
}
