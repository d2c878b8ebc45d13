//! The node registry: what it says of a node stays true.

use std::{path::Path, time::Duration};

use dispatch_queries::{
    Enrollment, ErrorKind, NewQuery, Node, NodeFilter, NodeId, NodeRegistry, Outcome, PageRequest,
    QueryId, QueryResult, QueryStore, SqlStore, Target,
};
use dispatch_tests::{ScratchDatabase, eventually, on_both_databases};
use serde_json::{Value, json};

on_both_databases! {
    a_node_is_found_by_each_of_its_names_and_by_no_placeholder,
    a_released_database_gets_its_names_and_loses_an_old_secrets_tags,
    a_secret_opens_only_its_own_tags,
    details_follow_the_machine_and_results_keep_their_names,
    clones_contest_a_node_until_one_is_left,
}

const HOUR: Duration = Duration::from_secs(60 * 60);

/// It reads and writes nothing by itself for the length of a test.
async fn quiet(store: &SqlStore) -> NodeRegistry {
    NodeRegistry::builder(store.clone()).max_staleness(HOUR).start().await.unwrap()
}

async fn enroll(registry: &NodeRegistry, identifier: &str, details: Value) -> NodeId {
    let hostname = details["system_info"]["hostname"].as_str().unwrap_or_default();
    let enrollment = Enrollment::new(identifier).hostname(hostname).details(details.to_string());
    registry.enroll(enrollment).await.unwrap().node()
}

async fn find(registry: &NodeRegistry, node: NodeId) -> Node {
    registry.find(&[node]).await.unwrap().remove(0)
}

async fn named(registry: &NodeRegistry, host: &str) -> Vec<NodeId> {
    let targeted = registry.select(&Target::matching().hosts([host])).await.unwrap();
    let listed = registry.nodes_named(host, PageRequest::new()).await.unwrap();
    assert_eq!(listed.items().iter().map(Node::id).collect::<Vec<_>>(), targeted.nodes());
    targeted.nodes().to_vec()
}

fn machine(hostname: &str, start_time: u32) -> Value {
    json!({
        "system_info": {"hostname": hostname, "uuid": "5f3c-77"},
        "os_version": {"name": "Debian", "major": "12"},
        "osquery_info": {"version": "5.23.1", "pid": "40", "start_time": start_time.to_string()},
    })
}

async fn refresh(registry: &NodeRegistry, node: NodeId, details: Value) {
    registry.refresh_details(node, &details.to_string()).unwrap();
    registry.flush().await.unwrap();
}

/// Stores a result, in a millisecond of its own.
async fn answer(store: &SqlStore, node: NodeId) -> (QueryId, QueryResult) {
    let tick = || tokio::time::sleep(Duration::from_millis(2));
    let id = store.create(&NewQuery::new("SELECT 1"), &[node]).await.unwrap();
    tick().await;
    store.report(node, id, Outcome::from_rows("[]").unwrap()).await.unwrap();
    tick().await;
    (id, store.results(id, PageRequest::new()).await.unwrap().into_items().remove(0))
}

async fn as_of(registry: &NodeRegistry, result: &QueryResult) -> Node {
    let moment = [(result.node(), result.answered_at())];
    registry.find_as_of(&moment).await.unwrap().remove(0).unwrap()
}

async fn a_node_is_found_by_each_of_its_names_and_by_no_placeholder(database: ScratchDatabase) {
    let registry = quiet(&database.store().await).await;
    let system = |hostname: &str, computer: &str, serial: &str, uuid: &str| {
        json!({"system_info": {
            "hostname": hostname, "computer_name": computer, "hardware_serial": serial, "uuid": uuid,
        }})
    };
    let till =
        enroll(&registry, "a", system("till-1.shop.test", "TILL-É", " C02xk1 ", "AB-12")).await;
    for host in ["A", "Till-1.Shop.Test", "till-é", "c02XK1", "ab-12", &format!(" ID:{till}")] {
        assert_eq!(named(&registry, host).await, [till], "{host}");
    }
    let part = NodeFilter::new().name_contains("2XK");
    assert_eq!(registry.search(&part, PageRequest::new()).await.unwrap().page().items().len(), 1);

    for placeholder in [
        "To Be Filled By O.E.M.",
        "Default string",
        "System Serial Number",
        "Not Specified",
        "0",
        "-1",
        "N/A",
        "0123456789",
        "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
        "03000200-0400-0500-0006-000700080009",
    ] {
        enroll(&registry, "b", system("b", "localhost", placeholder, placeholder)).await;
        assert_eq!(named(&registry, placeholder).await, [], "{placeholder}");
    }
    assert_eq!(named(&registry, "localhost").await, []);

    // One takes the till's serial number for its name, and its id too.
    let other = enroll(&registry, "c", system("c02xk1", &format!("id:{till}"), "", "")).await;
    assert_eq!(named(&registry, &format!("id:{till}")).await, [till]);
    let target = Target::matching().hosts(["C02XK1", "b"]);
    let selection = registry.select(&target).await.unwrap();
    let [shared] = selection.shared_names() else { panic!("{selection:?}") };
    assert_eq!((shared.value(), shared.nodes()), ("c02xk1", &[till, other][..]));
    registry.tag(till, "shop").await.unwrap();
    assert_eq!(registry.select(&target.tags(["shop"])).await.unwrap().shared_names(), []);

    registry.remove(till).await.unwrap();
    assert_eq!(named(&registry, &format!("id:{till}")).await, []);
    assert_eq!(named(&registry, "ab-12").await, []);
}

