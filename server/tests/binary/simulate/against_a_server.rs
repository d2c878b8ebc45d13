//! `simulate --url`.

use std::time::{Duration, Instant};

use dispatch_tests::eventually;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    command::{run, start},
    harness::Server,
    scripted::Scripted,
};

#[tokio::test]
async fn a_newcomer_needs_three_commands_and_no_settings() {
    let server = Server::start(&[]).await;
    let here = server.folder();
    let fleet =
        start(here, &["simulate", "--url", "--nodes", "5", "--interval", "200ms", "--json"]);
    let enrolled = async || server.list("/nodes").await.len() == 5;
    eventually("five nodes", enrolled).await;

    let sql = "SELECT name FROM os_version";
    let mac = run(here, &["query", "run", sql, "--platform", "darwin", "--wait"]).await.exited(0);
    assert!(mac.stdout.ends_with("  simulated-4  Simulated macOS\n"), "{mac:?}");
    let typo = ["query", "run", "SELECT * FROM uptmie", "--host", "simulated-1", "--wait"];
    assert!(run(here, &typo).await.exited(4).stdout.contains("error: no such table: uptmie"));

    // Its key is now invalid, so it enrols again.
    run(here, &["node", "remove", "simulated-2"]).await.exited(0);
    eventually("the removed node to come back", enrolled).await;
    let all = ["query", "run", "SELECT * FROM uptime", "--all", "--wait", "--format", "jsonl"];
    assert_eq!(run(here, &all).await.exited(0).json().len(), 5);

    let summary = fleet.stop(Signal::SIGINT).await.exited(0).json().remove(0);
    assert_eq!((&summary["enrollments"], &summary["queries"]), (&6.into(), &7.into()), "{summary}");

    // A second run is the same fleet.
    let again = ["simulate", "--url", server.url(), "--nodes", "5", "--duration", "100ms"];
    assert!(run(here, &again).await.exited(0).stdout.starts_with("enrolments"));
    assert!(enrolled().await);

    let wrong = run(here, &["simulate", "--url", "--enroll-secret", "wrong"]).await;
    wrong.exited(1).said("the server refused the enrol secret");
}

#[tokio::test]
async fn an_agent_keeps_its_results_until_they_are_acknowledged() {
    let server = Scripted::start(&[
        (200, r#"{"node_key": "first"}"#),
        (200, r#"{"queries": {"a": "SELECT version FROM osquery_info"}}"#),
        // It is the body that counts, whatever the status.
        (200, r#"{"error": "the database failed\u001b[2J"}"#),
        (200, r#"{"queries": {"b": "SELECT x FROM uptime"}}"#),
        (200, r#"{"node_invalid": true}"#),
        (200, r#"{"node_key": "second"}"#),
        (503, ""),
        (200, r#"{"queries": {}}"#),
    ])
    .await;
    let folder = TempDir::new().unwrap();
    let flags = ["--enroll-secret", "s", "--nodes", "1", "--interval", "10ms", "--json"];
    let fleet = start(folder.path(), &[&["simulate", "--url", &server.url], &flags[..]].concat());
    eventually("two more check-ins", async || server.requests().len() >= 9).await;
    fleet.prints(r"the database failed\u{1b}[2J").await;
    let summary = fleet.stop(Signal::SIGTERM).await.exited(0).json().remove(0);
    assert_eq!((&summary["results"], &summary["failures"]), (&2.into(), &1.into()));

    let requests = server.requests();
    let routes: Vec<_> = requests[..9].iter().map(|(path, _)| &path["/osquery/".len()..]).collect();
    assert_eq!(routes.join(" "), "enroll read write read write enroll write read read");
    let write = json!({
        "queries": {"a": [{"version": "simulated"}], "b": []},
        "statuses": {"a": 0, "b": 1},
        "messages": {"a": "", "b": "no such column: x"},
        "node_key": "second",
    });
    assert_eq!(serde_json::from_str::<Value>(&requests[6].1).unwrap(), write);
}

#[tokio::test]
async fn a_live_agent_asks_for_a_hold_sends_its_key_as_a_header_and_obeys_accelerate() {
    let server = Scripted::start(&[
        (200, r#"{"node_key": "k"}"#),
        (200, r#"{"queries": {"a": "SELECT 1"}, "accelerate": "ignored"}"#),
        (200, "{}"),
        (200, r#"{"queries": {}, "accelerate": 60}"#),
    ])
    .await;
    let folder = TempDir::new().unwrap();
    let flags = ["--live", "--enroll-secret", "s", "--nodes", "1", "--json"];
    let began = Instant::now();
    let fleet = start(folder.path(), &[&["simulate", "--url", &server.url], &flags[..]].concat());
    eventually("three reads", async || server.requests().len() >= 5).await;
    // A busy machine can only make it later.
    assert!(began.elapsed() >= Duration::from_secs(1 + 5));
    let summary = fleet.stop(Signal::SIGTERM).await.exited(0).json().remove(0);
    assert_eq!((&summary["interval_seconds"], &summary["results"]), (&1.0.into(), &1.into()));

    let requests = server.requests();
    let routes: Vec<_> = requests[..4].iter().map(|(path, _)| &path["/osquery/".len()..]).collect();
    assert_eq!(routes.join(" "), "enroll read?wait=12 write read?wait=12");
    assert_eq!(server.authorizations()[..3], ["", "NodeKey k", "NodeKey k"]);

    run(folder.path(), &["simulate", "--live"]).await.exited(2).said("--url");
}

#[tokio::test]
async fn more_live_agents_than_the_simulator_has_turns_hold_reads_and_answer() {
    let server = Server::start(&[]).await;
    let here = server.folder();
    let fleet = start(here, &["simulate", "--url", "--live", "--nodes", "220", "--json"]);
    eventually("every node", async || server.list("/nodes").await.len() == 220).await;
    let all = ["query", "run", "SELECT * FROM uptime", "--all", "--wait", "--format", "jsonl"];
    assert_eq!(run(here, &all).await.exited(0).json().len(), 220);
    let summary = fleet.stop(Signal::SIGINT).await.exited(0).json().remove(0);
    assert_eq!((&summary["queries"], &summary["failures"]), (&220.into(), &0.into()), "{summary}");
}
