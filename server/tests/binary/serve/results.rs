//! What agents write, and what is stored.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{column, outcome, progress, results};
use crate::harness::{Server, on_both_databases};

on_both_databases!(
    the_same_write_twice_is_stored_once,
    a_node_that_was_not_targeted_stores_nothing,
    bad_entries_do_not_cost_the_good_one,
    old_and_sparse_forms_are_understood,
    any_bytes_and_characters_are_stored,
);

async fn the_same_write_twice_is_stored_once(server: Server) {
    let [in_turn, at_once] = [server.enroll("a").await, server.enroll("b").await];
    server.enroll("silent").await;
    let id = server.ask_all().await;

    in_turn.answer(&server, &id, json!([{"n": "1"}])).await;
    in_turn.answer(&server, &id, json!([{"n": "1"}])).await;
    join_all((0..6).map(|_| at_once.answer(&server, &id, json!([{"n": "2"}])))).await;

    let rows = column(&results(&server, &id).await, "rows");
    assert_eq!(rows, [json!([{"n": "1"}]), json!([{"n": "2"}])]);
    assert_eq!(progress(&server, &id).await, json!(["running", 3, 2, 0]));
    assert_eq!(server.metric(r#"dispatch_results_total{outcome="stored"}"#).await, 2.0);
    assert_eq!(server.metric(r#"dispatch_results_total{outcome="not_pending"}"#).await, 6.0);
}

async fn a_node_that_was_not_targeted_stores_nothing(server: Server) {
    server.enroll("target").await;
    let other = server.enroll("other").await;
    let id = server.create(json!({"query": "SELECT 1", "host_list": ["target"]})).await;

    other.answer(&server, &id, json!([{"n": "1"}])).await;
    assert_eq!(results(&server, &id).await, [] as [Value; 0]);
    assert_eq!(progress(&server, &id).await, json!(["running", 1, 0, 0]));
}

async fn bad_entries_do_not_cost_the_good_one(server: Server) {
    let agent = server.enroll("a").await;
    let [finished, not_rows, not_json, too_deep, good] = ids(&server).await;
    agent.answer(&server, &finished, json!([{"first": "1"}])).await;

    let (long_id, deep) = ("9".repeat(5_000), "[".repeat(10_000) + &"]".repeat(10_000));
    let write = format!(
        r#"{{"queries": {{
            "{finished}": [{{"second": "2"}}],
            "01234567-89ab-cdef-0123-456789abcdef": [], "no id": [], "{long_id}": [],
            "{not_rows}": [1], "{not_json}": [{{"a": "\q" oops}}], "{too_deep}": [{{"a": {deep}}}],
            "{good}": [{{"z": "1", "a": "2"}}]
        }}, "stats": {{"{good}": {{"memory": 18446744073709551615}}}}, "node_key": "{}"}}"#,
        agent.key
    );
    assert_eq!(server.osquery("write", write).await, (200, json!({})));

    assert_eq!(outcome(&server, &good).await.to_string(), r#"[{"z":"1","a":"2"}]"#);
    assert_eq!(outcome(&server, &finished).await, json!([{"first": "1"}]));
    for (id, cause) in [(not_rows, "not a JSON"), (not_json, "not a JSON"), (too_deep, "nested")] {
        assert!(outcome(&server, &id).await.as_str().unwrap().contains(cause));
    }
    assert!(agent.offered(&server).await.is_empty());
}

async fn old_and_sparse_forms_are_understood(server: Server) {
    let agent = server.enroll("a").await;
    let [empty, text_status, no_status, no_rows, failed, unexplained] = ids(&server).await;

    agent.write(&server, json!({"queries": {&no_status: [{"n": "1"}]}})).await;
    let write = json!({
        "queries": {&empty: "", &text_status: [{"n": "2"}], &unexplained: ""},
        "statuses": {&empty: "0", &text_status: "0", &no_rows: 0, &failed: 1, &unexplained: "2"},
        "messages": {&no_rows: "OK", &failed: "no such table: zzz"},
    });
    agent.write(&server, write).await;

    for (id, expected) in [
        (no_status, json!([{"n": "1"}])),
        (text_status, json!([{"n": "2"}])),
        (empty, json!([])),
        (no_rows, json!([])),
        (failed, json!("no such table: zzz")),
        (unexplained, json!("the query failed with status 2")),
    ] {
        assert_eq!(outcome(&server, &id).await, expected);
    }
}

async fn any_bytes_and_characters_are_stored(server: Server) {
    let details = json!({"system_info": {"hostname": "crab-🦀", "cpu_brand": "x86\0\0"}});
    let agent = server.enroll_with(json!({"host_identifier": "a", "host_details": details})).await;
    let node = server.get(&server.node_path("a").await).await;
    assert_eq!((&node["hostname"], &node["details"]), (&json!("crab-🦀"), &details));

    let rows = server.create(json!({"query": "SELECT 1", "host_list": ["crab-🦀"]})).await;
    let failure = server.ask_all().await;
    let write = agent.signed(json!({
        "queries": {&rows: [{"bytes": "a~b", "nul": "a\0b"}]},
        "statuses": {&rows: 0, &failure: 1},
        "messages": {&failure: "a\0~"},
    }));
    let write: Vec<_> = write.bytes().map(|byte| if byte == b'~' { 0xff } else { byte }).collect();
    assert_eq!(server.osquery("write", write).await, (200, json!({})));

    assert_eq!(outcome(&server, &rows).await, json!([{"bytes": "a\u{fffd}b", "nul": "a\0b"}]));
    assert_eq!(outcome(&server, &failure).await, "a\0\u{fffd}");
    assert_eq!(results(&server, &rows).await[0]["hostname"], "crab-🦀");
}

/// The smallest buffer lets a write keep 2 MiB.
const SMALL_BUFFER: &[&str] = &["--max-buffer-mib", "8"];

#[tokio::test]
async fn a_result_over_the_limit_fails_alone_and_later_ones_arrive() {
    let server = Server::start(SMALL_BUFFER).await;
    let agent = server.enroll("a").await;
    let [before, huge, after] = ids(&server).await;

    // Larger than all the memory that the server may use for bodies.
    let rows = json!([{"cell": "x".repeat(9 << 20)}]);
    agent.write(&server, json!({"queries": {&before: [], &huge: rows, &after: [{}]}})).await;
    assert_eq!(
        outcome(&server, &huge).await,
        "the server refused the result: it is 9437197 bytes long, and the limit is 2097152"
    );
    assert_eq!(outcome(&server, &before).await, json!([]));
    assert_eq!(outcome(&server, &after).await, json!([{}]));

    let [later] = ids(&server).await;
    assert_eq!(agent.offered(&server).await, [&*later]);
    agent.answer(&server, &later, json!([{"n": "1"}])).await;
    assert_eq!(outcome(&server, &later).await, json!([{"n": "1"}]));
}

#[tokio::test]
async fn a_result_that_fits_only_alone_is_asked_for_again() {
    let server = Server::start(SMALL_BUFFER).await;
    let agent = server.enroll("a").await;
    let [first, second] = ids(&server).await;

    let rows = json!([{"cell": "x".repeat(1 << 20)}]);
    let statuses = json!({&first: 0, &second: 0});
    agent
        .write(&server, json!({"queries": {&first: rows, &second: rows}, "statuses": statuses}))
        .await;
    assert_eq!(agent.offered(&server).await, [&*second]);
    agent.answer(&server, &second, rows.clone()).await;
    assert!(outcome(&server, &first).await == rows && outcome(&server, &second).await == rows);
}

/// Creates `N` queries for every node.
async fn ids<const N: usize>(server: &Server) -> [String; N] {
    join_all((0..N).map(|_| server.ask_all())).await.try_into().unwrap()
}
