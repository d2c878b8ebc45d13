//! What the tables hold from 0.3 on. It has nodes and queries of its own, after the others.

use std::time::Duration;

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{
    Enrollment, NewQuery, NodeId, NodeRegistry, Outcome, PageRequest, Queries, QueryFilter,
    QueryResult, QueryState, QueryStatus, QueryStore, Scope, SqlStore, StandingQueries, Target,
};
use dispatch_tests::eventually;
use serde_json::json;

const TILL: NodeId = NodeId::new(4);
const CLOSED: NodeId = NodeId::new(5);
const CLONES: NodeId = NodeId::new(6);
const TARGET: &str = r#"{"region": "Köln"}"#;

pub(super) async fn fill(store: &SqlStore, registry: &NodeRegistry) {
    let till = Enrollment::new("id-till").hostname("till-old").details(details("till-old", 1));
    registry.enroll(till.tags(["shops"]).secret_id(7)).await.unwrap();
    registry.enroll(Enrollment::new("id-closed").tags(["shops"])).await.unwrap();
    registry.enroll(Enrollment::new("id-clones")).await.unwrap();

    let hunt = NewQuery::new("hunt").named("Übersicht").targeted_as(TARGET).within(&shops());
    let hunt = store.create(&hunt, &[TILL, CLOSED]).await.unwrap();
    for node in [TILL, CLOSED] {
        store.report(node, hunt, Outcome::from_rows("[]").unwrap()).await.unwrap();
    }
    registry.remove(CLOSED).await.unwrap();

    // The new name must begin in a later millisecond than the answer.
    tokio::time::sleep(Duration::from_millis(2)).await;
    registry.refresh_details(TILL, &details("till-new", 1)).unwrap();
    for start_time in [1, 2, 1, 2, 1, 2] {
        registry.refresh_details(CLONES, &details("clone", start_time)).unwrap();
        registry.flush().await.unwrap();
    }

    let engine = Queries::start(MokaCache::new(), store.clone()).await;
    let rerun = engine.create(NewQuery::new("rerun").rerun_of(hunt), &[TILL]).await.unwrap().id();
    store.note_offer(TILL, &engine.node_queries(TILL).await.unwrap());
    store.flush_offers().await.unwrap();
    engine.record_overrun(TILL, &[hunt, rerun]).await.unwrap();

    let watcher = StandingQueries::start(engine.clone(), registry.clone());
    watcher.create(NewQuery::new("standing"), &Target::matching().tags(["shops"])).await.unwrap();
    engine.shutdown().await;
}

pub(super) async fn assert_whole(store: &SqlStore, queries: &[QueryStatus]) {
    let [standing, rerun, hunt] = queries else { panic!("{queries:?}") };
    assert_eq!((hunt.name(), hunt.target()), (Some("Übersicht"), Some(TARGET)));
    assert_eq!((rerun.rerun_of(), hunt.reruns()), (Some(hunt.id()), &[rerun.id()][..]));
    let by_name = QueryFilter::new().containing("übersicht");
    let found = store.find_queries(&by_name, PageRequest::new()).await.unwrap();
    assert_eq!(found.items().iter().map(QueryStatus::id).collect::<Vec<_>>(), [hunt.id()]);

    // Only a query that was made within a scope shows its target there.
    let team = store.within(&shops());
    assert_eq!(team.status(hunt.id()).await.unwrap().target(), Some(TARGET));
    let results = team.results(hunt.id(), PageRequest::new()).await.unwrap().into_items();
    assert_eq!(results.iter().map(QueryResult::node).collect::<Vec<_>>(), [TILL, CLOSED]);

    let backlog = store.outline(TILL).await.unwrap();
    let link = |query: &QueryStatus| backlog.iter().find(|it| it.id() == query.id()).unwrap();
    assert!(link(hunt).is_recall());
    assert_eq!((link(rerun).has_overrun(), link(rerun).unanswered_offers()), (true, 1));
    assert_eq!((link(standing).has_overrun(), link(standing).unanswered_offers()), (false, 0));

    let registry = NodeRegistry::builder(store.clone()).max_staleness(Duration::from_millis(200));
    let registry = registry.start().await.unwrap();
    assert_nodes_are_whole(&registry, &results[0]).await;

    assert!(standing.is_standing());
    assert_eq!((standing.state(), standing.expected()), (QueryState::Running, 1));
    let engine = Queries::start(MokaCache::new(), store.clone()).await;
    let newcomer = registry.enroll(Enrollment::new("id-kiosk").tags(["shops"])).await.unwrap();
    let _watcher = StandingQueries::start(engine.clone(), registry);
    eventually("the standing query to reach a new node", async || {
        let pending = engine.node_queries(newcomer.node()).await.unwrap();
        pending.iter().any(|query| query.id() == standing.id())
    })
    .await;
    engine.shutdown().await;
}

async fn assert_nodes_are_whole(registry: &NodeRegistry, tills_result: &QueryResult) {
    for host in ["till-new", "pc-till-new", "sn-till-new", "uuid-till-new"] {
        assert_eq!(registry.resolve(&Target::matching().hosts([host])).await.unwrap(), [TILL]);
    }
    let then = registry.find_as_of(&[(TILL, tills_result.answered_at())]).await.unwrap();
    assert_eq!(then[0].as_ref().unwrap().hostname(), "till-old");
    let is_changed = registry.refresh_details(TILL, &details("till-new", 1)).unwrap();
    assert!(!is_changed, "the digest of the same details differs");
    assert!(registry.find(&[CLONES]).await.unwrap()[0].is_contested());

    // The node loses its secret's tag, and its secret is known, so it keeps a guarded one.
    registry.tag(TILL, "guarded").await.unwrap();
    let again = Enrollment::new("id-till").secret_id(7).guarded_tags(["guarded"]);
    registry.enroll(again).await.unwrap();
    assert_eq!(registry.find(&[TILL]).await.unwrap()[0].tags(), ["guarded"]);
}

fn shops() -> Scope {
    Scope::tags(["shops"]).unwrap()
}

fn details(hostname: &str, start_time: u32) -> String {
    let system = json!({
        "hostname": hostname,
        "computer_name": format!("PC-{hostname}"),
        "hardware_serial": format!("SN-{hostname}"),
        "uuid": format!("UUID-{hostname}"),
    });
    let agent = json!({"pid": "40", "start_time": start_time.to_string()});
    json!({"system_info": system, "osquery_info": agent}).to_string()
}
