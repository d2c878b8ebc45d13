//! The database down, frozen, locked or refusing: agents must keep their keys and their results.

use std::time::Duration;

use dispatch_tests::{eventually, servers::Postgres};
use reqwest::Method;
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection, SqliteConnection};
use tempfile::TempDir;

use super::{outcome, progress};
use crate::{
    command::run,
    harness::{Agent, POSTGRES, Server, execute, limited_role, send},
};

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
        let changed = async || self.server.health().await["database"] == database;
        eventually("the health to change", changed).await;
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

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn on_a_read_only_postgres_health_fails_until_a_write_works() {
    let postgres = Postgres::start();
    let scene = Scene::new(&["--database", &postgres.new_database()]).await;
    let set_read_only = |value| {
        let setting = format!("ALTER SYSTEM SET default_transaction_read_only = {value};");
        postgres.administer(&(setting + "SELECT pg_reload_conf();"));
    };

    set_read_only("on");
    // The reload reaches each session a little later. An enrolment does not pass the engine.
    eventually("a write to fail", async || scene.call("enroll").await.0 == 503).await;
    assert_eq!(scene.server.health().await["database"], "failing");
    scene.all_are_told_to_retry(&["write"]).await;
    assert_eq!(scene.agent.offered(&scene.server).await, [&*scene.id]);
    assert_eq!(progress(&scene.server, &scene.id).await, json!(["running", 1, 0, 0]));
    let health = scene.server.health().await;
    assert_eq!([&health["status"], &health["database"]], ["degraded", "failing"]);

    set_read_only("off");
    scene.retries_are_stored_once().await;
    assert_eq!(scene.server.health().await["database"], "ok");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_fault_that_only_an_operator_can_mend_loses_no_result() {
    // Not SCRAM, which costs a debug build too much for so many new connections.
    let rules = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 password";
    let postgres = Postgres::start_with(&[], &[("pg_hba.conf", rules)]);
    let rename = |from, to| {
        let table = |name| format!("ALTER TABLE {from}_{name} RENAME TO {to}_{name};");
        ["nodes", "links"].map(table).join("COMMIT;")
    };
    for (role, fault, remedy) in [
        (
            "wrong_password",
            "ALTER ROLE wrong_password PASSWORD 'other'; COMMIT;
            SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
            WHERE usename = 'wrong_password'",
            "ALTER ROLE wrong_password PASSWORD 'hunter2'",
        ),
        (
            "missing_grant",
            "REVOKE ALL ON ALL TABLES IN SCHEMA public FROM missing_grant",
            "GRANT ALL ON ALL TABLES IN SCHEMA public TO missing_grant",
        ),
        ("missing_table", &rename("dispatch", "hidden"), &rename("hidden", "dispatch")),
    ] {
        let owner = postgres.new_database();
        let folder = TempDir::new().unwrap();
        run(folder.path(), &["migrate", "--database", &owner]).await.exited(0);
        let limited = limited_role(&owner, role).await;
        let scene = Scene::new(&["--database", &limited, "--no-migrate"]).await;

        execute(&owner, fault).await;
        scene.all_are_told_to_retry(EVERY_ROUTE).await;
        assert_eq!(scene.server.health().await["database"], "failing", "{role}");
        let create = json!({"query": "SELECT 1", "all": true});
        let api = |method, path| scene.server.api(method, path);
        for request in [api(Method::GET, "/nodes"), api(Method::POST, "/queries").json(&create)] {
            assert_eq!(send(request).await.0, 503, "{role}");
        }
        // With only a table missing, the create's audit entry was a write that worked.
        assert_eq!(scene.server.health().await["database"], "failing", "{role}");
        execute(&owner, remedy).await;
        scene.retries_are_stored_once().await;
        assert!(!scene.server.log().contains("hunter2"));
    }
}
