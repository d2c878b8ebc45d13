//! Invalidating many pages through a cache that takes its time, measured exactly on paused time.

use std::time::Duration;

use dispatch_histories::{
    checker::History,
    fakes::{CacheServer, DatabaseServer, Network, Weather, pause},
    instance::Instance,
};
use dispatch_queries::NodeId;
use tokio::time::Instant;

use crate::cache_outages::DEFAULTS;

const PAGES: u64 = 100;
const PAGE_SIZE: usize = 2;

/// An engine whose cache and database take so many milliseconds for each call, and its fleet.
async fn start(cache_latency: u64, database_latency: u64) -> (Instance, Vec<NodeId>) {
    let [to_cache, to_database] = [cache_latency, database_latency].map(|latency| {
        let network = Network::default();
        network.set(Weather { latency, ..Weather::default() });
        network
    });
    let cache = CacheServer::default().client(&to_cache);
    let store = DatabaseServer::default().client(&to_database);
    let history = History::new(DEFAULTS);
    let instance = Instance::start(&history, "cache", cache, store, |it| it.page_size(PAGE_SIZE));
    (instance.await, (0..PAGES as i64 * PAGE_SIZE as i64).map(NodeId::new).collect())
}

#[tokio::test(start_paused = true)]
async fn a_create_waits_for_four_pages_at_a_time() {
    let (instance, fleet) = start(10, 0).await;
    let began = Instant::now();
    instance.create(&fleet).await.unwrap();
    assert_eq!(began.elapsed(), Duration::from_millis(PAGES / 4 * 10));
}

/// Deleting its pages would take a catch-up 15 s.
#[tokio::test(start_paused = true)]
async fn a_slow_cache_does_not_make_repair_overdue() {
    let (instance, fleet) = start(600, 20).await;
    instance.create(&fleet).await.unwrap();
    for _ in 0..1_000 {
        pause(10).await;
        assert!(!instance.health().repair_overdue());
    }
}
