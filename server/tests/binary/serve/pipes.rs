//! Logs that go to a pipe or a device, whose reader may lag, stop or restart.

#![cfg(target_os = "linux")]

use std::{fs, os::unix::fs::symlink, path::Path, process::Command, sync::Arc};

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::unix::pipe::{OpenOptions, Receiver},
};

use super::agent_logs::{body, log, numbered, request};
use crate::harness::Server;

fn shipper(pipe: &Path) -> BufReader<Receiver> {
    BufReader::new(OpenOptions::new().open_receiver(pipe).unwrap())
}

/// The next line that is not empty.
async fn line(shipper: &mut BufReader<Receiver>) -> String {
    let mut line = String::new();
    while line.trim().is_empty() {
        assert_ne!(shipper.read_line(&mut line).await.unwrap(), 0, "the pipe has no writer");
    }
    line
}

async fn number(shipper: &mut BufReader<Receiver>) -> Value {
    serde_json::from_str::<Value>(&line(shipper).await).unwrap()["n"].take()
}

#[tokio::test]
async fn a_named_pipe_outlasts_its_reader_and_its_writer() {
    let folder = Arc::new(TempDir::new().unwrap());
    let pipe = folder.path().join("pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let server = Server::start_in(folder, &["--plain-http", "--agent-logs", "pipe"]).await;
    let agent = server.enroll("a").await;
    let refused = async || {
        assert_eq!(server.osquery("log", body(&agent, "result", "{}")).await.0, 503);
        assert_eq!(server.health().await["logs"], "failing");
    };
    refused().await;
    assert!(server.log().contains("nobody has the pipe open"));

    // What the first shipper left unread is still there for the second.
    let first = shipper(&pipe);
    log(&server, &agent, r#"{"n":1}"#).await;
    drop(first);
    refused().await;
    let mut second = shipper(&pipe);
    log(&server, &agent, r#"{"n":2}"#).await;
    assert_eq!([number(&mut second).await, number(&mut second).await], [1, 2]);
    assert_eq!(server.health().await["logs"], "ok");

    // The server is killed within a line that is longer than the pipe.
    let long = request(&server, body(&agent, "result", numbered(1, 2 << 20))).send();
    tokio::select! {
        reply = long => panic!("{reply:?}"),
        start = second.read_u8() => assert_eq!(start.unwrap(), b'{'),
    }
    let server = server.restart().await;
    let (_, torn) = tokio::join!(log(&server, &agent, r#"{"n":3}"#), line(&mut second));
    assert!(torn.ends_with("xxx\n"));
    assert_eq!(number(&mut second).await, 3);
}

#[tokio::test]
async fn a_log_may_be_a_link_to_a_device_or_to_standard_output() {
    let folder = Arc::new(TempDir::new().unwrap());
    let logs = folder.path().join("logs");
    fs::create_dir(&logs).unwrap();
    symlink("/dev/stdout", logs.join("result.jsonl")).unwrap();
    symlink("/dev/null", logs.join("status.jsonl")).unwrap();
    let linked = Server::start_in(folder, &["--plain-http", "--agent-logs", "logs"]).await;
    let direct = Server::start(&["--plain-http", "--agent-logs", "/dev/null"]).await;
    for server in [&linked, &direct] {
        let agent = server.enroll("a").await;
        log(server, &agent, r#"{"log_type":"mine"}"#).await;
        assert_eq!(server.osquery("log", body(&agent, "status", "{}")).await, (200, json!({})));
        assert!(server.log().contains("status logs go to /dev/null"));
    }
    assert_eq!(linked.stdout(), "{\"log_type\":\"mine\",\"node_id\":1}\n");
}

#[tokio::test]
async fn serving_goes_on_while_nobody_reads_standard_error() {
    let mut shell = Command::new("sh");
    let script = r#"mkfifo pipe; exec 3<>pipe; sed -u '/"listening"/q' pipe >&2 3>&- &
        exec "$@" >&3 2>&3"#;
    shell.args(["-c", script, "sh"]);
    let server = Server::start_under(shell, &["--plain-http", "--agent-logs", "-"]).await;
    let agent = server.enroll("a").await;

    // Each is logged, with its names escaped.
    let name = "\u{1}".repeat(128);
    let details = json!({"system_info": {"hostname": name}});
    let wrong = json!({"host_identifier": name, "host_details": details}).to_string();
    let flood = || stream::iter(0..100).map(|_| server.osquery("enroll", wrong.as_str()));
    while server.health().await["dropped_log_lines"].is_null() {
        flood().buffer_unordered(8).count().await;
    }
    assert!(server.metric("dispatch_dropped_log_lines_total").await > 0.0);
    let id = server.ask_all().await;
    assert_eq!(agent.offered(&server).await, [id]);

    // Both logs now go to the reader at once.
    let mut reader = shipper(&server.folder().join("pipe"));
    let read = async {
        let mut agents_lines = 0;
        let mut is_told = false;
        while agents_lines < 40 || !is_told {
            let line: Value = serde_json::from_str(&line(&mut reader).await).unwrap();
            agents_lines += usize::from(line["node_id"] == 1);
            is_told |= line["message"].as_str().is_some_and(|it| it.starts_with("dropped lines"));
        }
    };
    tokio::join!(log(&server, &agent, numbered(40, 20_000)), read);
}
