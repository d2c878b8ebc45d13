//! Runs `qdispatch serve` on a free loopback port, and talks to it as agents and operators do.

mod access;
mod agent;
mod carver;
mod server;

use std::{env, ffi::OsStr, process::Command, sync::LazyLock};

pub(crate) use agent::Agent;
pub(crate) use carver::Upload;
use dispatch_tests::servers::Postgres;
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder};
use serde_json::Value;
pub(crate) use server::Server;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

/// For tests that do it no harm. Each takes a database of its own.
pub(crate) static POSTGRES: LazyLock<Postgres> = LazyLock::new(Postgres::start);

/// The binary, with no setting or proxy from the environment of whoever runs the tests.
pub(crate) fn qdispatch() -> Command {
    isolated(env!("CARGO_BIN_EXE_qdispatch"))
}

/// The last release's binary, in the same way.
pub(crate) fn released_qdispatch() -> Command {
    const PROGRAM: &str = "DISPATCH_TEST_RELEASED";
    isolated(env::var_os(PROGRAM).unwrap_or_else(|| panic!("set {PROGRAM} to a qdispatch")))
}

fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let lower = name.to_string_lossy().to_lowercase();
        if lower.starts_with("qdispatch_") || lower.ends_with("_proxy") {
            command.env_remove(name);
        }
    }
    command
}

/// Makes a role with only the rights that the manual gives `serve --no-migrate`. Returns its URL.
pub(crate) async fn limited_role(owners_url: &str, role: &str) -> String {
    let manual = include_str!("../../../docs/operations.md");
    let grants = manual.split("```sql").find(|block| block.trim().starts_with("CREATE ROLE"));
    let grants = grants.and_then(|block| block.split("```").next()).expect("grants in the manual");
    execute(owners_url, &grants.replace("qdispatch", role).replace('…', "hunter2")).await;
    owners_url.replace("//postgres@", &format!("//{role}:hunter2@"))
}

/// Runs statements on PostgreSQL, behind the server's back.
pub(crate) async fn execute(url: &str, statements: &str) {
    let mut connection = PgConnection::connect(url).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut connection).await.unwrap();
}

/// A client that trusts only this CA, and connects afresh for each request as osqueryd does.
pub(crate) fn client_trusting(ca_pem: &[u8]) -> ClientBuilder {
    #[allow(deprecated, reason = "ring is the provider that the binary uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let roots = Certificate::from_pem_bundle(ca_pem).expect("PEM certificates");
    Client::builder().no_proxy().pool_max_idle_per_host(0).tls_certs_only(roots)
}

/// The status and JSON of the reply. Only a 204 may be empty, and a failure must say why.
pub(crate) async fn send(request: RequestBuilder) -> (u16, Value) {
    let reply = request.send().await.expect("a reply");
    let status = reply.status().as_u16();
    let body = if status == 204 { Value::Null } else { reply.json().await.expect("a JSON body") };
    assert_eq!(status >= 400, body["error"].is_string(), "{status} {body}");
    (status, body)
}

/// Makes a test on each database from each `async fn name(server: Server)`.
macro_rules! on_both_databases {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use $crate::harness::{POSTGRES, Server};

            #[tokio::test]
            async fn on_sqlite() {
                super::$name(Server::start(&[]).await).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL: run tests/run"]
            async fn on_postgres() {
                super::$name(Server::start(&["--database", &POSTGRES.new_database()]).await).await;
            }
        }
    )+};
}
pub(crate) use on_both_databases;