/// With secrets for `servers` and for `laptops`, and a config for `db`.
fn with_secret(identifier: &str, id: u32, tags: &[&str]) -> Enrollment {
    let enrollment = Enrollment::new(identifier).secret_id(id).tags(tags.iter().copied());
    enrollment.tags_of_other_secrets(["servers", "laptops"]).guarded_tags(["DB"])
}

async fn tags_after(registry: &NodeRegistry, enrollment: Enrollment) -> String {
    find(registry, registry.enroll(enrollment).await.unwrap().node()).await.tags().join(" ")
}

async fn a_released_database_gets_its_names_and_loses_an_old_secrets_tags(like: ScratchDatabase) {
    let fixture = format!("fixtures/0.2.0.{}", like.backup_extension());
    let database =
        ScratchDatabase::from_backup(&Path::new(env!("CARGO_MANIFEST_DIR")).join(fixture));
    let details = json!({"system_info": {"hardware_serial": "SN-77", "computer_name": "Till"}});
    let as_released = format!(
        "UPDATE dispatch_nodes SET details = '{details}' WHERE id = 1;
        INSERT INTO dispatch_tags (tag, node_id)
        VALUES ('servers', 1), ('db', 1), ('servers', 2), ('db', 2)"
    );
    database.execute(&as_released).await;

    let registry = quiet(&database.store().await).await;
    for host in ["sn-77", "TILL"] {
        assert_eq!(named(&registry, host).await, [NodeId::new(1)]);
    }
    assert_eq!(tags_after(&registry, with_secret("id-web", 2, &["laptops"])).await, "laptops web");
    assert_eq!(tags_after(&registry, with_secret("id-mac", 1, &["servers"])).await, "db servers");
}

async fn a_secret_opens_only_its_own_tags(database: ScratchDatabase) {
    let registry = quiet(&database.store().await).await;
    let cases: [(&[&str], u32, &[&str], &str); 9] = [
        (&["servers"], 1, &["servers"], "db rack-7 servers"),
        // A secret that replaces the first.
        (&["servers"], 2, &["servers"], "db rack-7 servers"),
        // The first, with its tags edited.
        (&["servers", "old"], 1, &["servers", "new"], "db new rack-7 servers"),
        (&["servers", "old"], 2, &["laptops"], "laptops rack-7"),
        (&["servers"], 2, &[], "rack-7"),
        (&[], 1, &[], "db rack-7"),
        (&[], 2, &[], "rack-7"),
        (&[], 2, &["laptops"], "laptops rack-7"),
        (&["servers"], 2, &["servers", "laptops"], "laptops rack-7 servers"),
    ];
    for (case, (first, id, second, expected)) in cases.into_iter().enumerate() {
        let host = case.to_string();
        let node = registry.enroll(with_secret(&host, 1, first)).await.unwrap().node();
        registry.retag(&[node], &["db", "rack-7"], &[]).await.unwrap();
        assert_eq!(tags_after(&registry, with_secret(&host, id, second)).await, expected, "{case}");
    }

    // The first takes the lane, so the other two share a commit.
    let [alone, server, laptop] = [("x", 1, "servers"), ("y", 1, "servers"), ("y", 2, "laptops")]
        .map(|(host, id, tag)| registry.enroll(with_secret(host, id, &[tag])));
    let (_, _, laptop) = tokio::try_join!(biased; alone, server, laptop).unwrap();
    assert_eq!(find(&registry, laptop.node()).await.tags(), ["laptops"]);
}

