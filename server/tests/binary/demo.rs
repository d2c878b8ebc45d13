//! Tests of `qdispatch demo`.

use std::{fs, path::Path, process::Command};

use dispatch_tests::eventually;
use nix::sys::signal::Signal;
use reqwest::{Client, Method};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    command::{self, Running},
    harness::{client_trusting, send},
};

/// A client of a running demo.
struct Visitor {
    http: Client,
    url: String,
    token: String,
}

impl Visitor {
    async fn sign_in(&self, code: &str) -> (u16, Value) {
        send(self.http.post(format!("{}demo/sign-in", self.url)).json(&json!({"code": code}))).await
    }

    fn api(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, format!("{}api/v1{path}", self.url)).bearer_auth(&self.token)
    }

    async fn get(&self, path: &str) -> Value {
        let (status, reply) = send(self.api(Method::GET, path)).await;
        assert_eq!(status, 200, "{reply}");
        reply
    }

    async fn list(&self, path: &str) -> Vec<Value> {
        self.get(&format!("{path}?limit=1000")).await["items"].as_array().unwrap().clone()
    }

    /// The rows or the error that one web server gives for each query.
    async fn answers<const N: usize>(&self, queries: [&str; N]) -> [Value; N] {
        let mut paths = Vec::new();
        for sql in queries {
            let query = json!({"query": sql, "host_list": ["web-01.iad.example"]});
            let (_, query) = send(self.api(Method::POST, "/queries").json(&query)).await;
            paths.push(format!("/queries/{}/results", query["id"].as_str().unwrap()));
        }
        let mut answers = Vec::new();
        for path in paths {
            eventually("an answer", async || !self.list(&path).await.is_empty()).await;
            let result = &self.list(&path).await[0];
            answers.push(result[if result["rows"].is_null() { "error" } else { "rows" }].clone());
        }
        answers.try_into().unwrap()
    }
}

/// The URL and the code of the last link that it printed.
fn last_link(demo: &Running) -> (String, String) {
    let printed = demo.printed("stdout");
    let link = printed.lines().rev().find_map(|line| line.trim().split_once("#/sign-in?code="));
    link.map(|(url, code)| (url.to_owned(), code.to_owned())).unwrap()
}

