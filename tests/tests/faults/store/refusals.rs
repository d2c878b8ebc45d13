//! A database that refuses something: the store gets round it, or says whether to try again.

use std::{fs, time::Duration};

use dispatch_queries::{Error, ErrorKind, NodeId, QueryId, SqlStore};
use dispatch_tests::{ScratchDatabase, eventually, on_both_databases, servers::Postgres};

use super::{
    steps::first_release,
    subject::{Call, Subject},
};

on_both_databases! {
    without_migrating_old_tables_are_refused_by_name,
    a_missing_table_is_not_transient,
}

#[track_caller]
fn assert_lasting(error: &Error, cause: &str) {
    assert!(!error.is_transient() && error.to_string().contains(cause), "{error:?}");
}

/// Waits until every call fails for this cause, which no retry can mend.
async fn until_all_fail_for_good(subject: &Subject, cause: &str) {
    let mut failures = Vec::new();
    // The first may fail on a connection that the server has just closed.
    for _ in 0..5 {
        failures = subject.failures().await;
        if failures.iter().all(|(_, error)| !error.is_transient()) {
            break;
        }
    }
    assert_eq!(failures.len(), Call::all().count());
    failures.iter().for_each(|(_, error)| assert_lasting(error, cause));
}

async fn without_migrating_old_tables_are_refused_by_name(like: ScratchDatabase) {
    let database = first_release(&like);
    let open = || SqlStore::builder().migrate(false).connect(database.url());
    let error = open().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::IncompatibleSchema);
    assert_lasting(&error, "dispatch_");
    assert_lasting(&error, "migrat");
    assert_eq!(database.number("SELECT count(*) FROM dispatch_migrations").await, 1);

    database.store().await;
    Subject::on(open().await.unwrap()).await.assert_works().await;
}

async fn a_missing_table_is_not_transient(database: ScratchDatabase) {
    let subject = Subject::on(database.store().await).await;
    subject.assert_works().await;
    database.store().await.drop_tables().await.unwrap();
    until_all_fail_for_good(&subject, "dispatch_").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_server_without_md5_gets_the_same_tables() {
    let database = ScratchDatabase::postgres();
    let as_under_fips = "ALTER FUNCTION pg_catalog.md5(text) RENAME TO built_in_md5;
        CREATE FUNCTION pg_catalog.md5(text) RETURNS text
        LANGUAGE plpgsql AS 'BEGIN RAISE ''could not compute MD5 hash: unsupported''; END'";
    database.execute(as_under_fips).await;
    let subject = Subject::on(database.store().await).await;
    subject.assert_works().await;
    let id = subject.store.deployment_id();
    assert!(id.len() == 16 && u64::from_str_radix(id, 16).is_ok(), "{id}");

    // With another checksum, the tables of every release would be refused.
    let checksum = "SELECT hashtextextended(encode(checksum, 'hex'), 0) FROM dispatch_migrations
        WHERE version = 1";
    assert_eq!(database.number(checksum).await, first_release(&database).number(checksum).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn only_what_may_pass_by_itself_is_transient_on_postgres() {
    let rules = "host all postgres 127.0.0.1/32 trust\nhost all app 127.0.0.1/32 password\n";
    let server = Postgres::start_with(&[], &[("pg_hba.conf", rules)]);
    let database = ScratchDatabase::on(&server);
    let name = database.url().rsplit('/').next().unwrap();
    let url = database.url().replace("postgres@", "app:right@");
    let open = async |url: &str| SqlStore::builder().migrate(false).connect(url).await;
    let disconnect = || {
        server.administer(
            "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = 'app'",
        )
    };
    server.administer("CREATE ROLE app LOGIN PASSWORD 'right'");
    database.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC").await;

    assert_lasting(&open(&url.replace("right", "wrong")).await.unwrap_err(), "password");
    assert_lasting(&open(&url.replace("app:", "nobody:")).await.unwrap_err(), "pg_hba.conf");
    assert_lasting(&open(&format!("{url}_missing")).await.unwrap_err(), "does not exist");
    assert_lasting(&SqlStore::connect(&url).await.unwrap_err(), "permission denied");
    database.store().await.close().await;
    assert_lasting(&open(&url).await.unwrap_err(), "permission denied");

    let rights = "SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public";
    database.execute(&format!("GRANT {rights} TO app")).await;
    let subject = Subject::on(open(&url).await.unwrap()).await;
    subject.assert_works().await;
    subject.store.purge(Duration::ZERO).await.unwrap();
    let subject = Subject::on(subject.store).await;

    database.execute(&format!("REVOKE {rights} FROM app")).await;
    until_all_fail_for_good(&subject, "permission denied").await;
    database.execute(&format!("GRANT {rights} TO app")).await;

    server.administer("ALTER ROLE app PASSWORD 'changed'");
    disconnect();
    until_all_fail_for_good(&subject, "password").await;

    server.administer("ALTER ROLE app PASSWORD 'right' CONNECTION LIMIT 0");
    assert!(open(&url).await.unwrap_err().is_transient());
    server.administer("ALTER ROLE app CONNECTION LIMIT -1");
    subject.until_it_works().await;

    server.kill();
    assert!(open(&url).await.unwrap_err().is_transient());
    server.restart();
    eventually("the end of the outage", async || {
        let failures = subject.failures().await;
        assert!(failures.iter().all(|(_, error)| error.is_transient()), "{failures:?}");
        failures.is_empty()
    })
    .await;

    server.administer(&format!("DROP DATABASE {name} WITH (FORCE)"));
    until_all_fail_for_good(&subject, "does not exist").await;
}

#[tokio::test]
async fn a_file_that_sqlite_cannot_use_is_not_transient() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("notes.txt"), "These are notes. ".repeat(100)).unwrap();
    for file in ["notes.txt", "missing/fleet.db"] {
        let url = format!("sqlite://{}", folder.path().join(file).display());
        assert_lasting(&SqlStore::connect(&url).await.unwrap_err(), file);
    }
}

#[tokio::test]
async fn a_callers_mistake_is_no_failure_of_writes() {
    let subject = Subject::on(SqlStore::connect("sqlite::memory:").await.unwrap()).await;
    let stranger = NodeId::new(-1);
    subject.registry.tag(stranger, "web").await.unwrap_err();
    subject.registry.remove(stranger).await.unwrap_err();
    subject.store.cancel(QueryId::unique()).await.unwrap_err();
    assert!(!subject.store.writes_failing());
}