async fn details_follow_the_machine_and_results_keep_their_names(database: ScratchDatabase) {
    let store = database.store().await;
    let mut details = machine("old", 1);
    details["platform_info"] = json!({"vendor": "kept"});
    let node = enroll(&quiet(&store).await, "a", details).await;
    let [registry, other] = [quiet(&store).await, quiet(&database.store().await).await];
    let (_, first) = answer(&store, node).await;

    // As a query gives them, where an enrolment leaves blanks out.
    let mut same = machine("old", 1);
    same["os_version"] = json!({"major": 12, "build": "", "name": "Debian"});
    let statements = store.statements();
    assert!(!registry.refresh_details(node, &same.to_string()).unwrap());
    tokio::task::yield_now().await;
    assert_eq!(store.statements(), statements);
    assert!(find(&registry, node).await.details_read_at() > first.answered_at());
    assert!(find(&other, node).await.details_read_at() < first.answered_at());
    registry.flush().await.unwrap();
    let stored = find(&other, node).await;
    assert!(stored.details_read_at() > stored.enrolled_at());

    let mut renamed = machine("new", 2);
    renamed["osquery_info"]["version"] = "5.24.0".into();
    assert!(registry.refresh_details(node, &renamed.to_string()).unwrap());
    eventually("the new name", async || find(&other, node).await.hostname() == "new").await;
    assert_eq!(named(&other, "NEW").await, [node]);
    assert_eq!(named(&other, "old").await, []);
    let part = NodeFilter::new().name_contains("ew");
    assert_eq!(other.search(&part, PageRequest::new()).await.unwrap().page().items().len(), 1);
    let (_, second) = answer(&store, node).await;

    // A table that did not answer stays as it was, and a row of something else is no reading.
    refresh(&registry, node, json!({"os_version": {"name": "Ubuntu"}, "system_info": {"a": "1"}}))
        .await;
    renamed["os_version"] = json!({"name": "Ubuntu"});
    renamed["platform_info"] = json!({"vendor": "kept"});
    let found = find(&other, node).await;
    assert_eq!(serde_json::from_str::<Value>(found.details()).unwrap(), renamed);
    assert!(!found.is_contested());
    for bad in
        [json!([]), json!({}), machine(&"x".repeat(1_025), 2), machine(&"x".repeat(40_000), 2)]
    {
        let error = registry.refresh_details(node, &bad.to_string()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }

    enroll(&registry, "a", machine("re-imaged", 3)).await;
    let (_, third) = answer(&store, node).await;
    for (result, name) in [(first, "old"), (second, "new"), (third, "re-imaged")] {
        assert_eq!(as_of(&other, &result).await.hostname(), name);
    }
    assert_eq!(store.purge(Duration::ZERO).await.unwrap(), 3);
    assert_eq!(database.number("SELECT count(*) FROM dispatch_node_history").await, 0);
}

async fn clones_contest_a_node_until_one_is_left(database: ScratchDatabase) {
    let store = database.store().await;
    let node = enroll(&quiet(&store).await, "a", machine("image", 1)).await;
    let [one, other] = [quiet(&store).await, quiet(&store).await];
    refresh(&one, node, machine("first", 2)).await;
    refresh(&other, node, machine("second", 3)).await;
    assert!(!find(&one, node).await.is_contested(), "so far, it may have been renamed twice");
    let (id, doubtful) = answer(&store, node).await;

    // Counting platforms catches up with the other registry.
    one.platform_counts().await.unwrap();
    refresh(&one, node, machine("first", 2)).await;
    assert!(find(&other, node).await.is_contested());

    let end = "UPDATE dispatch_nodes SET contested_until = 1;
        UPDATE dispatch_node_history SET ended_at = (SELECT answered_at FROM dispatch_results)
        WHERE contested = 1";
    database.execute(end).await;
    refresh(&one, node, machine("first", 4)).await;
    assert!(!find(&other, node).await.is_contested());
    let (later_id, later) = answer(&store, node).await;
    for (id, result, expected) in [(id, doubtful, true), (later_id, later, false)] {
        assert_eq!(as_of(&other, &result).await.is_contested(), expected);
        let among = other.contested_among_results(id, None, result.cursor()).await.unwrap();
        assert_eq!(among == [node], expected);
    }
}
