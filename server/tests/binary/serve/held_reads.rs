//! Reads that wait for work, and `accelerate`.

use dispatch_tests::eventually;
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;

use super::{node_invalid, raw::Raw};
use crate::harness::{Agent, Server, send};

async fn held_becomes(server: &Server, count: f64) {
    let is_reached = async || server.metric("dispatch_held_reads").await == count;
    eventually("the held reads to change", is_reached).await;
}

/// Starts a read, and waits until it is held.
async fn hold(server: &Server, agent: &Agent) -> Raw {
    let before = server.metric("dispatch_held_reads").await;
    let mut raw = Raw::connect(server).await;
    raw.send(&agent.request("read?wait=60", json!({}))).await;
    held_becomes(server, before + 1.0).await;
    raw
}

#[tokio::test]
async fn a_held_read_ends_with_a_query_or_at_its_time() {
    let server = Server::start(&["--plain-http"]).await;
    let agent = server.enroll("a").await;
    let brief = server.osquery("read?wait=0.05", agent.signed(json!({}))).await;
    assert_eq!(brief, (200, json!({"queries": {}})));
    assert_eq!(server.osquery("read?wait=soon", agent.signed(json!({}))).await.0, 400);

    let held = hold(&server, &agent).await;
    let id = server.ask_all().await;
    // With no `accelerate`, which would slow this agent down.
    assert_eq!(held.reply().await, (200, json!({"queries": {id: "SELECT 1"}})));
    held_becomes(&server, 0.0).await;
}

#[tokio::test]
async fn only_a_node_that_gets_a_query_is_accelerated() {
    let server = Server::start(&["--plain-http"]).await;
    let [asked, other] = [server.enroll("a").await, server.enroll("b").await];
    let id = server.create(json!({"query": "SELECT 1", "host_list": ["a"]})).await;

    let offer = json!({"queries": {&id: "SELECT 1"}, "accelerate": 60});
    assert_eq!(asked.read(&server).await, (200, offer));
    asked.answer(&server, &id, json!([])).await;
    for agent in [asked, other] {
        assert_eq!(agent.read(&server).await, (200, json!({"queries": {}})));
    }
}

#[tokio::test]
async fn past_their_limit_reads_are_answered_at_once_and_the_rest_goes_on() {
    let flags = ["--plain-http", "--max-connections", "3", "--max-held-reads", "100"];
    let server = Server::start(&flags).await;
    let [a, b, c] = [server.enroll("a").await, server.enroll("b").await, server.enroll("c").await];
    let (first, _second) = (hold(&server, &a).await, hold(&server, &b).await);

    let slowed = server.osquery("read?wait=12", c.signed(json!({}))).await;
    assert_eq!(slowed, (200, json!({"queries": {}, "accelerate": 5})));
    assert_eq!(server.metric("dispatch_refused_holds_total").await, 1.0);
    let id = server.create(json!({"query": "SELECT 1", "host_list": ["c"]})).await;
    c.answer(&server, &id, json!([])).await;
    assert_eq!(server.metric("dispatch_held_reads").await, 2.0);

    // Only a hang-up ends a read with no reply to count.
    let replies = r#"dispatch_agent_requests_total{route="read",outcome="ok"}"#;
    drop(first);
    held_becomes(&server, 1.0).await;
    assert_eq!(server.metric(replies).await, 1.0);
    hold(&server, &c).await;
}

#[tokio::test]
async fn a_key_that_ends_during_the_hold_gets_no_query() {
    let server = Server::start(&["--plain-http"]).await;
    let old = server.enroll("a").await;
    let held = hold(&server, &old).await;
    server.enroll("a").await;
    server.ask_all().await;
    assert_eq!(held.reply().await, node_invalid());
    assert_eq!(server.osquery("read?wait=12", old.signed(json!({}))).await, node_invalid());
}

#[tokio::test]
async fn sigterm_answers_every_held_read() {
    let mut server = Server::start(&["--plain-http"]).await;
    let [agent, removed] = [server.enroll("a").await, server.enroll("b").await];
    let (held, ended) = (hold(&server, &agent).await, hold(&server, &removed).await);
    assert_eq!(send(server.api(Method::DELETE, &server.node_path("b").await)).await.0, 204);

    server.signal(Signal::SIGTERM);
    let replies = async { (held.reply().await, ended.reply().await) };
    let replies = tokio::time::timeout(std::time::Duration::from_secs(10), replies).await;
    assert_eq!(replies.expect("less than a hold"), ((200, json!({"queries": {}})), node_invalid()));
    assert!(server.exit_status().await.success());
}
