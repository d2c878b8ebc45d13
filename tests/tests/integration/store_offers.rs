//! `SqlStore`: how much a check-in returns, and what follows when offers go unanswered.

use dispatch_queries::{
    NewQuery, NodeId, Outcome, PendingQuery, PendingWork, QueryId, QueryStore, Reported, SqlStore,
};
use dispatch_tests::{ScratchDatabase, on_both_databases};
use futures_util::future::try_join_all;

on_both_databases! {
    a_limited_check_in_has_the_oldest_queries_that_still_run,
    check_ins_that_share_a_read_each_get_their_long_query,
    a_query_that_is_never_answered_is_set_apart_on_every_instance,
    an_offer_that_is_answered_costs_no_statement,
}

const NODE: NodeId = NodeId::new(1);

async fn ask(store: &SqlStore, node: NodeId, bytes: usize) -> QueryId {
    store.create(&NewQuery::new("x".repeat(bytes)), &[node]).await.unwrap()
}

async fn answer(store: &SqlStore, id: QueryId) {
    let reported = store.report(NODE, id, Outcome::from_rows("[]").unwrap()).await;
    assert_eq!(reported.unwrap(), Reported::Stored);
}

fn ids(pending: &[PendingQuery]) -> Vec<QueryId> {
    pending.iter().map(PendingQuery::id).collect()
}

async fn a_limited_check_in_has_the_oldest_queries_that_still_run(database: ScratchDatabase) {
    let store = SqlStore::builder().limit_per_node(3, 100).connect(database.url()).await.unwrap();
    // These two have ended, and their links have not yet been cleared away.
    for ending in ["cancelled", "expired"] {
        let id = ask(&store, NODE, 500).await;
        database
            .execute(&format!("UPDATE dispatch_queries SET {ending} = 1 WHERE id = '{id}'"))
            .await;
    }
    let replies: [&[usize]; 4] = [&[500], &[60, 40], &[1, 1, 1], &[1, 2]];
    for bytes in replies.concat() {
        ask(&store, NODE, bytes).await;
    }
    assert_eq!(database.store().await.pending(NODE).await.unwrap().len(), 8);
    let outline = store.outline(NODE).await.unwrap();
    assert!(outline.len() >= 8 && outline.iter().all(|query| query.sql().is_empty()));

    for reply in replies {
        let pending = store.pending(NODE).await.unwrap();
        assert_eq!(pending.iter().map(|query| query.sql().len()).collect::<Vec<_>>(), reply);
        for query in pending {
            answer(&store, query.id()).await;
        }
    }
    assert_eq!(store.pending(NODE).await.unwrap(), []);
}

async fn check_ins_that_share_a_read_each_get_their_long_query(database: ScratchDatabase) {
    let store = SqlStore::builder().limit_per_node(3, 100).connect(database.url()).await.unwrap();
    let nodes = [1, 2, 3, 4, 5, 6].map(NodeId::new);
    let mut asked = Vec::new();
    for node in nodes {
        asked.push(ask(&store, node, NewQuery::MAX_SQL_BYTES).await);
    }
    let before = store.statements();
    let replies = try_join_all(nodes.map(|node| store.pending(node))).await.unwrap().concat();
    assert_eq!(ids(&replies), asked);
    assert!(replies.iter().all(|query| query.sql().len() == NewQuery::MAX_SQL_BYTES));
    assert!(store.statements() - before > 3, "one read loaded them all");
}

async fn a_query_that_is_never_answered_is_set_apart_on_every_instance(database: ScratchDatabase) {
    let stores = [database.store().await, database.store().await];
    let culprit = ask(&stores[0], NODE, 1).await;
    let innocent = ask(&stores[0], NODE, 2).await;
    let other_node = NodeId::new(2);
    stores[0].add_nodes(culprit, &[other_node]).await.unwrap();
    let offer = async |turn: usize| {
        let store = &stores[turn % 2];
        let pending = store.pending(NODE).await.unwrap();
        store.note_offer(NODE, &pending);
        store.flush_offers().await.unwrap();
        assert!(!pending.iter().any(PendingQuery::is_hopeless));
        ids(&pending)
    };

    // Two instances that make the same offer count it once, and an excuse undoes the count.
    let pending = stores[0].pending(NODE).await.unwrap();
    for store in &stores {
        store.note_offer(NODE, &pending);
        store.flush_offers().await.unwrap();
    }
    assert_eq!(stores[1].pending(NODE).await.unwrap()[0].unanswered_offers(), 1);
    stores[1].excuse(NODE);
    stores[1].flush_offers().await.unwrap();

    assert_eq!(offer(0).await, [culprit, innocent]);
    assert_eq!(offer(1).await, [culprit, innocent]);
    assert_eq!(offer(2).await, [culprit]);
    assert_eq!(offer(3).await, [innocent]);
    answer(&stores[0], innocent).await;
    assert_eq!(offer(4).await, [culprit]);
    database.execute("UPDATE dispatch_links SET first_offered_at = first_offered_at - 20000").await;
    assert!(stores[1].pending(NODE).await.unwrap()[0].is_hopeless());
    assert_eq!(stores[1].pending(other_node).await.unwrap()[0].unanswered_offers(), 0);
}

async fn an_offer_that_is_answered_costs_no_statement(database: ScratchDatabase) {
    let store = database.store().await;
    let id = ask(&store, NODE, 1).await;
    store.note_offer(NODE, &store.pending(NODE).await.unwrap());
    answer(&store, id).await;
    let before = store.statements();
    store.flush_offers().await.unwrap();
    assert_eq!(store.statements(), before);
}
