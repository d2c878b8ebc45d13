//! No client takes the buffer or the connections from the rest, though all share one address.

use dispatch_tests::eventually;
use futures_util::future::join_all;
use serde_json::json;

use super::{outcome, raw::Raw};
use crate::harness::{Agent, Server, on_both_databases};

const BUFFERED: &str = "dispatch_buffered_bytes";
const OPEN: &str = r#"dispatch_open_connections{listener="main"}"#;
const MIB: f64 = 1_048_576.0;

async fn patient_server(flags: &[&str]) -> Server {
    Server::start(&[&["--plain-http", "--idle-timeout", "1h"], flags].concat()).await
}

#[tokio::test]
async fn unfinished_uploads_do_not_keep_results_out() {
    let server = patient_server(&["--max-buffer-mib", "8"]).await;
    let [greedy, agent] = [server.enroll("greedy").await, server.enroll("a").await];
    let (with_header, without) = (server.ask_all().await, server.ask_all().await);

    let unfinished = format!(r#"{{"queries": {{"{without}": "{}"#, "x".repeat(2_090_000));
    let mut held = Vec::new();
    for (client, filled) in [(Agent { key: "unknown".into() }, 3.9), (greedy, 5.9)] {
        for _ in 0..2 {
            let mut raw = Raw::connect(&server).await;
            raw.offer(&(client.head("write", 32 << 20) + &unfinished)).await;
            held.push(raw);
        }
        eventually("its share to fill", async || server.metric(BUFFERED).await > filled * MIB)
            .await;
    }

    let rows = json!([{"cell": "x".repeat(500_000)}]);
    agent.answer(&server, &without, rows.clone()).await;
    let mut raw = Raw::connect(&server).await;
    raw.send(&agent.request("write", json!({"queries": {&with_header: rows}}))).await;
    assert_eq!(raw.reply().await, (200, json!({})));
    assert!(
        outcome(&server, &with_header).await == rows && outcome(&server, &without).await == rows
    );
    assert!(server.metric("dispatch_evicted_transfers_total").await > 0.0);

    drop(held);
    eventually("the buffer to empty", async || server.metric(BUFFERED).await == 0.0).await;
}

#[tokio::test]
async fn a_long_query_to_a_thousand_slow_readers_is_held_once() {
    rlimit::increase_nofile_limit(2_048).unwrap();
    let server = patient_server(&["--max-buffer-mib", "16"]).await;
    let names: Vec<_> = (0..20).map(|number| number.to_string()).collect();
    let agents = join_all(names.iter().map(|name| server.enroll(name))).await;
    let id = server.create(json!({"query": "x".repeat(1 << 20), "all": true})).await;

    let reads: Vec<_> = agents.iter().map(|agent| agent.request("read", json!({}))).collect();
    let readers = reads.iter().cycle().take(1_000).map(|read| Raw::slow_reader(&server, read));
    let readers = join_all(readers).await;
    assert!(readers.iter().all(|(status, _)| *status == 200));
    assert_eq!((server.metric(BUFFERED).await / MIB).round(), 1.0);
    assert!(server.resident_kib() < 200 << 10, "{} KiB", server.resident_kib());
    assert_eq!(agents[0].offered(&server).await, [id]);

    drop(readers);
    eventually("the buffer to empty", async || server.metric(BUFFERED).await == 0.0).await;
}

#[tokio::test]
async fn the_apis_replies_count_until_they_are_read() {
    let server = patient_server(&["--max-buffer-mib", "8"]).await;
    let agent = server.enroll("a").await;
    let id = server.ask_all().await;
    agent.answer(&server, &id, json!([{"cell": "x".repeat(1_500_000)}])).await;

    let token = server.api_token();
    let get = format!(
        "GET /api/v1/queries/{id}/results HTTP/1.1\r\nauthorization: Bearer {token}\r\n\r\n"
    );
    let readers = join_all((0..6).map(|_| Raw::slow_reader(&server, &get))).await;
    assert!(readers.iter().all(|(status, _)| matches!(status, 200 | 503)));
    assert_eq!((server.metric(BUFFERED).await / 1.5e6).round(), 2.0);

    drop(readers);
    eventually("the buffer to empty", async || server.metric(BUFFERED).await == 0.0).await;
}

on_both_databases!(a_page_of_long_queries_ends_early);

async fn a_page_of_long_queries_ends_early(server: Server) {
    server.enroll("a").await;
    let oldest = server.ask_all().await;
    for _ in 0..8 {
        server.create(json!({"query": "é".repeat(1 << 19), "all": true})).await;
    }
    let first = server.get("/queries").await;
    assert_eq!(first["items"].as_array().unwrap().len(), 8);
    let last = server.get(&format!("/queries?after={}", first["next"].as_str().unwrap())).await;
    assert!(last["items"][0]["id"] == oldest && last["next"].is_null());
}

#[tokio::test]
async fn connections_that_are_held_open_give_way() {
    let server = patient_server(&["--max-connections", "8"]).await;
    let agent = server.enroll("a").await;
    for sent in [
        String::new(),
        "POST /osquery/wri".to_owned(),
        "GET /healthz HTTP/1.1\r\n\r\n".to_owned(),
        agent.head("write", 1 << 20) + "{",
    ] {
        let held = join_all((0..12).map(async |_| {
            let mut raw = Raw::connect(&server).await;
            raw.send(&sent).await;
            raw
        }))
        .await;
        let id = server.ask_all().await;
        assert_eq!(agent.offered(&server).await, [&*id]);
        agent.answer(&server, &id, json!([])).await;
        assert!(server.metric(OPEN).await <= 8.0);
        drop(held);
    }
    let evicted = r#"dispatch_evicted_connections_total{listener="main"}"#;
    assert!(server.metric(evicted).await >= 15.0);
    assert_eq!(server.metric(r#"dispatch_refused_connections_total{listener="main"}"#).await, 0.0);
}

#[tokio::test]
async fn handshakes_that_never_end_give_way() {
    let server = Server::start(&["--max-connections", "4", "--idle-timeout", "1h"]).await;
    let _held = join_all((0..6).map(|_| Raw::connect(&server))).await;
    assert!(server.enroll("a").await.offered(&server).await.is_empty());
}

#[tokio::test]
async fn past_half_of_the_limit_a_connection_serves_one_request() {
    let server = patient_server(&["--max-connections", "4"]).await;
    let _held = join_all((0..3).map(|_| Raw::connect(&server))).await;
    let mut last = Raw::connect(&server).await;
    last.send("GET /healthz HTTP/1.1\r\n\r\n").await;
    assert_eq!(last.reply().await.0, 200);
}
