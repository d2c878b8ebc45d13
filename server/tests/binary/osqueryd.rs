//! The real agent, with only the files that `agent-files` writes and flags that make it quick.

mod carves;
mod clones;

use std::{
    env, fs,
    path::Path,
    process::{Command, Stdio},
};

use dispatch_tests::eventually;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    command::{Running, run, start},
    harness::Server,
};

const PROGRAM: &str = "DISPATCH_TEST_OSQUERYD";

/// Starts an agent with these options of `agent-files` and flags of its own. It has enrolled when
/// this returns.
async fn join(server: &Server, options: &[&str], flags: &[&str]) -> Running {
    join_under(&[], server, options, flags).await
}

/// The same, by way of a command that becomes the agent.
async fn join_under(
    wrapper: &[&str],
    server: &Server,
    options: &[&str],
    flags: &[&str],
) -> Running {
    let folder = server.folder().join("agent");
    let path = folder.to_str().unwrap();
    let address = server.address().replace("127.0.0.1", "localhost");
    let write = ["agent-files", &address, "--out", path, "--install-dir", path];
    run(server.folder(), &[&write, options].concat()).await.exited(0);
    fs::write(folder.join("empty.conf"), "{}").unwrap();

    let program = env::var_os(PROGRAM).unwrap_or_else(|| panic!("set {PROGRAM} to an osqueryd"));
    let mut command = Command::new("env");
    command.args(wrapper).arg(program);
    command.current_dir(&folder).env("TMPDIR", &folder).stdin(Stdio::null());
    command.args(["--flagfile=osquery.flags", "--config_path=empty.conf", "--logger_path=."]);
    command.args([format!("--pidfile={path}/pid"), format!("--database_path={path}/db")]);
    // With a watchdog, the worker would outlive the process that the test ends.
    command.args(["--disable_watchdog", "--disable_extensions"]).args(flags);
    let agent = Running::start(&mut command);
    eventually("the agent to enrol", async || !server.list("/nodes").await.is_empty()).await;
    agent
}

/// The one row of the one node.
async fn ask(server: &Server, sql: &str) -> Value {
    let id = server.create(json!({"query": sql, "all": true})).await;
    let results = async || server.list(&format!("/queries/{id}/results")).await;
    eventually("the agent to answer", async || !results().await.is_empty()).await;
    results().await[0]["rows"][0].take()
}

