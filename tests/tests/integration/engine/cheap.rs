//! The Cheap promise: 10,000 warm, idle nodes cost at most 50 statements a minute.
//!
//! One test counts the engine's reads on paused time. The other shows that each is one statement.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{
    NewQuery, NodeId, Outcome, PendingWork, Queries, QueryStore, Revision, defaults,
};
use dispatch_tests::{ScratchDatabase, on_both_databases};

use super::idle_store::IdleStore;

const FLEET: i64 = 10_000;

async fn poll(engine: &Queries<MokaCache, IdleStore>, nodes: impl Iterator<Item = i64>) {
    for node in nodes {
        assert!(engine.node_queries(NodeId::new(node)).await.unwrap().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_fleet_costs_at_most_fifty_reads_a_minute_as_its_markers_expire() {
    const MINUTE: Duration = Duration::from_secs(60);
    fastrand::seed(1);
    let engine = Queries::start(MokaCache::new(), IdleStore::default()).await;
    let take_reads = || engine.store().reads.swap(0, SeqCst);
    // The worst start: every marker is stored at one instant.
    poll(&engine, 0..FLEET).await;
    take_reads();

    let take_repair_reads = || engine.store().repair_reads.swap(0, SeqCst);
    take_repair_reads();

    // Hits cost nothing, so this is repair and the spot check.
    for _ in 0..10 {
        tokio::time::sleep(MINUTE).await;
        poll(&engine, 0..FLEET).await;
    }
    let (reads, repair_reads) = (take_reads(), take_repair_reads());
    assert!(reads <= 10 * 50 && repair_reads <= 10 * 32, "{reads}, {repair_reads}");

    // Polling each minute would take 15 million check-ins. Polling each hour spares only hits:
    // a marker that expires costs one read either way.
    let mut reads_by_hour = Vec::new();
    let mut refills = 0;
    for _ in 0..26 {
        for minute in 0..60 {
            tokio::time::sleep(MINUTE).await;
            let before = engine.store().reads.load(SeqCst);
            poll(&engine, (minute..FLEET).step_by(60)).await;
            refills += engine.store().reads.load(SeqCst) - before;
        }
        reads_by_hour.push(take_reads());
    }
    assert!(reads_by_hour.iter().all(|&reads| reads <= 50 * 60), "{reads_by_hour:?}");
    println!("reads in each hour: {reads_by_hour:?}");
    assert!(refills >= FLEET as u64, "only {refills} markers expired");
}

on_both_databases!(each_read_for_an_idle_fleet_is_one_statement);

async fn each_read_for_an_idle_fleet_is_one_statement(database: ScratchDatabase) {
    let (store, node) = (database.store().await, NodeId::new(7));
    let query = store.create(&NewQuery::new("SELECT 1"), &[node]).await.unwrap();
    store.report(node, query, Outcome::from_error("no")).await.unwrap();

    let before = store.statements();
    store.pending(node).await.unwrap();
    assert_eq!(store.statements() - before, 1);
    store.newest_revision().await.unwrap();
    assert_eq!(store.statements() - before, 2);
    store.pending_nodes(Revision::ZERO, None, defaults::PAGE_SIZE).await.unwrap();
    assert_eq!(store.statements() - before, 3);
}
