//! The database down, frozen or locked: agents must keep both their keys and their results.

use std::time::Duration;

use dispatch_tests::{eventually, servers::Postgres};
use reqwest::Method;
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection, SqliteConnection};

use super::{outcome, progress};
use crate::harness::{Agent, POSTGRES, Server, send};

/// A node with one pending query.
struct Scene {
    server: Server,
    agent: Agent,
    id: String,
}

impl Scene {
    async fn new(flags: &[&str]) -> Self {
        let server = Server::start(flags).await;
        let agent = server.enroll("a").await;
        let id = server.ask_all().await;
        Self { server, agent, id }
    }

    /// Calls a route, and gives up when osqueryd would.
    async fn call(&self, route: &str) -> (u16, Value) {
        let body = match route {
            "enroll" => {
                json!({"enroll_secret": self.server.enroll_secret(), "host_identifier": "b"})
            }
            "read" => json!({"node_key": self.agent.key}),
            _ => json!({"queries": {&self.id: [{"n": "1"}]}, "node_key": self.agent.key}),
        };
        let request = self.server.request(Method::POST, &format!("/osquery/{route}"));
        send(request.json(&body).timeout(Duration::from_secs(16))).await
    }

    async fn all_are_told_to_retry(&self, routes: &[&str]) {
        let calls = routes.iter().map(|route| self.call(route));
        for (status, reply) in futures_util::future::join_all(calls).await {
            assert_eq!(status, 503, "{reply}");
            assert_eq!(reply.as_object().unwrap().keys().collect::<Vec<_>>(), ["error"]);
        }
    }

    async fn health_becomes(&self, database: &str) {
        eventually("the health to change", async || {
            let (status, health) = send(self.server.request(Method::GET, "/healthz")).await;
            assert_eq!(status, 200);
            health["database"] == database
        })
        .await;
    }

    async fn retries_are_stored_once(&self) {
        for route in ["enroll", "read", "write", "write"] {
            eventually("the server to recover", async || {
                let (status, reply) = self.call(route).await;
                assert_eq!(reply["node_invalid"], Value::Null);
                status == 200
            })
            .await;
        }
        assert_eq!(outcome(&self.server, &self.id).await, json!([{"n": "1"}]));
        assert_eq!(progress(&self.server, &self.id).await, json!(["completed", 1, 1, 0]));
        assert_eq!(self.server.list("/nodes").await.len(), 2);
    }
}

const EVERY_ROUTE: &[&str] = &["enroll", "read", "write"];

#[tokio::test]
async fn sqlite_locked() {
    let scene = Scene::new(&[]).await;
    let url = format!("sqlite://{}", scene.server.data_dir().join("qdispatch.db").display());
    let mut other = SqliteConnection::connect(&url).await.unwrap();
    let lock = other.begin_with("BEGIN EXCLUSIVE").await.unwrap();

    scene.all_are_told_to_retry(&["enroll", "write"]).await;
    // No lock on SQLite keeps a reader out.
    assert_eq!(scene.agent.offered(&scene.server).await, [&*scene.id]);
    lock.rollback().await.unwrap();
    scene.retries_are_stored_once().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn postgres_locked() {
    let url = POSTGRES.new_database();
    let scene = Scene::new(&["--database", &url]).await;
    let mut other = PgConnection::connect(&url).await.unwrap();
    let mut lock = other.begin().await.unwrap();
    // With NOWAIT, this cannot deadlock with the server's own reads.
    let tables = "SAVEPOINT attempt; LOCK dispatch_links, dispatch_nodes NOWAIT";
    while sqlx::raw_sql(tables).execute(&mut *lock).await.is_err() {
        sqlx::raw_sql("ROLLBACK TO attempt").execute(&mut *lock).await.unwrap();
    }

    scene.all_are_told_to_retry(EVERY_ROUTE).await;
    lock.rollback().await.unwrap();
    scene.retries_are_stored_once().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn postgres_down() {
    through_an_outage(Postgres::kill, Postgres::restart).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn postgres_frozen() {
    through_an_outage(Postgres::freeze, Postgres::thaw).await;
}

async fn through_an_outage(begin: fn(&Postgres), end: fn(&Postgres)) {
    let postgres = Postgres::start();
    let scene = Scene::new(&["--database", &postgres.new_database()]).await;

    begin(&postgres);
    scene.all_are_told_to_retry(EVERY_ROUTE).await;
    scene.health_becomes("failing").await;
    end(&postgres);
    scene.retries_are_stored_once().await;
    scene.health_becomes("ok").await;
}
