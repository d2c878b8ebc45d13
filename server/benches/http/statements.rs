//! What an idle fleet costs the database, with every part of the server in use.

use std::{fs, time::Duration};

use dispatch_tests::{
    measure::verdict,
    servers::{Postgres, Redis},
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::process::Server;

const AGENTS: u64 = 10_000;
/// For every agent to have enrolled, and for the first write of when each was seen.
const WARM_UP: Duration = Duration::from_secs(90);
const MINUTES: u64 = 5;
const TARGET: u64 = 100;
const TOKEN: &str = "a-token-for-benchmarks";

pub(crate) async fn run() {
    let postgres = Postgres::start_durable();
    let redis = Redis::start();
    let folder = TempDir::new().unwrap();
    fs::create_dir_all(folder.path().join("config/tags")).unwrap();
    let schedule = json!({"schedule": {"up": {"query": "SELECT * FROM uptime", "interval": 300}}});
    for file in ["config/default.json", "config/tags/web.json"] {
        fs::write(folder.path().join(file), schedule.to_string()).unwrap();
    }
    let flags = [
        format!("--database={}", postgres.new_database()),
        format!("--cache={}", redis.url()),
        format!("--agent-config={}/config", folder.path().display()),
        format!("--agent-logs={}/logs", folder.path().display()),
        format!("--api-token={TOKEN}"),
        format!("--max-connections={}", AGENTS * 3 / 2),
        format!("--max-held-reads={}", AGENTS * 11 / 10),
        "--near-cache".to_owned(),
        "--remove-unseen=90d".to_owned(),
    ];
    let server = Server::qdispatch_on_every_core(&flags.each_ref().map(String::as_str)).await;
    let _fleet = server.simulate(&["--live", &format!("--nodes={AGENTS}")]);
    let client = server.client();
    let url = |path: &str| format!("https://{}/api/v1/{path}", server.address());
    sleep(WARM_UP).await;

    // A stored token reads the figures every 2 s, as the web page does.
    let token = client.post(url("tokens")).json(&json!({"name": "page", "role": "read"}));
    let token: Value = token.bearer_auth(TOKEN).send().await.unwrap().json().await.unwrap();
    let stats = async || {
        let stats = client.get(url("stats")).bearer_auth(token["token"].as_str().unwrap());
        let stats: Value = stats.send().await.unwrap().json().await.unwrap();
        let count = |figure: &Value| figure.as_u64().unwrap();
        let check_ins = stats["check_ins"].as_object().unwrap().values().map(count).sum::<u64>();
        (count(&stats["database_statements"]), check_ins)
    };
    let before = stats().await;
    let mut after = before;
    for _ in 0..MINUTES * 30 {
        sleep(Duration::from_secs(2)).await;
        after = stats().await;
    }
    let statements = (after.0 - before.0) / MINUTES;
    let check_ins = (after.1 - before.1) / MINUTES;
    // A live agent is held for 12 s and rests for one, so it checks in 4.6 times a minute.
    assert!(check_ins > AGENTS * 4, "too few agents are live: {check_ins} check-ins a minute");
    println!(
        "\n{AGENTS} idle live agents, each minute: {check_ins} check-ins and {statements} \
        statements (at most {TARGET}: {})",
        verdict(statements <= TARGET)
    );
}
