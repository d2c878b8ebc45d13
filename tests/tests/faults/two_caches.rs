//! Two instances, each with a moka cache of its own, over one database. Neither gets the other's
//! invalidations, so only repair keeps their markers right.

use std::convert::identity;

use dispatch_cache_moka::MokaCache;
use dispatch_queries::SqlStore;
use dispatch_tests::eventually;

use crate::{
    checker::History,
    instance::Instance,
    workload::{BOUNDS, Workload},
};

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    each_gets_the_others_queries(&format!("sqlite://{}/db", folder.path().display())).await;
}

async fn each_gets_the_others_queries(url: &str) {
    let history = History::new(BOUNDS);
    let start = async |name| {
        let store = SqlStore::connect(url).await.unwrap();
        Instance::start(&history, name, MokaCache::new(), store, identity).await
    };
    let workload = Workload::start(&history, &[start("a").await, start("b").await]).await;
    eventually("a marker to hide a query", async || history.judge().unwrap().hidden > 0).await;
    workload.finish().await;
}
