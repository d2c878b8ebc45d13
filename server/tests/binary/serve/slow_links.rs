//! Nodes that cannot fetch their queries, or send their results, in the 16 s that osqueryd allows.

use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use super::{column, outcome, raw::Raw, results};
use crate::harness::{Agent, Server, send};

const PATIENCE: Duration = Duration::from_secs(16);

#[tokio::test]
async fn long_queries_are_offered_a_few_at_a_time_oldest_first() {
    let server = Server::start(&["--plain-http"]).await;
    let agent = server.enroll("a").await;
    let mut ids = Vec::new();
    for bytes in [1_000_000, 1_000_000, 100_000, 100_000, 100_000, 10] {
        ids.push(server.create(json!({"query": "x".repeat(bytes), "all": true})).await);
    }
    for expected in [&ids[..1], &ids[1..2], &ids[2..4], &ids[4..]] {
        assert_eq!(agent.offered(&server).await, expected);
        join_all(expected.iter().map(|id| agent.answer(&server, id, json!([])))).await;
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_check_in_loads_only_what_it_sends() {
    let database = dispatch_tests::ScratchDatabase::sqlite();
    let server = Server::start(&["--plain-http", "--database", database.url()]).await;
    let agent = server.enroll("a").await;
    join_all((0..40).map(|_| server.ask_all())).await;
    database.execute("UPDATE dispatch_queries SET sql_text = hex(zeroblob(500000))").await;

    let before = server.peak_resident_mib();
    assert_eq!(agent.offered(&server).await.len(), 1);
    let growth = server.peak_resident_mib() - before;
    assert!(growth < 20, "{growth} MiB for one of 40 MB");
}

/// A node with two queries, whose tries go to two instances in turn.
struct Case<'a> {
    servers: &'a [Server; 2],
    agent: Agent,
    large: String,
    small: String,
    write: String,
}

impl<'a> Case<'a> {
    async fn new(servers: &'a [Server; 2], name: &str, is_large_first: bool) -> Self {
        let agent = servers[0].enroll(name).await;
        let ask = || servers[0].create(json!({"query": "SELECT 1", "host_list": [name]}));
        let (large, small) = (ask().await, ask().await);
        let mut rows = [
            format!(r#""{large}":[{{"cell":"{}"}}]"#, "x".repeat(4 << 20)),
            format!(r#""{small}":[{{"n":"1"}}]"#),
        ];
        rows.rotate_left((!is_large_first).into());
        let (rows, key) = (rows.join(","), &agent.key);
        let statuses = json!({&large: 0, &small: 0});
        let write = format!(r#"{{"queries":{{{rows}}},"statuses":{statuses},"node_key":"{key}"}}"#);
        Self { servers, agent, large, small, write }
    }

    /// Says whether the write was acknowledged.
    async fn try_slowly(&self, server: usize, header_from: &Agent, listens: bool) -> bool {
        let request = header_from.head("write", self.write.len()) + &self.write;
        Raw::connect(&self.servers[server]).await.send_slowly(&request, listens, PATIENCE).await
    }

    /// Checks what a read is offered, answers all of it, and checks that the node is then free.
    async fn finish(&self, offered: Value) {
        let server = &self.servers[0];
        assert_eq!(self.agent.read(server).await.1["queries"], offered);
        for id in offered.as_object().unwrap().keys() {
            self.agent.answer(server, id, json!([{"n": "1"}])).await;
        }
        assert!(self.agent.offered(server).await.is_empty());
        assert_eq!(outcome(server, &self.small).await, json!([{"n": "1"}]));
    }

    async fn assert_large_failed(&self) {
        let cause = outcome(&self.servers[0], &self.large).await.to_string();
        assert!(cause.contains("too large for the node to upload in the 16 s"), "{cause:.200}");
    }
}

/// The cases run side by side, because each waits out two of an agent's tries.
#[tokio::test]
async fn a_node_on_a_slow_link_is_free_by_its_third_try() {
    let folder = tempfile::tempdir().unwrap();
    let database = format!("sqlite://{}/shared.db", folder.path().display());
    let flags = ["--plain-http", "--cache", "none", "--database", &database];
    let servers = &[Server::start(&flags).await, Server::start(&flags).await];
    let no_header = &Agent { key: String::new() };

    let like_osqueryd = async |name, is_large_first| {
        let case = Case::new(servers, name, is_large_first).await;
        case.try_slowly(0, &case.agent, false).await;
        assert!(results(&servers[0], &case.large).await.is_empty());
        case.try_slowly(1, &case.agent, false).await;
        case.assert_large_failed().await;
        // The agent's result for the new SQL takes the place of the large one.
        let mut offered = json!({&case.large: "SELECT 1 WHERE 0"});
        if is_large_first {
            offered[&case.small] = "SELECT 1".into();
        }
        case.finish(offered).await;
    };
    let takes_an_early_reply = async {
        let case = Case::new(servers, "listens", true).await;
        assert!(!case.try_slowly(0, &case.agent, true).await);
        assert!(case.try_slowly(1, &case.agent, true).await);
        case.assert_large_failed().await;
        case.finish(json!({&case.small: "SELECT 1"})).await;
    };
    let sends_no_header = async {
        let case = Case::new(servers, "old", false).await;
        assert_eq!(case.agent.offered(&servers[0]).await.len(), 2);
        case.try_slowly(0, no_header, false).await;
        case.try_slowly(0, no_header, false).await;
        case.assert_large_failed().await;
        assert!(results(&servers[0], &case.small).await.is_empty(), "no rows without a key");
        case.finish(json!({&case.large: "SELECT 1 WHERE 0", &case.small: "SELECT 1"})).await;
    };
    let has_passing_faults = async {
        let case = Case::new(servers, "recovers", false).await;
        case.try_slowly(0, &case.agent, false).await;
        let request = case.agent.head("write", case.write.len()) + &case.write;
        for cut_at in [1 << 20, 3 << 20] {
            Raw::connect(&servers[1]).await.send(&request[..cut_at]).await;
        }
        assert_eq!(servers[1].osquery("write", case.write.clone()).await, (200, json!({})));
        let rows = outcome(&servers[0], &case.large).await;
        assert_eq!(rows[0]["cell"].as_str().unwrap().len(), 4 << 20);
        case.finish(json!({})).await;
    };
    let is_cancelled = async {
        let case = Case::new(servers, "cancelled", true).await;
        send(servers[0].api(Method::POST, &format!("/queries/{}/cancel", case.large))).await;
        case.try_slowly(1, &case.agent, false).await;
        case.finish(json!({&case.large: "SELECT 1 WHERE 0", &case.small: "SELECT 1"})).await;
    };
    let cannot_download = async {
        let agent = servers[0].enroll("far").await;
        let ask = |sql| servers[0].create(json!({"query": sql, "host_list": ["far"]}));
        let (long, short) = (ask("x".repeat(1 << 20)).await, ask("SELECT 1".into()).await);
        for server in servers {
            let (_, reader) = Raw::slow_reader(server, &agent.request("read", json!({}))).await;
            reader.read_slowly(PATIENCE).await;
        }
        let cause = outcome(&servers[0], &long).await.to_string();
        assert!(cause.contains("too long for the node to download"), "{cause}");
        assert_eq!(agent.offered(&servers[0]).await, [&*short]);
        agent.answer(&servers[0], &short, json!([])).await;
    };
    tokio::join!(
        like_osqueryd("large first", true),
        like_osqueryd("small first", false),
        takes_an_early_reply,
        sends_no_header,
        has_passing_faults,
        is_cancelled,
        cannot_download,
    );
    let statuses = column(&servers[0].list("/queries").await, "status");
    assert_eq!(statuses.len(), 14, "each case made two queries, and the server none");
    assert!(!statuses.contains(&json!("running")));
}
