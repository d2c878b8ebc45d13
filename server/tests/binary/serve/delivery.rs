//! When a query is offered, and how it ends.

use dispatch_tests::eventually;
use reqwest::Method;
use serde_json::json;

use super::{column, outcome, progress, results};
use crate::harness::{Server, on_both_databases, send};

on_both_databases!(
    a_query_is_offered_until_it_is_answered,
    a_cancelled_query_is_never_offered,
    a_query_ends_despite_a_silent_node,
);

async fn a_query_is_offered_until_it_is_answered(server: Server) {
    let agent = server.enroll("a").await;
    assert_eq!(agent.read(&server).await, (200, json!({"queries": {}})));
    let sql = "SELECT '\"🦀'\n-- and more";
    let id = server.create(json!({"query": sql, "all": true})).await;

    // To the server, a reply that was lost is a read with no write after it.
    for _ in 0..2 {
        assert_eq!(agent.read(&server).await.1["queries"], json!({&id: sql}));
    }
    agent.answer(&server, &id, json!([])).await;
    assert!(agent.offered(&server).await.is_empty());
    assert_eq!(progress(&server, &id).await, json!(["completed", 1, 1, 0]));
}

async fn a_cancelled_query_is_never_offered(server: Server) {
    let agent = server.enroll("a").await;
    let id = server.ask_all().await;
    assert_eq!(agent.offered(&server).await, [&*id]);

    let (status, query) = send(server.api(Method::POST, &format!("/queries/{id}/cancel"))).await;
    assert_eq!((status, &query["status"]), (200, &json!("cancelled")));
    assert!(agent.offered(&server).await.is_empty());
    agent.answer(&server, &id, json!([])).await;
    assert_eq!(progress(&server, &id).await, json!(["cancelled", 1, 0, 0]));
}

async fn a_query_ends_despite_a_silent_node(server: Server) {
    let silent = server.enroll("silent").await;
    let id = server.create(json!({"query": "SELECT 1", "all": true, "expires_in": 1})).await;
    eventually("the query to expire", async || progress(&server, &id).await[0] == "expired").await;

    assert!(silent.offered(&server).await.is_empty());
    silent.answer(&server, &id, json!([])).await;
    assert!(results(&server, &id).await.is_empty());
    let pending = server.list(&format!("/queries/{id}/pending")).await;
    assert_eq!(column(&pending, "hostname"), ["silent.example"]);
}

#[tokio::test]
async fn retention_deletes_only_queries_that_have_ended() {
    let server = Server::start(&["--retention", "1s"]).await;
    let agent = server.enroll("a").await;
    let (running, ended) = (server.ask_all().await, server.ask_all().await);
    agent.answer(&server, &ended, json!([])).await;

    eventually("the query to be deleted", async || {
        send(server.api(Method::GET, &format!("/queries/{ended}"))).await.0 == 404
    })
    .await;
    assert_eq!(column(&server.list("/queries").await, "id"), [&*running]);
}

#[tokio::test]
async fn with_no_cache_queries_are_still_delivered() {
    let server = Server::start(&["--cache", "None"]).await;
    let agent = server.enroll("a").await;
    assert!(agent.offered(&server).await.is_empty());
    let id = server.ask_all().await;
    assert_eq!(agent.offered(&server).await, [&*id]);
    agent.answer(&server, &id, json!([{}])).await;
    assert_eq!(outcome(&server, &id).await, json!([{}]));
}

#[tokio::test]
async fn idle_check_ins_and_health_checks_do_no_database_work() {
    const STATEMENTS: &str = "dispatch_database_statements_total";
    let server = Server::start(&["--max-staleness", "1h", "--heal-within", "1h"]).await;
    let agents = [server.enroll("a").await, server.enroll("b").await];
    // New keys reach memory when the registry next follows the database, here in 24 minutes.
    let server = server.restart().await;

    // The first round warms the caches, and a later one may meet the minute's retention.
    eventually("a round with no statement", async || {
        let before = server.metric(STATEMENTS).await;
        for agent in agents.iter().cycle().take(10) {
            assert!(agent.offered(&server).await.is_empty());
        }
        assert_eq!(send(server.request(Method::GET, "/healthz")).await.1["status"], "ok");
        before > 0.0 && server.metric(STATEMENTS).await == before
    })
    .await;
}
