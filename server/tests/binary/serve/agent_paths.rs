//! `--agent-paths`.

use std::fs;

use dispatch_tests::eventually;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{node_invalid, progress};
use crate::harness::{Agent, Server, Upload, send};

const OSCTRL: [&str; 7] = ["enroll", "config", "log", "read", "write", "init", "block"];
const FLEET: [&str; 7] = [
    "enroll",
    "config",
    "log",
    "distributed/read",
    "distributed/write",
    "carve/begin",
    "carve/block",
];

async fn post(server: &Server, path: &str, body: &Value) -> (u16, Value) {
    send(server.request(Method::POST, path).json(body)).await
}

#[tokio::test]
async fn another_servers_agent_is_told_to_enrol_and_then_works() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("default.json"), r#"{"options": {}}"#).unwrap();
    let files = folder.path().to_str().unwrap();
    let flags = ["--agent-config", files, "--agent-logs", files, "--agent-paths", "osctrl,Fleet"];
    let server = Server::start(&flags).await;
    for (prefix, routes, old_key) in [
        ("/0f1e2d3c-4b5a-4978-8796-a5b4c3d2e1f0", OSCTRL, "5d41402abc4b2a76b9719d911017c592"),
        ("/api/osquery", FLEET, "b2xkL2tleSsxMjM0NTY3ODkwMTIzNDU2"),
        ("/api/v1/osquery", FLEET, "b2xkL2tleSsxMjM0NTY3ODkwMTIzNDU2"),
    ] {
        let [enroll, config, log, read, write, ..] =
            routes.map(|route| format!("{prefix}/{route}"));
        for path in [&config, &log, &read, &write] {
            let body = json!({"node_key": old_key, "log_type": "status", "data": [{}]});
            assert_eq!(post(&server, path, &body).await, node_invalid(), "{path}");
        }
        let body = json!({"enroll_secret": server.enroll_secret(), "host_identifier": "a"});
        let agent = Agent {
            key: post(&server, &enroll, &body).await.1["node_key"].as_str().unwrap().into(),
        };
        let id = server.ask_all().await;
        let body = json!({"node_key": agent.key, "log_type": "status", "data": [{}], "queries": {&id: []}});

        assert_eq!(post(&server, &config, &body).await, (200, json!({"options": {}})));
        assert_eq!(post(&server, &log, &body).await, (200, json!({})));
        assert_eq!(
            post(&server, &format!("{read}?a=b"), &body).await.1["queries"][&id],
            "SELECT 1"
        );
        assert_eq!(post(&server, &write, &body).await, (200, json!({})));
        assert_eq!(progress(&server, &id).await, json!(["completed", 1, 1, 0]));
        assert_eq!(send(server.request(Method::GET, &read)).await.0, 405);
    }
    assert_eq!(fs::read_to_string(folder.path().join("status.jsonl")).unwrap().lines().count(), 3);
    assert_eq!(send(server.request(Method::GET, "/api/v1/nodes")).await.0, 401);
}

#[tokio::test]
async fn another_servers_agent_uploads_a_carve_in_blocks_of_its_usual_size() {
    let server = Server::start(&["--plain-http", "--agent-paths", "osctrl,fleet"]).await;
    let agent = server.enroll("a").await;
    for (prefix, [.., start, block], block_size) in
        [("/prod", OSCTRL, 8_192), ("/api/v1/osquery", FLEET, 8_000_000)]
    {
        let id = server.carve_all().await;
        let upload = Upload::new(&id, block_size + 1, block_size);
        agent.schedule(&server, &id, &id).await;
        let request = server.request(Method::POST, &format!("{prefix}/{start}"));
        let (_, reply) = send(request.body(agent.signed(upload.announcement()))).await;
        for number in 0..2 {
            let body = upload.block(reply["session_id"].as_str().unwrap(), number);
            let request = server.request(Method::POST, &format!("{prefix}/{block}"));
            let request = request.header("authorization", format!("NodeKey {}", agent.key));
            assert_eq!(send(request.json(&body)).await, (200, json!({})));
        }
        let is_done = async || server.get(&format!("/carves/{id}")).await["done"] == 1;
        eventually("the archive's hash to be taken", is_done).await;
        let archive = server.api(Method::GET, &format!("/carves/{id}/nodes/1/archive"));
        assert!(archive.send().await.unwrap().bytes().await.unwrap() == upload.bytes);
    }
}

#[tokio::test]
async fn only_the_paths_asked_for_are_answered() {
    for (flags, answered) in [
        (&[][..], [false, false]),
        (&["--agent-paths", "osctrl"], [true, false]),
        (&["--agent-paths", "fleet"], [false, true]),
    ] {
        let server = Server::start(flags).await;
        for (path, answered) in ["/prod/enroll", "/api/osquery/enroll"].into_iter().zip(answered) {
            assert_eq!(post(&server, path, &json!({})).await.0 != 404, answered, "{path}");
        }
    }
}
