//! Several processes over one database.

use std::time::Duration;

use dispatch_tests::{
    eventually,
    servers::{PgBouncer, PoolMode, Postgres, Redis},
};
use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;

use super::{node_invalid, progress};
use crate::{
    command::run,
    harness::{Agent, POSTGRES, Server, send},
};

/// Two instances for agents and two for the API, started at once on an empty database.
async fn split_roles(flags: &[&str]) -> [Server; 4] {
    let database = POSTGRES.new_database();
    let shared = ["--database", &database, "--enroll-secret", "secret", "--api-token", "token"];
    let start = async |role| Server::start(&[&["--role", role], &shared[..], flags].concat()).await;
    tokio::join!(start("agents"), start("agents"), start("api"), start("api")).into()
}

async fn until_idle_check_ins_hit(agent: &Agent, server: &Server) {
    const HITS: &str = r#"dispatch_check_ins_total{outcome="hit"}"#;
    let before = server.metric(HITS).await;
    eventually("a hit", async || {
        assert!(agent.offered(server).await.is_empty());
        server.metric(HITS).await > before
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Redis: run tests/run"]
async fn a_query_made_on_one_instance_is_served_by_the_others_at_once() {
    let redis = Redis::start();
    // With repair this rare, only the shared cache's invalidation can deliver a query.
    let flags = ["--cache", &redis.url(), "--max-staleness", "1h", "--heal-within", "1h"];
    let [one, two, api, other_api] = split_roles(&flags).await;
    let agent = one.enroll("a").await;
    assert_eq!(api.osquery("read", "{}").await.0, 404);

    for (creator, reader, writer) in [(&api, &two, &one), (&other_api, &one, &two)] {
        until_idle_check_ins_hit(&agent, reader).await;
        let keys: Vec<String> = redis.run("KEYS osctrl:tls:query-dispatch:*:1");
        assert_eq!(keys.len(), 1);
        let id = creator.ask_all().await;
        assert_eq!(agent.offered(reader).await, [&*id]);
        agent.answer(writer, &id, json!([])).await;
        assert_eq!(progress(&api, &id).await, json!(["completed", 1, 1, 0]));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn an_ended_key_stops_working_everywhere_within_max_staleness() {
    let [one, two, api, _] = split_roles(&["--max-staleness", "1s"]).await;
    let agents = [one.enroll("removed").await, one.enroll("again").await, one.enroll("kept").await];
    for agent in &agents {
        until_idle_check_ins_hit(agent, &two).await;
    }

    assert_eq!(send(api.api(Method::DELETE, &api.node_path("removed").await)).await.0, 204);
    let renewed = one.enroll("again").await;
    assert!(renewed.offered(&two).await.is_empty());
    // The bound itself. A slow machine only makes the check-ins later.
    tokio::time::sleep(Duration::from_secs(1)).await;
    for server in [&one, &two] {
        assert_eq!(agents[0].read(server).await, node_invalid());
        assert_eq!(agents[1].read(server).await, node_invalid());
        until_idle_check_ins_hit(&agents[2], server).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_server_starts_and_serves_while_redis_is_down() {
    let redis = Redis::start();
    redis.kill();
    let server = Server::start(&["--cache", &redis.url(), "--cache-prefix", "fleet"]).await;
    let agent = server.enroll("a").await;
    let id = server.ask_all().await;
    assert_eq!(agent.offered(&server).await, [&*id]);
    agent.answer(&server, &id, json!([])).await;
    let (status, health) = send(server.request(Method::GET, "/healthz")).await;
    assert_eq!((status, &health["status"]), (200, &json!("degraded")));
    assert_eq!(health["cache"], "failing");

    redis.restart();
    until_idle_check_ins_hit(&agent, &server).await;
    assert_eq!(redis.run::<Vec<String>>("KEYS *"), ["fleet:1"]);
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_server_on_another_database_with_the_same_cache_prefix_hides_nothing() {
    let redis = Redis::start();
    let flags = ["--cache", &redis.url(), "--cache-prefix", "shared"];
    let (busy, idle) = tokio::join!(Server::start(&flags), Server::start(&flags));
    // Each is node 1 of its database, so the one stores a marker under the other's key.
    let agent = busy.enroll("a").await;
    let twin = idle.enroll("b").await;
    let id = busy.ask_all().await;

    for _ in 0..40 {
        until_idle_check_ins_hit(&twin, &idle).await;
        assert_eq!(agent.offered(&busy).await, [&*id]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer: run tests/run"]
async fn every_command_that_opens_a_database_works_through_pgbouncer_with_no_flag() {
    let pooler = PgBouncer::start(POSTGRES.port(), PoolMode::Transaction);
    let url = pooler.url(&POSTGRES.new_database());
    use_with_every_command(&["--database", &url]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn with_transaction_pooling_no_command_leaves_a_setting_in_a_session() {
    const FOR_THE_SESSION: &str = "set_config('jit', 'off', false)";
    // With no pooler to detect, only the flag can make the difference.
    let postgres = Postgres::start_with(&["log_statement=all"], &[]);
    let url = postgres.new_database();
    use_with_every_command(&["--transaction-pooling", "--database", &url]).await;
    assert!(!postgres.log().contains(FOR_THE_SESSION));

    Server::start(&["--database", &url, "--transaction-pooling=false"]).await;
    assert!(postgres.log().contains(FOR_THE_SESSION));
}

async fn use_with_every_command(flags: &[&str]) {
    let folder = TempDir::new().unwrap();
    for command in [&["migrate"][..], &["simulate", "--nodes", "5", "--speed", "1000"]] {
        run(folder.path(), &[command, flags].concat()).await.exited(0);
    }
    let server = Server::start(flags).await;
    let agent = server.enroll("a").await;
    let id = server.ask_all().await;
    assert_eq!(agent.offered(&server).await, [&*id]);
    agent.answer(&server, &id, json!([])).await;
    assert_eq!(progress(&server, &id).await, json!(["completed", 1, 1, 0]));
}
