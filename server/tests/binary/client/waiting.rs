//! `--wait` and `--timeout`: every result once, and an exit status that tells who answered.

use std::ops::Range;

use dispatch_tests::eventually;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::beside;
use crate::{
    command::{Finished, run, start},
    harness::Server,
    scripted::Scripted,
};

fn node_ids(finished: &Finished) -> Value {
    finished.json().iter().map(|result| result["node_id"].clone()).collect()
}

#[tokio::test]
async fn results_are_printed_once_each_as_they_come() {
    let server = Server::start(&[]).await;
    let agents = [server.enroll("a").await, server.enroll("b").await, server.enroll("c").await];
    let flags = ["query", "run", "SELECT 1", "--all", "--wait", "--format", "jsonl"];
    let waiting = start(server.folder(), &flags);
    eventually("the query", async || !agents[0].offered(&server).await.is_empty()).await;
    let id = agents[0].offered(&server).await.remove(0);
    for (agent, name) in [(2, "c.example"), (0, "a.example"), (1, "b.example")] {
        agents[agent].answer(&server, &id, json!([])).await;
        waiting.prints(name).await;
    }
    let finished = waiting.finish().await.exited(0).said("3 of 3 nodes answered.");
    assert_eq!(node_ids(&finished), json!([3, 1, 2]));
    assert_eq!(finished.stderr.lines().count(), 2, "no progress bar without a terminal");
}

#[tokio::test]
async fn a_wait_that_ends_early_gives_what_has_come_and_names_the_rest() {
    let server = Server::start(&[]).await;
    let (a, b) = (server.enroll("a").await, server.enroll("b").await);
    let id = server.ask_all().await;
    a.answer(&server, &id, json!([{"n": "1"}])).await;

    let results = format!("query results {id} --format csv");
    for flags in ["", " --timeout 1ms", " --wait --timeout 700ms"] {
        let finished = beside(&server, &format!("{results}{flags}")).await.exited(3);
        let finished = finished.said("1 of 2 nodes answered.\nNo answer from node 2: b.example\n");
        assert_eq!(finished.stdout, "node_id,node_host,node_rows,node_error,n\n1,a.example,1,,1\n");
    }

    let waiting = start(server.folder(), &["query", "results", &id, "--wait", "--format=jsonl"]);
    waiting.prints("a.example").await;
    waiting.stop(Signal::SIGINT).await.exited(130).said(&format!("query results {id} --wait"));

    b.write(&server, json!({"statuses": {&id: 1}, "messages": {&id: "no such table"}})).await;
    beside(&server, &results).await.exited(4).said("2 of 2 nodes answered, 1 with an error.");

    let expiring = beside(&server, "query run SQL --host a --expires-in 1s --wait").await;
    expiring.exited(3).said("No answer from node 1: a.example\nThe query is expired");
}

const ID: &str = "00000000-0000-0000-0000-000000000001";

fn query(status: &str) -> String {
    let query = json!({"id": ID, "query": "SQL", "status": status, "created_at": "", "expires_at": "",
        "expected": 3, "answered": 0, "succeeded": 0, "failed": 0, "standing": false, "reruns": []});
    query.to_string()
}

fn page(node: u8, next: Option<&str>) -> String {
    let result = json!({"cursor": format!("c{node}"), "node_id": node, "host_identifier": "h",
        "hostname": "", "answered_at": "", "rows": [{"n": "1"}]});
    json!({"items": [result], "next": next}).to_string()
}

async fn wait_on(server: &Scripted, format: &str) -> Finished {
    let flags = ["--url", &server.url, "--api-token", "t", "--format", format];
    let arguments = [&["query", "run", "SQL", "--all", "--wait"], &flags[..]].concat();
    run(TempDir::new().unwrap().path(), &arguments).await
}

#[tokio::test]
async fn a_passing_failure_is_retried_from_the_last_result() {
    let server = Scripted::start(&[
        (201, &query("running")),
        (200, &query("completed")),
        (200, &page(1, Some("c1"))),
        (503, r#"{"error": "the database failed"}"#),
        (502, "<html>Bad Gateway</html>"),
        (200, &query("completed")),
        (200, &page(2, Some("c2"))),
        (200, &page(3, None)),
    ])
    .await;
    let finished = wait_on(&server, "jsonl").await.exited(0);
    assert_eq!(node_ids(&finished), json!([1, 2, 3]));
    assert_eq!(finished.said("the database failed").stderr.matches("warning").count(), 1);
    let requests = server.requests();
    assert!(
        requests[6].0.contains("after=c1") && requests[7].0.contains("after=c2"),
        "{requests:?}"
    );
}

#[tokio::test]
async fn a_lasting_failure_ends_the_wait_and_keeps_what_has_come() {
    let server = Scripted::start(&[
        (201, &query("running")),
        (200, &query("running")),
        (200, &page(1, None)),
        (401, r#"{"error": "wrong token\u001b[2J"}"#),
    ])
    .await;
    let finished = wait_on(&server, "csv").await.exited(1).said(r"error: wrong token\u{1b}[2J");
    assert!(finished.stdout.ends_with("\n1,h,1,,1\n"), "{finished:?}");
}

#[tokio::test]
async fn a_long_list_of_silent_nodes_is_cut_short_and_show_has_every_page() {
    let silent = |nodes: Range<u32>, next: Option<&str>| {
        let node = |id| json!({"node_id": id, "host_identifier": format!("h{id}"), "hostname": ""});
        json!({"items": nodes.map(node).collect::<Value>(), "next": next}).to_string()
    };
    let query = query("running").replace(r#""expected":3"#, r#""expected":70"#);
    let (first, second, none) =
        (silent(0..60, Some("n")), silent(60..70, None), silent(0..0, None));
    let replies = [&query, &first, &query, &none, &query, &first, &second];
    let server = Scripted::start(&replies.map(|body| (200, body.as_str()))).await;
    let folder = TempDir::new().unwrap();
    let ask = async |what| {
        run(folder.path(), &["query", what, ID, "--url", &server.url, "--api-token", "t"]).await
    };

    let results = ask("results").await.exited(3).said(&format!("qdispatch query show {ID}"));
    assert_eq!(results.stderr.matches("No answer from").count(), 50);
    assert_eq!(ask("show").await.exited(0).stdout.matches("  h").count(), 70);
    assert!(server.requests()[6].0.contains("/pending?after=n"));
}
