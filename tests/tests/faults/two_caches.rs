//! Two instances, each with a moka cache of its own, over one database. Neither gets the other's
//! invalidations, so only the catch-up keeps their markers right.

use dispatch_histories::{checker::History, instance::Instance};
use dispatch_tests::{ScratchDatabase, eventually};

use crate::workload::{Workload, without_sweeps};

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite() {
    each_gets_the_others_queries(ScratchDatabase::sqlite()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn on_postgres() {
    each_gets_the_others_queries(ScratchDatabase::postgres()).await;
}

async fn each_gets_the_others_queries(database: ScratchDatabase) {
    let history = History::new(without_sweeps());
    let instances = Instance::two_with_own_caches(&history, database.url()).await;
    let workload = Workload::start(&history, &instances).await;
    // The load's nodes soon reach the writer's own instance. These only ever ask the other.
    for (writer, reader) in instances.iter().zip(instances.iter().rev()) {
        eventually("a marker to hide the other instance's query", async || {
            let node = workload.warm_node().await;
            writer.create(&[node]).await.unwrap();
            let hidden = reader.check_in(node).await.unwrap().hit;
            let delivered = async || !reader.serve(node).await.unwrap().queries.is_empty();
            eventually("the query", delivered).await;
            hidden
        })
        .await;
    }
    workload.finish().await;
}
