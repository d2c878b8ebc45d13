//! `SqlStore`: a query's targets, its results by kind, and overruns.

use std::time::Duration;

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{
    Enrollment, ErrorKind, NewQuery, NodeId, NodeRegistry, Outcome, PageRequest, Queries, QueryId,
    QueryResult, QueryStore, Reported, ResultFilter, SqlStore, TargetState, tables::Tables,
};
use dispatch_tests::{ScratchDatabase, eventually, on_both_databases};

on_both_databases! {
    each_target_has_its_state_even_after_the_query_has_ended,
    a_filter_finds_its_results_and_says_how_far_it_looked,
    a_first_overrun_marks_only_that_nodes_link,
    a_recall_reaches_every_instance_and_no_listing,
    recalls_run_out_and_leave_nothing_behind,
}

const NODES: [NodeId; 2] = [NodeId::new(1), NodeId::new(2)];

fn rows(json: &str) -> Outcome {
    Outcome::from_rows(json).unwrap()
}

async fn create(store: &SqlStore, nodes: &[NodeId]) -> QueryId {
    store.create(&NewQuery::new("SELECT 1"), nodes).await.unwrap()
}

async fn enroll(registry: &NodeRegistry, count: usize) -> Vec<NodeId> {
    let mut nodes = Vec::new();
    for number in 0..count {
        nodes.push(registry.enroll(Enrollment::new(number.to_string())).await.unwrap().node());
    }
    nodes
}

async fn each_target_has_its_state_even_after_the_query_has_ended(database: ScratchDatabase) {
    let store = database.store().await;
    let registry = NodeRegistry::start(store.clone()).await;
    let nodes = enroll(&registry, 4).await;
    let id = create(&store, &nodes[1..]).await;
    store.add_nodes(id, &nodes[..1]).await.unwrap();
    store.report(nodes[2], id, Outcome::from_error("no")).await.unwrap();
    store.report(nodes[1], id, rows("[]")).await.unwrap();
    registry.remove(nodes[3]).await.unwrap();

    let expected = [
        (nodes[0], TargetState::Unanswered, false),
        (nodes[1], TargetState::Succeeded, false),
        (nodes[2], TargetState::Failed, false),
        (nodes[3], TargetState::Failed, true),
    ];
    for _ in 0..2 {
        let targets = store.targets(id).await.unwrap();
        let targets = targets.iter().map(|it| (it.node(), it.state(), it.is_removed()));
        assert_eq!(targets.collect::<Vec<_>>(), expected);
        store.cancel(id).await.unwrap();
    }
    let tables = Tables::of(&store);
    let mut connection = tables.read().await.unwrap();
    assert_eq!(connection.outcome(id, nodes[1]).await.unwrap(), Some(rows("[]")));
    assert_eq!(connection.outcome(id, nodes[0]).await.unwrap(), None);

    let running = create(&store, &nodes[..1]).await;
    assert_eq!(store.missing_queries(&[id, running]).await.unwrap(), []);
    store.purge(Duration::ZERO).await.unwrap();
    assert_eq!(store.missing_queries(&[id, running]).await.unwrap(), [id]);
    assert_eq!(store.targets(id).await.unwrap_err().kind(), ErrorKind::NotFound);
}

