//! `qdispatch migrate`, and a server that leaves the schema to it.

use std::{
    fs,
    io::{self, Read},
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
};

use dispatch_tests::{ScratchDatabase, eventually};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;

use super::{column, outcome, starting::mode};
use crate::{
    command::{Running, command, run, start},
    harness::{POSTGRES, Server, Upload, limited_role, send},
};

const SERVE: [&str; 3] = ["serve", "--listen", "127.0.0.1:0"];

#[tokio::test]
async fn migrate_makes_the_private_database_that_the_server_then_finds() {
    let folder = Arc::new(TempDir::new().unwrap());
    for _ in 0..2 {
        run(folder.path(), &["migrate"]).await.exited(0).said("up to date");
    }
    let data = folder.path().join("qdispatch-data");
    assert_eq!((mode(&data), mode(&data.join("qdispatch.db"))), (0o700, 0o600));
    assert!(!data.join("api-token").exists());
    Server::start_in(folder, &["--no-migrate"]).await.enroll("a").await;
}

#[tokio::test]
async fn missing_tables_are_refused_with_the_command_that_makes_them() {
    let folder = TempDir::new().unwrap();
    let serve = Running::start(command(folder.path(), &SERVE).env("QDISPATCH_NO_MIGRATE", "yes"));
    serve.finish().await.exited(1).said("`qdispatch migrate`");
}

dispatch_tests::on_both_databases!(
    tables_that_are_too_old_are_refused_until_they_are_migrated,
    the_servers_own_tables_are_checked_and_migrated_too,
);

async fn the_servers_own_tables_are_checked_and_migrated_too(database: ScratchDatabase) {
    database.store().await.close().await;
    let (folder, flags) = (TempDir::new().unwrap(), ["--database", database.url(), "--no-migrate"]);
    let serve = async || run(folder.path(), &[SERVE, flags].concat()).await;
    serve()
        .await
        .exited(1)
        .said("dispatch_server_* tables are missing")
        .said("`qdispatch migrate`");

    let migrate = ["migrate", "--database", database.url()];
    for run in join_all((0..3).map(|_| run(folder.path(), &migrate))).await {
        run.exited(0);
    }
    let server = Server::start(&flags).await;
    server.enroll("a").await;
    server.carve_all().await;

    // A later program's migration shuts this one out only if it says so.
    database.execute("UPDATE dispatch_server_state SET newest_migration = 1000").await;
    server.restart().await.carve_all().await;
    database.execute("UPDATE dispatch_server_state SET oldest_program = 1000").await;
    serve().await.exited(1).said("knows migration 1000");
}

async fn tables_that_are_too_old_are_refused_until_they_are_migrated(like: ScratchDatabase) {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures");
    let fixture = fixtures.join(format!("0.1.0.{}", like.backup_extension()));
    let (folder, old) = (TempDir::new().unwrap(), ScratchDatabase::from_backup(&fixture));
    let flags = ["--database", old.url(), "--no-migrate"];
    let refused = run(folder.path(), &[SERVE, flags].concat()).await;
    refused.exited(1).said("incompatible schema").said("`qdispatch migrate`");
    assert_eq!(old.number("SELECT count(*) FROM dispatch_migrations").await, 1);

    run(folder.path(), &["migrate", "--database", old.url()]).await.exited(0);
    let server = Server::start(&flags).await;
    let hosts = column(&server.list("/nodes").await, "host_identifier");
    assert_eq!(hosts, ["id-web", "id-mac"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn the_manuals_grants_are_enough_for_everything_but_migrating() {
    let (folder, owner) = (TempDir::new().unwrap(), POSTGRES.new_database());
    let limited = limited_role(&owner, "only_serves").await;
    fs::write(folder.path().join("owner"), format!("{owner}\r\n")).unwrap();
    run(folder.path(), &["migrate", "--database-file", "owner"]).await.exited(0);
    let refused = run(folder.path(), &[&SERVE[..], &["--database", &limited]].concat()).await;
    let refused = refused.exited(1).said("--no-migrate").said("permission denied");
    assert!(!refused.stderr.contains("hunter2"));
    assert_eq!(refused.stderr.matches("permission denied").count(), 1, "{}", refused.stderr);

    let flags = ["--database", &limited, "--no-migrate"];
    let server = Server::start(&flags).await;
    server.enroll("a").await;
    let agent = server.enroll("a").await;
    server.tag("a", "web").await;
    let answered = server.create(json!({"query": "SELECT 1", "tag_list": ["web"]})).await;
    assert_eq!(agent.offered(&server).await, [&*answered]);
    agent.answer(&server, &answered, json!([{"n": "1"}])).await;
    assert_eq!(outcome(&server, &answered).await, json!([{"n": "1"}]));
    agent.schedule(&server, &server.carve_all().await, "g").await;
    Upload::new("g", 10, 10).send(&server, &agent).await;
    let cancel = format!("/queries/{}/cancel", server.ask_all().await);
    assert_eq!(send(server.api(Method::POST, &cancel)).await.0, 200);
    server.ask_all().await;
    assert_eq!(send(server.api(Method::DELETE, &server.node_path("a").await)).await.0, 204);

    let purging = Server::start(&[&flags[..], &["--retention", "1s"]].concat()).await;
    eventually("retention", async || purging.list("/queries").await.is_empty()).await;
    eventually("carves' retention", async || purging.list("/carves").await.is_empty()).await;
    assert!(!(server.log() + &purging.log()).contains("permission denied"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn an_upgrade_gives_way_to_a_backup() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/server/0.2.0.sql");
    let database = ScratchDatabase::from_backup(&fixture);
    // The backup has its locks by its first byte, and cannot end until the rest is read.
    database.execute("CREATE TABLE ballast AS SELECT generate_series(1, 100000)").await;
    let backup = Command::new("pg_dump").arg(database.url()).stdout(Stdio::piped()).spawn();
    let mut backup = backup.expect("pg_dump, which tests/run installs");
    let mut dump = backup.stdout.take().unwrap();
    dump.read_exact(&mut [0]).unwrap();

    let folder = TempDir::new().unwrap();
    let upgrade = start(folder.path(), &["migrate", "--database", database.url()]);
    upgrade.prints("gives way").await;
    upgrade.prints("pg_dump (pid").await;
    upgrade.prints("still opening the database").await;
    database.execute("UPDATE dispatch_key_state SET id = 1; SELECT FROM dispatch_links").await;

    io::copy(&mut dump, &mut io::sink()).unwrap();
    assert!(backup.wait().unwrap().success());
    upgrade.finish().await.exited(0).said("up to date");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_client_certificate_that_the_environment_names_need_not_exist() {
    let key = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let files =
        [("server.crt", &*key.cert.pem()), ("server.key", &*key.signing_key.serialize_pem())];
    let postgres = dispatch_tests::servers::Postgres::start_with(&["ssl=on"], &files);
    let url = format!("{}?sslmode=require", postgres.url("postgres"));
    let folder = TempDir::new().unwrap();
    for names in [&["PGSSLCERT"][..], &["PGSSLKEY"], &["PGSSLCERT", "PGSSLKEY"]] {
        let variables = names.iter().map(|name| (name, folder.path().join("absent")));
        let mut psql = Command::new("psql");
        psql.args(["--no-psqlrc", "--command=", &url]).envs(variables.clone());
        assert!(psql.status().unwrap().success());
        let mut migrate = command(folder.path(), &["migrate", "--database", &url]);
        Running::start(migrate.envs(variables)).finish().await.exited(0);
    }
}