fn lines(file: &Path) -> Vec<Value> {
    let text = fs::read_to_string(file).unwrap();
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
#[ignore = "needs osqueryd: set DISPATCH_TEST_OSQUERYD"]
async fn it_enrols_over_tls_and_answers_a_query() {
    let server = Server::start(&[]).await;
    let _agent = join(&server, &[], &["--distributed_interval=1"]).await;
    let row = ask(&server, "-- who?\nSELECT uuid, 'é\"' AS text FROM osquery_info").await;
    let node = server.list("/nodes").await.remove(0);
    assert_eq!((&row["uuid"], &row["text"]), (&node["host_identifier"], &json!("é\"")));
    assert!(server.url().starts_with("https://"));
}

#[tokio::test]
#[ignore = "needs osqueryd: set DISPATCH_TEST_OSQUERYD"]
async fn a_held_read_brings_it_a_query() {
    let server = Server::start(&[]).await;
    // It would not poll again within the test's patience.
    let _agent = join(&server, &["--live"], &["--distributed_interval=3600"]).await;
    eventually("a held read", async || server.metric("dispatch_held_reads").await == 1.0).await;
    assert_eq!(ask(&server, "SELECT 6 * 7 AS answer").await, json!({"answer": "42"}));
}

#[tokio::test]
#[ignore = "needs osqueryd: set DISPATCH_TEST_OSQUERYD"]
async fn it_logs_the_scheduled_queries_of_its_tags() {
    let folder = TempDir::new().unwrap();
    let [config, logs] = ["config", "logs"].map(|name| folder.path().join(name));
    let schedule = |name: &str| {
        let query = json!({"query": format!("SELECT '{name}' AS a"), "interval": 1});
        format!("// A comment\n{}", json!({"schedule": {name: query}}))
    };
    fs::create_dir_all(config.join("tags")).unwrap();
    fs::write(config.join("default.json"), schedule("all")).unwrap();
    fs::write(config.join("tags/web.json"), schedule("web")).unwrap();
    let [config_flag, logs_flag] = [&config, &logs].map(|path| path.to_str().unwrap());
    let server = Server::start(&["--agent-config", config_flag, "--agent-logs", logs_flag]).await;
    let _agent = join(&server, &[], &["--config_refresh=1", "--logger_tls_period=1"]).await;

    let node = server.list("/nodes").await.remove(0);
    let has_run = |name: &str| {
        let is_its = |line: &Value| line["columns"]["a"] == name && line["node_id"] == node["id"];
        lines(&logs.join("result.jsonl")).iter().any(is_its)
    };
    eventually("the default query's line", async || has_run("all")).await;
    assert!(!has_run("web"));
    server.tag(node["host_identifier"].as_str().unwrap(), "web").await;
    eventually("the tag's query's line", async || has_run("web")).await;
    eventually("a status line", async || !lines(&logs.join("status.jsonl")).is_empty()).await;
}

#[tokio::test]
#[ignore = "needs osqueryd: set DISPATCH_TEST_OSQUERYD"]
async fn it_carves_a_file_whose_name_is_not_sql() {
    let server = Server::start(&[]).await;
    let _agent = join(&server, &["--live", "--carver"], &[]).await;
    let mut bytes = vec![0; 700_000];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    let file = server.folder().join("it's 100% é_.bin");
    fs::write(&file, &bytes).unwrap();
    fs::write(server.folder().join("it's 100 other éx.bin"), "not asked for").unwrap();

    let path = file.to_str().unwrap();
    let id = run(server.folder(), &["carve", "run", path, "--all"]).await.exited(0).stdout;
    // It uploads on the next whole minute, which is longer than one wait may last.
    let seconds = async || ask(&server, "SELECT seconds FROM time").await["seconds"].take();
    let is_done = async || server.get(&format!("/carves/{}", id.trim())).await["done"] == 1;
    eventually("the second half of a minute", async || {
        is_done().await || seconds().await.as_str().unwrap().parse::<u8>().unwrap() >= 30
    })
    .await;
    let get = start(server.folder(), &["carve", "get", id.trim(), "--wait"]);
    let archive = server.folder().join(get.finish().await.exited(0).stdout.trim());

    let unpacked = Command::new("tar").arg("-xOf").arg(archive).output().unwrap();
    assert!(unpacked.stdout == bytes, "{}", String::from_utf8_lossy(&unpacked.stderr));
}

#[tokio::test]
#[ignore = "needs osqueryd: set DISPATCH_TEST_OSQUERYD"]
async fn a_glob_does_not_lead_it_into_the_parent_folder() {
    let server = Server::start(&[]).await;
    let _agent = join(&server, &["--live", "--carver"], &[]).await;
    fs::create_dir(server.folder().join("home")).unwrap();
    fs::write(server.folder().join("diary"), "not asked for").unwrap();

    let glob = format!("{}/home/.*/diary", server.folder().display());
    let carve = run(server.folder(), &["carve", "run", &glob, "--glob", "--all"]).await.exited(0);
    let path = format!("/carves/{}", carve.stdout.trim());
    eventually("no such file", async || server.get(&path).await["no_such_file"] == 1).await;
}

#[tokio::test]
#[ignore = "needs osqueryd: set DISPATCH_TEST_OSQUERYD"]
async fn it_outlasts_a_server_restart_with_its_key() {
    let server = Server::start(&[]).await;
    let _agent = join(&server, &["--live"], &[]).await;
    eventually("a held read", async || server.metric("dispatch_held_reads").await == 1.0).await;

    let server = server.restart_on_its_port().await;
    assert_eq!(ask(&server, "SELECT 1 AS back").await, json!({"back": "1"}));
    let enrolments = r#"dispatch_agent_requests_total{route="enroll",outcome="ok"}"#;
    assert_eq!((server.metric(enrolments).await, server.list("/nodes").await.len()), (0.0, 1));
}
