//! What is cached and what is not, on every backend and store.

use std::time::Duration;

use dispatch_queries::{DispatchCache, ErrorKind, NewQuery, NodeId, Outcome, QueryStore};
use dispatch_tests::eventually;

use super::rig::{
    CheckIn::{Hit, Read},
    Engine, Rig, check_in, create, on_every_backend_and_store,
};

const NODE: NodeId = NodeId::new(7);
const OTHER: NodeId = NodeId::new(8);

on_every_backend_and_store!(
    an_empty_answer_is_cached,
    work_is_never_cached,
    a_create_or_an_add_is_seen_at_the_next_check_in,
    a_second_engine_shares_markers_and_sees_a_create,
    a_database_error_is_not_cached,
    a_create_that_invalidates_nothing_is_seen_within_the_bound,
    a_new_engine_lists_the_nodes_with_work_before_it_believes_a_marker,
);

/// The node is idle, and has checked in since its last work.
async fn expect_warm(rig: &Rig, engine: &Engine, node: NodeId) {
    assert_eq!(check_in(engine, node).await, if rig.retains() { Hit } else { Read(vec![]) });
}

async fn warm(rig: &Rig, engine: &Engine, node: NodeId) {
    assert_eq!(check_in(engine, node).await, Read(vec![]));
    expect_warm(rig, engine, node).await;
}

async fn is_marked(engine: &Engine, node: NodeId) -> bool {
    engine.cache().has_no_pending_queries(node).await.unwrap()
}

async fn an_empty_answer_is_cached(rig: Rig) {
    let engine = rig.engine().await;
    warm(&rig, &engine, NODE).await;
    assert_eq!(is_marked(&engine, NODE).await, rig.retains());
    assert_eq!(check_in(&engine, OTHER).await, Read(vec![]));
}

async fn work_is_never_cached(rig: Rig) {
    let engine = rig.engine().await;
    let queries = [create(&engine, &[NODE]).await, create(&engine, &[NODE]).await];
    for answered in 0..queries.len() {
        for _ in 0..2 {
            assert_eq!(check_in(&engine, NODE).await, Read(queries[answered..].to_vec()));
            assert!(!is_marked(&engine, NODE).await);
        }
        engine.report(NODE, queries[answered], Outcome::from_rows("[]").unwrap()).await.unwrap();
    }
    warm(&rig, &engine, NODE).await;
}

async fn a_create_or_an_add_is_seen_at_the_next_check_in(rig: Rig) {
    let engine = rig.engine().await;
    warm(&rig, &engine, NODE).await;
    warm(&rig, &engine, OTHER).await;

    let query = create(&engine, &[NODE]).await;
    assert_eq!(check_in(&engine, NODE).await, Read(vec![query]));
    expect_warm(&rig, &engine, OTHER).await;

    engine.create_node_queries(query, &[OTHER]).await.unwrap();
    assert_eq!(check_in(&engine, OTHER).await, Read(vec![query]));
}

async fn a_second_engine_shares_markers_and_sees_a_create(rig: Rig) {
    let (first, second) = (rig.engine().await, rig.engine().await);
    warm(&rig, &first, NODE).await;
    expect_warm(&rig, &second, NODE).await;

    let query = create(&first, &[NODE]).await;
    assert_eq!(check_in(&second, NODE).await, Read(vec![query]));
}

async fn a_database_error_is_not_cached(rig: Rig) {
    let engine = rig.engine().await;
    let query = create(&engine, &[NODE]).await;

    rig.database.execute("ALTER TABLE dispatch_links RENAME TO elsewhere").await;
    for node in [NODE, NODE, OTHER, OTHER] {
        assert_eq!(engine.node_queries(node).await.unwrap_err().kind(), ErrorKind::Database);
        assert!(!is_marked(&engine, node).await);
    }

    rig.database.execute("ALTER TABLE elsewhere RENAME TO dispatch_links").await;
    assert_eq!(check_in(&engine, NODE).await, Read(vec![query]));
    warm(&rig, &engine, OTHER).await;
}

async fn a_create_that_invalidates_nothing_is_seen_within_the_bound(rig: Rig) {
    let bound = Duration::from_millis(250);
    let engine = rig.builder().await.max_staleness(bound).start().await.unwrap();
    eventually("a marker", async || {
        engine.node_queries(NODE).await.unwrap();
        is_marked(&engine, NODE).await == rig.retains()
    })
    .await;

    let query = engine.store().create(&NewQuery::new("SELECT 1"), &[NODE]).await.unwrap();
    tokio::time::sleep(bound).await;
    assert_eq!(check_in(&engine, NODE).await, Read(vec![query]));
}

async fn a_new_engine_lists_the_nodes_with_work_before_it_believes_a_marker(rig: Rig) {
    let old = rig.engine().await;
    warm(&rig, &old, NODE).await;
    warm(&rig, &old, OTHER).await;
    let query = old.store().create(&NewQuery::new("SELECT 1"), &[NODE]).await.unwrap();
    drop(old);

    let new = rig.engine().await;
    assert_eq!(check_in(&new, NODE).await, Read(vec![query]));
    expect_warm(&rig, &new, OTHER).await;
}