async fn a_filter_finds_its_results_and_says_how_far_it_looked(database: ScratchDatabase) {
    let store = database.store().await;
    let registry = NodeRegistry::start(store.clone()).await;
    let nodes = enroll(&registry, 6).await;
    let id = create(&store, &nodes).await;
    let outcomes = [
        rows(r#"[{"a": "1"}]"#),
        Outcome::from_error("{"),
        rows(&format!("[{}]", " ".repeat(300))),
        rows(r#"[{"a": "2"}]"#),
        rows("[ ]"),
    ];
    for (&node, outcome) in nodes.iter().zip(outcomes) {
        store.report(node, id, outcome).await.unwrap();
    }
    let all = store.results(id, PageRequest::new()).await.unwrap().into_items();
    let filtered =
        async |filter, request| store.filtered_results(id, filter, request).await.unwrap();

    let failed = filtered(ResultFilter::Failed, PageRequest::new()).await;
    assert_eq!(failed.page().items(), &all[1..2]);
    assert_eq!((failed.page().next(), failed.read_to()), (None, all[4].cursor()));

    let mut found = Vec::new();
    let mut after = None;
    loop {
        let page = filtered(ResultFilter::WithRows, PageRequest::new().limit(1).after(after)).await;
        found.extend(page.page().items().iter().map(QueryResult::node));
        after = page.page().next();
        if after.is_none() {
            break;
        }
        assert_eq!(after, Some(page.read_to()));
    }
    assert_eq!(found, [nodes[0], nodes[3]]);

    // The node whose answer had no rows turns out to be several machines.
    for _ in 0..3 {
        registry.enroll(Enrollment::new("4")).await.unwrap();
    }
    let contested = async |after, up_to| registry.contested_among_results(id, after, up_to).await;
    assert_eq!(contested(None, all[4].cursor()).await.unwrap(), [nodes[4]]);
    assert_eq!(contested(None, all[3].cursor()).await.unwrap(), []);
    assert_eq!(contested(Some(all[4].cursor()), all[4].cursor()).await.unwrap(), []);

    // With more clones than a range has results, each range still gives just its own.
    for host in ["0", "3", "5"] {
        for _ in 0..3 {
            registry.enroll(Enrollment::new(host)).await.unwrap();
        }
    }
    assert_eq!(contested(None, all[1].cursor()).await.unwrap(), [nodes[0]]);
    assert_eq!(contested(Some(all[0].cursor()), all[2].cursor()).await.unwrap(), []);
    assert_eq!(contested(Some(all[2].cursor()), all[4].cursor()).await.unwrap(), nodes[3..5]);
    assert_eq!(contested(None, all[4].cursor()).await.unwrap(), [nodes[0], nodes[3], nodes[4]]);
    assert_eq!(contested(Some(all[4].cursor()), all[0].cursor()).await.unwrap(), []);

    let unknown =
        store.filtered_results(QueryId::unique(), ResultFilter::Failed, PageRequest::new());
    assert_eq!(unknown.await.unwrap_err().kind(), ErrorKind::NotFound);
}

type Engine = Queries<MokaCache, SqlStore>;

async fn instance(database: &ScratchDatabase) -> Engine {
    let builder = Queries::builder(MokaCache::new(), database.store().await);
    builder.max_staleness(Duration::from_millis(250)).start().await.unwrap()
}

/// Each pending query's id, whether it has overrun, and whether it is a recall.
async fn backlog(engine: &Engine, node: NodeId) -> Vec<(QueryId, bool, bool)> {
    let pending = engine.node_queries(node).await.unwrap();
    pending.iter().map(|it| (it.id(), it.has_overrun(), it.is_recall())).collect()
}

async fn a_first_overrun_marks_only_that_nodes_link(database: ScratchDatabase) {
    let engine = instance(&database).await;
    let other = instance(&database).await;
    let [slow, fast] = NODES;
    let large = other.create(NewQuery::new("large"), &NODES).await.unwrap().id();
    let small = other.create(NewQuery::new("small"), &NODES).await.unwrap().id();
    let unmarked = [(large, false, false), (small, false, false)];

    engine.record_overrun(slow, &[large]).await.unwrap();
    assert_eq!(backlog(&other, slow).await, [(large, true, false), (small, false, false)]);
    assert_eq!(backlog(&other, fast).await, unmarked);
    engine.forget_overrun(slow, &[large]).await.unwrap();
    assert_eq!(backlog(&other, slow).await, unmarked);

    engine.record_overrun(slow, &[large]).await.unwrap();
    assert_eq!(other.report(slow, large, rows("[]")).await.unwrap(), Reported::Stored);
    assert_eq!(backlog(&other, slow).await, [(small, false, false)]);

    let too_many = engine.record_overrun(slow, &vec![large; 10_001]).await;
    assert_eq!(too_many.unwrap_err().kind(), ErrorKind::InvalidInput);
}

async fn a_recall_reaches_every_instance_and_no_listing(database: ScratchDatabase) {
    let engine = instance(&database).await;
    let other = instance(&database).await;
    let store = engine.store();
    let registry = NodeRegistry::start(store.clone()).await;
    let [slow, fast] = enroll(&registry, 2).await[..] else { unreachable!() };
    let id = engine.create(NewQuery::new("large"), &[slow, fast]).await.unwrap().id();
    engine.report(slow, id, Outcome::from_error("too large")).await.unwrap();
    // Both now hold a marker for the node.
    assert_eq!(backlog(&engine, slow).await, []);
    assert_eq!(backlog(&other, slow).await, []);

    for _ in 0..2 {
        engine.record_overrun(slow, &[id, id]).await.unwrap();
    }
    let recalled = [(id, true, true)];
    assert_eq!(backlog(&engine, slow).await, recalled);
    eventually("the other instance", async || backlog(&other, slow).await == recalled).await;
    assert_eq!(engine.report(slow, id, rows("[]")).await.unwrap(), Reported::NotPending);
    assert_eq!(store.queries(PageRequest::new()).await.unwrap().items().len(), 1);
    assert_eq!(store.unanswered(id, PageRequest::new()).await.unwrap().items(), [fast]);
    assert_eq!(store.targets(id).await.unwrap().len(), 2);

    // It outlasts its query, and does not stand in the way of a removal.
    store.cancel(id).await.unwrap();
    assert_eq!(store.purge(Duration::ZERO).await.unwrap(), 1);
    assert_eq!(backlog(&other, slow).await, recalled);
    registry.remove(slow).await.unwrap();
    other.forget_overrun(slow, &[id]).await.unwrap();
    assert_eq!(backlog(&engine, slow).await, []);
}

async fn recalls_run_out_and_leave_nothing_behind(database: ScratchDatabase) {
    let engine = instance(&database).await;
    let [lapsed, forgotten] = NODES;
    let ids = [QueryId::unique(), QueryId::unique()];
    for node in NODES {
        engine.record_overrun(node, &ids).await.unwrap();
    }
    let rows =
        "SELECT (SELECT count(*) FROM dispatch_links) + (SELECT count(*) FROM dispatch_batches)";
    engine.store().expire().await.unwrap();
    assert_eq!(database.number(rows).await, 6);

    engine.forget_overrun(forgotten, &ids).await.unwrap();
    database.execute("UPDATE dispatch_links SET expires_at = 1").await;
    assert_eq!(backlog(&engine, lapsed).await, []);
    assert_eq!(engine.store().expire().await.unwrap(), 0);
    assert_eq!(database.number(rows).await, 0);
}
