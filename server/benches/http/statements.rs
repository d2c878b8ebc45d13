//! What an idle fleet costs the database, with every part of the server in use.

use std::{env, fs, time::Duration};

use dispatch_tests::{
    measure::verdict,
    servers::{Postgres, Redis},
};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use crate::process::{Running, Server};

const TARGET: u64 = 100;
const TOKEN: &str = "a-token-for-benchmarks";
const MINUTE: Duration = Duration::from_secs(60);

pub(crate) async fn run() {
    let fleet = Fleet::start(&[]).await;
    // For every agent to have enrolled, and for the first write of when each was seen.
    sleep(MINUTE * 3 / 2).await;
    fleet.measure("idle live agents", 5).await;
}

/// The same once standing queries have been answered, with details read 60 times as often as by
/// default.
pub(crate) async fn run_with_standing_queries() {
    const QUERIES: usize = 20;
    let fleet = Fleet::start(&["--refresh-details=1m"]).await;
    let last_node = format!("nodes/{}", fleet.agents);
    fleet.wait_for(&last_node, |node| node["id"].is_i64()).await;

    let mut paths = Vec::new();
    for _ in 0..QUERIES {
        let query = json!({"query": "SELECT days FROM uptime", "all": true, "standing": true});
        let created = fleet.send(fleet.client.post(fleet.url("queries")).json(&query), TOKEN).await;
        paths.push(format!("queries/{}", created["id"].as_str().expect("a new query")));
    }
    for path in &paths {
        fleet.wait_for(path, |query| query["succeeded"] == fleet.agents).await;
    }
    // Each agent has then found that it has no more work.
    sleep(MINUTE / 4).await;

    let read_at = async || fleet.get(&last_node, TOKEN).await["details_read_at"].take();
    let before = read_at().await;
    let what = format!("idle live agents with {QUERIES} standing queries and details being read");
    fleet.measure(&what, 1).await;
    // A period, and a moment for the answer.
    sleep(MINUTE / 20).await;
    assert_ne!(read_at().await, before, "the details were not read");
    assert_eq!(fleet.get(&paths[0], TOKEN).await["status"], "running");
}

/// A server, with agents that keep checking in.
struct Fleet {
    agents: u64,
    client: Client,
    _simulator: Running,
    server: Server,
    _around: (Postgres, Redis, TempDir),
}

impl Fleet {
    async fn start(more_flags: &[&str]) -> Self {
        let agents = env::var("DISPATCH_BENCH_AGENTS").map_or(10_000, |it| it.parse().unwrap());
        let postgres = Postgres::start_durable();
        let redis = Redis::start();
        let folder = TempDir::new().unwrap();
        fs::create_dir_all(folder.path().join("config/tags")).unwrap();
        let query = json!({"query": "SELECT * FROM uptime", "interval": 300});
        let schedule = json!({"schedule": {"up": query}});
        for file in ["config/default.json", "config/tags/web.json"] {
            fs::write(folder.path().join(file), schedule.to_string()).unwrap();
        }
        let flags = [
            format!("--database={}", postgres.new_database()),
            format!("--cache={}", redis.url()),
            format!("--agent-config={}/config", folder.path().display()),
            format!("--agent-logs={}/logs", folder.path().display()),
            format!("--api-token={TOKEN}"),
            format!("--max-connections={}", agents * 3 / 2),
            format!("--max-held-reads={}", agents * 11 / 10),
            "--near-cache".to_owned(),
            "--remove-unseen=90d".to_owned(),
        ];
        let flags = [&flags.each_ref().map(String::as_str), more_flags].concat();
        let server = Server::qdispatch_on_every_core(&flags).await;
        Self {
            agents,
            client: server.client(),
            _simulator: server.simulate(&["--live", &format!("--nodes={agents}")]),
            server,
            _around: (postgres, redis, folder),
        }
    }

    /// A stored token reads the figures every 2 s, as the web page does.
    async fn measure(&self, what: &str, minutes: u64) {
        let request = json!({"name": "page", "role": "read"});
        let token = self.send(self.client.post(self.url("tokens")).json(&request), TOKEN).await;
        let stats = async || {
            let stats = self.get("stats", token["token"].as_str().unwrap()).await;
            let count = |figure: &Value| figure.as_u64().unwrap();
            let check_ins: u64 = stats["check_ins"].as_object().unwrap().values().map(count).sum();
            (count(&stats["database_statements"]), check_ins)
        };
        let before = stats().await;
        let mut after = before;
        for _ in 0..minutes * 30 {
            sleep(Duration::from_secs(2)).await;
            after = stats().await;
        }
        let statements = (after.0 - before.0) / minutes;
        let check_ins = (after.1 - before.1) / minutes;
        // A live agent is held for 12 s and rests for one, so it checks in 4.6 times a minute.
        let agents = self.agents;
        assert!(check_ins > agents * 4, "too few agents are live: {check_ins} check-ins a minute");
        println!(
            "\n{agents} {what}, each minute: {check_ins} check-ins and {statements} statements \
            (at most {TARGET}: {})",
            verdict(statements <= TARGET)
        );
    }

    async fn wait_for(&self, path: &str, condition: impl Fn(&Value) -> bool) {
        let wait = async {
            while !condition(&self.get(path, TOKEN).await) {
                sleep(Duration::from_millis(500)).await;
            }
        };
        timeout(MINUTE * 3, wait).await.unwrap_or_else(|_| panic!("gave up waiting for {path}"));
    }

    async fn get(&self, path: &str, token: &str) -> Value {
        self.send(self.client.get(self.url(path)), token).await
    }

    async fn send(&self, request: RequestBuilder, token: &str) -> Value {
        request.bearer_auth(token).send().await.unwrap().json().await.unwrap()
    }

    fn url(&self, path: &str) -> String {
        format!("https://{}/api/v1/{path}", self.server.address())
    }
}
