//! Waiting for work, on every backend and store. The engine's own tests time it, on paused time.

use std::time::Duration;

use dispatch_queries::{NewQuery, NodeId, PendingQuery, QueryId, QueryStore};
use dispatch_tests::eventually;
use futures_util::future::join_all;
use tokio::task::JoinHandle;

use super::rig::{Backend, Engine, HOUR, Rig, create, on_every_backend_and_store};

const NODE: NodeId = NodeId::new(7);

on_every_backend_and_store!(
    a_create_wakes_a_waiter_and_shutdown_releases_the_rest,
    work_that_nobody_announces_wakes_a_waiter_with_repair_or_without,
);

fn wait(engine: &Engine, node: NodeId) -> JoinHandle<Vec<QueryId>> {
    let engine = engine.clone();
    tokio::spawn(async move {
        engine.wait_for_work(node, HOUR).await.unwrap().iter().map(PendingQuery::id).collect()
    })
}

/// Returns once the waiter's first read has ended.
async fn asleep(engine: &Engine, node: NodeId) -> JoinHandle<Vec<QueryId>> {
    let (before, waiter) = (engine.store().statements(), wait(engine, node));
    eventually("its first read", async || engine.store().statements() > before).await;
    engine.node_queries(NodeId::new(-node.get())).await.unwrap();
    waiter
}

async fn woken(waiter: JoinHandle<Vec<QueryId>>) -> Vec<QueryId> {
    eventually("the waiter to return", async || waiter.is_finished()).await;
    waiter.await.unwrap()
}

async fn a_create_wakes_a_waiter_and_shutdown_releases_the_rest(rig: Rig) {
    let engine = rig.engine().await;
    let (waiter, other) = (asleep(&engine, NODE).await, asleep(&engine, NodeId::new(8)).await);
    let query = create(&engine, &[NODE]).await;
    assert_eq!(woken(waiter).await, [query]);
    assert!(!other.is_finished());
    engine.shutdown().await;
    assert_eq!(woken(other).await, []);
}

async fn work_that_nobody_announces_wakes_a_waiter_with_repair_or_without(rig: Rig) {
    let builder = async || rig.builder().await.max_staleness(Duration::from_millis(250));
    let engines = [builder().await.start().await, builder().await.without_repair()];
    for (node, engine) in (1..).map(NodeId::new).zip(engines.map(Result::unwrap)) {
        let waiter = asleep(&engine, node).await;
        let query = engine.store().create(&NewQuery::new("SELECT 1"), &[node]).await.unwrap();
        assert_eq!(woken(waiter).await, [query]);
    }
}

#[tokio::test]
async fn a_query_to_more_waiters_than_any_queue_holds_is_served_in_merged_reads() {
    let rig = Rig { backend: Backend::null(), database: dispatch_tests::ScratchDatabase::sqlite() };
    let (engine, nodes) = (rig.engine().await, (1..=20_000).map(NodeId::new).collect::<Vec<_>>());
    let before = engine.store().statements();
    let waiters: Vec<_> = nodes.iter().map(|&node| wait(&engine, node)).collect();
    // Turns go in order, so this one's comes after every other's.
    let last = wait(&engine, NodeId::new(0));
    create(&engine, &[NodeId::new(0)]).await;
    woken(last).await;

    let query = create(&engine, &nodes).await;
    assert!(join_all(waiters).await.into_iter().all(|work| work.unwrap() == [query]));
    let statements = engine.store().statements() - before;
    assert!(statements < 1_000, "{statements} statements for 40,000 reads");
}