fn entries(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[tokio::test]
async fn the_demo_works_with_few_files_and_touches_nothing_else() {
    let folder = TempDir::new().unwrap();
    let folder = folder.path();
    let real = folder.join("real.db").display().to_string();
    let demo = Running::start(
        Command::new("sh")
            .args(["-c", r#"ulimit -n 256 && exec "$0" demo"#, env!("CARGO_BIN_EXE_qdispatch")])
            .current_dir(folder)
            .env("TMPDIR", folder)
            .env("QDISPATCH_DATABASE", format!("sqlite://{real}"))
            .env("QDISPATCH_DATA_DIR", "real-data")
            .env("QDISPATCH_ROLE", "agents")
            .env("QDISPATCH_RETENTION", "nonsense"),
    );
    demo.prints("Ctrl-C stops").await;

    let (url, code) = last_link(&demo);
    assert!(url.starts_with("http://127.0.0.1:"), "{url}");
    let http = client_trusting(b"").build().unwrap();
    let mut visitor = Visitor { http, url, token: String::new() };
    assert_eq!(visitor.sign_in("").await.0, 401);
    assert_eq!(send(visitor.http.post(format!("{}demo/sign-in", visitor.url))).await.0, 400);
    let (_, signed_in) = visitor.sign_in(&code).await;
    assert_eq!(visitor.sign_in(&code).await.0, 401);
    eventually("a new link", async || last_link(&demo).1 != code).await;
    assert_eq!(visitor.sign_in(&last_link(&demo).1).await, (200, signed_in.clone()));
    visitor.token = signed_in["token"].as_str().unwrap().to_owned();

    let nodes = visitor.list("/nodes").await;
    assert_eq!(nodes.len(), 300);
    assert!(nodes.iter().all(|node| node["tags"].as_array().unwrap().len() >= 2));
    for platform in ["linux", "darwin", "windows"] {
        assert!(nodes.iter().any(|node| node["platform"] == platform), "{platform}");
    }
    let is_offline = |node: &&Value| {
        let seen = humantime::parse_rfc3339(node["last_seen"].as_str().unwrap()).unwrap();
        seen.elapsed().is_ok_and(|ago| ago.as_secs() > 3_600)
    };
    assert_eq!(nodes.iter().filter(is_offline).count(), 13);

    let queries = visitor.list("/queries").await;
    let hunt = queries.iter().find(|query| query["query"].as_str().unwrap().contains("on_disk"));
    let hunt = format!("/queries/{}/results", hunt.unwrap()["id"].as_str().unwrap());
    eventually("the hunt to find four nodes, and fail on some", async || {
        let results = visitor.list(&hunt).await;
        let found = results.iter().filter(|it| it["rows"][0]["remote_address"] == "203.0.113.66");
        found.count() == 4 && results.iter().any(|result| result["error"].is_string())
    })
    .await;

    // Each of these would make a file, if it ran.
    let [attach, vacuum] = [format!("ATTACH '{real}' AS real"), format!("VACUUM INTO '{real}'")];
    let endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT";
    let [rows, unknown, attached, vacuumed, long, slow] = visitor
        .answers([
            "-- One; only\r\nSELECT count(*), NULL AS none FROM users WHERE uid = 0; -- root\r\n",
            "SELECT * FROM programs",
            &format!("SELECT 1); {attach}; DELETE FROM users WHERE (1"),
            &vacuum,
            &format!("{endless} i FROM n"),
            &format!("{endless} count(*) FROM n"),
        ])
        .await;
    assert_eq!(rows, json!([{"count(*)": "1", "none": ""}]));
    for (error, cause) in [
        (&unknown, "no such table: programs (this demo node has crontab, "),
        (&attached, "no semicolon"),
        (&vacuumed, "syntax error"),
        (&long, "at most 1000 rows"),
        (&slow, "too much work"),
    ] {
        assert!(error.as_str().is_some_and(|error| error.contains(cause)), "{error}");
    }
    let (_, tables) = unknown.as_str().unwrap().trim_end_matches(')').split_once("has ").unwrap();
    let counts = tables.split(", ").map(|table| format!("(SELECT count(*) FROM {table})"));
    let [counted] =
        visitor.answers([&format!("SELECT {}", counts.collect::<Vec<_>>().join(" + "))]).await;
    assert!(counted.is_array(), "{counted}");

    let carve = format!("/carves/{}", visitor.list("/carves").await[0]["id"].as_str().unwrap());
    eventually("the carve to end", async || visitor.get(&carve).await["done"] == 16).await;
    let node = &visitor.list(&format!("{carve}/nodes")).await[0]["node_id"];
    let archive = visitor.api(Method::GET, &format!("{carve}/nodes/{node}/archive"));
    let archive = archive.send().await.unwrap();
    assert_eq!(archive.headers()["cache-control"], "no-store");
    assert!(archive.text().await.unwrap().contains("stands for whatever was asked of db-"));

    // The demo has no --metrics-listen.
    eventually("hits and held reads", async || {
        let stats = visitor.get("/stats").await;
        stats["check_ins"]["hit"] != 0 && stats["held_reads"] != 0
    })
    .await;

    let printed = demo.printed("stdout");
    let (_, advice) = printed.split_once("  qdispatch ").unwrap();
    let advice = format!(r#"exec "$0" {}"#, advice.split_once("\n\n").unwrap().0);
    let mut shell = Command::new("sh");
    shell.args(["-c", &advice, env!("CARGO_BIN_EXE_qdispatch")]).env_clear();
    let ran = Running::start(&mut shell).finish().await.exited(0);
    assert_eq!(ran.stdout.matches("Ubuntu").count(), 64, "{ran:#?}");

    assert_eq!(entries(folder), 1);
    let stopped = demo.stop(Signal::SIGINT).await.exited(0);
    assert_eq!((&*stopped.stderr, entries(folder)), ("", 0));
}

#[tokio::test]
async fn a_signal_while_it_starts_leaves_nothing_behind() {
    for signal in [Signal::SIGTERM, Signal::SIGHUP] {
        let folder = TempDir::new().unwrap();
        let demo = command::start(folder.path(), &["demo"]);
        eventually("its folder", async || entries(folder.path()) == 1).await;
        demo.stop(signal).await.exited(0);
        assert_eq!(entries(folder.path()), 0, "{signal}");
    }
}

#[tokio::test]
async fn ctrl_c_does_not_wait_for_a_stalled_request() {
    let folder = TempDir::new().unwrap();
    let demo = command::start(folder.path(), &["demo"]);
    demo.prints("Ctrl-C stops").await;
    let (url, _) = last_link(&demo);
    let address = url.trim_start_matches("http://").trim_end_matches('/');
    let mut stalled = TcpStream::connect(address).await.unwrap();
    let head = "POST /demo/sign-in HTTP/1.1\r\nHost: demo\r\n\
        Content-Length: 9\r\nExpect: 100-continue\r\n\r\n";
    stalled.write_all(head.as_bytes()).await.unwrap();
    let mut reply = [0; 12];
    stalled.read_exact(&mut reply).await.unwrap();
    assert_eq!(&reply, b"HTTP/1.1 100");

    let stopped = demo.stop(Signal::SIGINT).await.exited(0);
    assert!(!stopped.stderr.contains("gave up waiting"), "{stopped:#?}");
    assert_eq!(entries(folder.path()), 0);
}
