//! `--agent-logs`.

use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
    sync::Arc,
};

use flate2::{Compression, write::GzEncoder};
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{column, node_invalid};
use crate::harness::{Agent, Server, send};

/// A line may have 512 KiB, and a request 2 MiB, or 32 MiB with the key in its header.
const SMALL_BUFFER: [&str; 4] = ["--agent-logs", "logs", "--max-buffer-mib", "8"];

async fn start() -> (Server, Agent) {
    let server = Server::start(&SMALL_BUFFER).await;
    let agent = server.enroll("a").await;
    (server, agent)
}

fn path(server: &Server, name: &str) -> PathBuf {
    server.folder().join("logs").join(name)
}

fn parsed(text: &str) -> Vec<Value> {
    assert!(text.is_empty() || text.ends_with('\n'));
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub(super) fn stored(server: &Server, name: &str) -> Vec<Value> {
    parsed(&fs::read_to_string(path(server, name)).unwrap())
}

/// With the type and the key last, as osqueryd has them.
pub(super) fn body(agent: &Agent, log_type: &str, data: impl AsRef<[u8]>) -> Vec<u8> {
    let end = format!(r#"],"log_type":"{log_type}","node_key":"{}"}}"#, agent.key);
    [br#"{"data":["#, data.as_ref(), end.as_bytes()].concat()
}

/// Lines numbered from 0, each of about this size.
pub(super) fn numbered(lines: usize, bytes: usize) -> String {
    let padding = "x".repeat(bytes);
    (0..lines).map(|n| format!(r#"{{"n":{n},"p":"{padding}"}}"#)).collect::<Vec<_>>().join(",")
}

pub(super) fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

pub(super) fn request(server: &Server, body: Vec<u8>) -> RequestBuilder {
    server.request(Method::POST, "/osquery/log").body(body)
}

pub(super) fn gzipped(server: &Server, body: Vec<u8>) -> RequestBuilder {
    request(server, body).header("content-encoding", "gzip")
}

pub(super) fn known(request: RequestBuilder, agent: &Agent) -> RequestBuilder {
    request.header("authorization", format!("NodeKey {}", agent.key))
}

pub(super) async fn log(server: &Server, agent: &Agent, data: impl AsRef<[u8]>) {
    assert_eq!(server.osquery("log", body(agent, "result", data)).await, (200, json!({})));
}

#[tokio::test]
async fn each_line_is_stored_as_sent_and_none_blocks_the_rest() {
    let (server, agent) = start().await;
    let lines: [&[u8]; 5] = [
        b"{\"z\": 1.50,\r\n \"a\": \"x\\ny\"}",
        &numbered(1, 3 << 20).into_bytes(),
        b"{\"snapshot\":[{\"a\":\"\xff\"}]}",
        b"{not JSON}",
        &json!({"message": agent.key}).to_string().into_bytes(),
    ];
    log(&server, &agent, lines.join(&b","[..])).await;
    assert_eq!(
        fs::read_to_string(path(&server, "result.jsonl")).unwrap(),
        "{\"z\": 1.50,   \"a\": \"x\\ny\",\"node_id\":1}\n\
        {\"snapshot\":[{\"a\":\"\u{fffd}\"}],\"node_id\":1}\n\
        {\"unparsed\":\"{not JSON}\",\"node_id\":1}\n\
        {\"message\":\"(the node key)\",\"node_id\":1}\n"
    );
    for (outcome, lines) in [("stored", 3.0), ("unparsed", 1.0), ("too_long", 1.0)] {
        let series = format!("dispatch_log_lines_total{{outcome=\"{outcome}\"}}");
        assert_eq!(server.metric(&series).await, lines);
    }

    let stranger = Agent { key: "1.wrong".into() };
    assert_eq!(server.osquery("log", body(&stranger, "status", "{}")).await, node_invalid());
    assert_eq!(server.osquery("log", body(&agent, "../other", "{}")).await.0, 400);
    assert_eq!(server.osquery("log", body(&agent, "status", "{}")).await.0, 200);
    assert_eq!(stored(&server, "status.jsonl"), [json!({"node_id": 1})]);
    assert!(!server.log().contains(&agent.key));
}

#[tokio::test]
async fn gzip_is_taken_whole_and_within_its_limit() {
    let (server, agent) = start().await;
    let plain = body(&agent, "result", numbered(300, 1_000));
    let (whole, two_members) = (gzip(&plain), [gzip(&plain[..99]), gzip(&plain[99..])].concat());
    let mut wrong_sum = whole.clone();
    wrong_sum[whole.len() - 6] ^= 1;
    for broken in [whole[..whole.len() - 1].to_vec(), wrong_sum, plain.clone(), Vec::new()] {
        assert_eq!(send(gzipped(&server, broken)).await.0, 400);
    }
    assert_eq!(send(request(&server, plain).header("content-encoding", "br")).await.0, 415);

    // 40 MiB of white space, which is not even kept.
    let bomb = [gzip(b"{"), gzip(&[b' '; 1 << 20]).repeat(40)].concat();
    assert_eq!(send(gzipped(&server, bomb.clone())).await.0, 413);
    assert_eq!(send(known(gzipped(&server, bomb), &agent)).await.0, 413);
    assert!(stored(&server, "result.jsonl").is_empty());

    for good in [whole, two_members] {
        assert_eq!(send(gzipped(&server, good)).await, (200, json!({})));
    }
    assert_eq!(
        column(&stored(&server, "result.jsonl"), "n"),
        Vec::from_iter((0..300).chain(0..300))
    );
    assert_eq!(server.metric("dispatch_buffered_bytes").await, 0.0);
}

#[tokio::test]
async fn a_backlog_larger_than_the_buffer_is_stored_whole() {
    let (server, agent) = start().await;
    let backlog = body(&agent, "result", numbered(100, 100 << 10));
    assert_eq!(send(request(&server, backlog.clone())).await.0, 413);
    assert_eq!(send(known(request(&server, backlog.clone()), &agent)).await, (200, json!({})));
    // A check-in with no header shows that an older agent is at this address.
    agent.read(&server).await;
    assert_eq!(send(request(&server, backlog)).await, (200, json!({})));
    let twice = Vec::from_iter((0..100).chain(0..100));
    assert_eq!(column(&stored(&server, "result.jsonl"), "n"), twice);
    assert_eq!(fs::read_dir(path(&server, "")).unwrap().count(), 2);
}

#[tokio::test]
async fn rotation_and_a_crash_leave_whole_lines() {
    let (server, agent) = start().await;
    let file = path(&server, "result.jsonl");
    let numbers = |server: &Server, name| column(&stored(server, name), "n");
    log(&server, &agent, r#"{"n":1}"#).await;

    fs::rename(&file, path(&server, "1")).unwrap();
    log(&server, &agent, r#"{"n":2}"#).await;
    fs::rename(&file, path(&server, "2")).unwrap();
    File::create(&file).unwrap();
    server.signal(Signal::SIGHUP);
    log(&server, &agent, r#"{"n":3}"#).await;
    fs::copy(&file, path(&server, "3")).unwrap();
    File::create(&file).unwrap();
    log(&server, &agent, r#"{"n":4}"#).await;
    assert_eq!(["1", "2", "3"].map(|name| numbers(&server, name)), [[1], [2], [3]]);

    File::options().append(true).open(&file).unwrap().write_all(br#"{"n":5,"to"#).unwrap();
    let server = server.restart().await;
    assert_eq!(numbers(&server, "result.jsonl"), [4]);
}

#[tokio::test]
async fn instances_that_share_a_rotating_file_store_each_line_once() {
    let folder = Arc::new(TempDir::new().unwrap());
    let flags = ["--agent-logs", "logs"];
    let one = Server::start_in(Arc::clone(&folder), &flags).await;
    let (agent, two) = (one.enroll("a").await, Server::start_in(folder, &flags).await);
    let requests = (0..40).map(async |turn| {
        log([&one, &two][turn % 2], &agent, numbered(20, 2_000)).await;
        // It is missing if nothing was written since the last turn.
        _ = fs::rename(path(&one, "result.jsonl"), path(&one, &turn.to_string()));
    });
    join_all(requests).await;
    let files = fs::read_dir(path(&one, "")).unwrap();
    let lines = files.flat_map(|file| parsed(&fs::read_to_string(file.unwrap().path()).unwrap()));
    assert_eq!(column(&lines.collect::<Vec<_>>(), "n"), Vec::from_iter((0..20).cycle().take(800)));
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_full_disk_is_an_error_until_there_is_room() {
    let mut unshare = std::process::Command::new("unshare");
    let mount = r#"mkdir logs && mount -t tmpfs -o size=256k tmpfs logs && exec "$@""#;
    unshare.args(["--map-root-user", "--mount", "sh", "-c", mount, "sh"]);
    let server = Server::start_under(unshare, &SMALL_BUFFER).await;
    let agent = server.enroll("a").await;
    let file = server.as_it_sees(&path(&server, "result.jsonl"));
    let lines = || parsed(&fs::read_to_string(&file).unwrap()).len();

    log(&server, &agent, numbered(150, 1_000)).await;
    assert_eq!(server.osquery("log", body(&agent, "result", numbered(150, 1_000))).await.0, 503);
    assert_eq!(lines(), 150);
    let health = server.health().await;
    assert_eq!((&health["status"], &health["logs"]), (&json!("degraded"), &json!("failing")));
    assert!(server.log().contains("No space left"));
    assert!(agent.offered(&server).await.is_empty());

    fs::remove_file(&file).unwrap();
    log(&server, &agent, numbered(150, 1_000)).await;
    assert_eq!((lines(), &server.health().await["logs"]), (150, &json!("ok")));
}

#[tokio::test]
async fn standard_output_holds_the_lines_and_nothing_else() {
    let server = Server::start(&["--agent-logs", "-"]).await;
    let agent = server.enroll("a").await;
    log(&server, &agent, r#"{"n":1}"#).await;
    assert_eq!(server.osquery("log", body(&agent, "status", "{}")).await.0, 200);
    let expected = [
        json!({"n": 1, "node_id": 1, "log_type": "result"}),
        json!({"node_id": 1, "log_type": "status"}),
    ];
    assert_eq!(parsed(&server.stdout()), expected);
    assert!(server.log().contains("First run"));
}

#[tokio::test]
async fn a_server_without_the_flag_acknowledges_nothing() {
    let server = Server::start(&[]).await;
    let agent = server.enroll("a").await;
    assert_eq!(server.osquery("log", body(&agent, "result", "{}")).await.0, 404);
}
