//! `simulate --url`, against a server with `--agent-config` and `--agent-logs`.

use std::fs;

use dispatch_tests::eventually;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{command::start, harness::Server};

#[tokio::test]
async fn agents_run_their_schedule_and_send_its_logs() {
    let folder = TempDir::new().unwrap();
    let schedule = json!({"schedule": {"os": {"query": "SELECT name FROM os_version"}}});
    let pack = json!({"packs": {"web": {"queries": {"typo": {"query": "SELECT * FROM uptmie"}}}}});
    fs::create_dir(folder.path().join("tags")).unwrap();
    fs::write(folder.path().join("default.json"), schedule.to_string()).unwrap();
    fs::write(folder.path().join("tags/web.json"), pack.to_string()).unwrap();
    let files = folder.path().to_str().unwrap();
    let flags = ["--agent-config", files, "--agent-logs", files, "--max-staleness", "100ms"];
    let server = Server::start(&flags).await;
    let flags = ["simulate", "--url", "--nodes", "2", "--interval", "50ms", "--json"];
    let fleet = start(server.folder(), &flags);

    let text = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    eventually("each node's result", async || text("result.jsonl").matches('\n').count() == 2)
        .await;
    for line in text("result.jsonl").lines() {
        let line: Value = serde_json::from_str(line).unwrap();
        assert_eq!(line["snapshot"], json!([{"name": "Simulated Linux"}]));
        assert_eq!(line["hostIdentifier"], format!("simulated-{}", line["node_id"]));
    }
    server.tag("simulated-2", "web").await;
    let failure = "pack_web_typo failed: no such table";
    eventually("the tag's query", async || text("status.jsonl").contains(failure)).await;

    let summary = fleet.stop(Signal::SIGINT).await.exited(0).json().remove(0);
    assert_eq!(summary["failures"], 0);
    let status = text("status.jsonl");
    let mut failures = status.lines().filter(|line| line.contains(failure));
    assert!(failures.all(|line| line.ends_with(r#""node_id":2}"#)), "{status}");
}
