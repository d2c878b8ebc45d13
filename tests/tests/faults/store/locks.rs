//! Locks that are held for long: by another program, or by a store that has stalled.

use std::pin::pin;

use dispatch_queries::{
    NodeId, QueryStore, Reported, SqlStore,
    tables::{Migration, Schema, Sql, Tables},
};
use dispatch_tests::{ScratchDatabase, eventually, servers::PoolMode};
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection, postgres::PgConnectOptions};

use super::steps::{create, no_rows};

const NODE: NodeId = NodeId::new(1);

/// Another program's transaction, which lasts until it is dropped.
async fn outsider(database: &ScratchDatabase, statements: &str) -> PgConnection {
    let options: PgConnectOptions = database.url().parse().unwrap();
    // PgBouncer refuses that parameter.
    let mut connection = options.extra_float_digits(None).connect().await.unwrap();
    let statements = AssertSqlSafe(format!("BEGIN; {statements}"));
    sqlx::raw_sql(statements).execute(&mut connection).await.unwrap();
    connection
}

/// Drives a call until a session waits in this way. The call must not end first.
async fn until_waiting(database: &ScratchDatabase, condition: &str, call: impl Future) {
    let count = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND {condition}"
    );
    tokio::select! {
        _ = call => panic!("it did not wait for {condition}"),
        () = eventually(condition, async || database.number(&count).await > 0) => {}
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_locked_query_holds_up_no_result_of_another() {
    let database = ScratchDatabase::postgres();
    let store = database.store().await;
    let locked = create(&store, &[NODE]).await;
    let others = [create(&store, &[NODE]).await, create(&store, &[NODE]).await];
    let lock = format!("SELECT FROM dispatch_queries WHERE id = '{locked}' FOR UPDATE");
    let outsider = outsider(&database, &lock).await;

    // The first shares a batch with the one that must wait, and the second comes behind it.
    let mut waiting = pin!(store.report(NODE, locked, no_rows()));
    let unrelated = async {
        assert_eq!(store.report(NODE, others[0], no_rows()).await.unwrap(), Reported::Stored);
        until_waiting(&database, "wait_event_type = 'Lock'", std::future::pending::<()>()).await;
        assert_eq!(store.report(NODE, others[1], no_rows()).await.unwrap(), Reported::Stored);
    };
    tokio::select! {
        outcome = &mut waiting => panic!("it did not wait: {outcome:?}"),
        () = unrelated => {}
    }
    drop(outsider);
    assert_eq!(waiting.await.unwrap(), Reported::Stored);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer: run tests/run"]
async fn only_a_stalled_store_that_is_in_the_way_loses_its_transaction() {
    let direct = ScratchDatabase::postgres();
    let pooled = ScratchDatabase::behind_pgbouncer(PoolMode::Transaction);
    tokio::join!(stall_while_reading(&direct), stall_while_reading(&pooled));
}

/// No time limit of the server's covers a client that has stopped reading a reply.
async fn stall_while_reading(database: &ScratchDatabase) {
    let store = database.store().await;
    let bystander = Tables::of(&database.store().await);
    let mut harmless = bystander.begin().await.unwrap();
    harmless.execute(Sql::same("SELECT FROM dispatch_key_state FOR UPDATE")).await.unwrap();

    let stalling = Tables::of(&database.store().await);
    let mut transaction = stalling.begin().await.unwrap();
    transaction.execute(Sql::same("SELECT FROM dispatch_state FOR UPDATE")).await.unwrap();
    let gate = outsider(database, "SELECT pg_advisory_xact_lock(1)").await;
    let large =
        "SELECT repeat('x', 1000000) FROM pg_advisory_xact_lock(1), generate_series(1, 100)";
    let mut reading = pin!(transaction.execute(Sql::same(large)));
    until_waiting(database, "wait_event = 'advisory'", &mut reading).await;
    drop(gate);

    create(&store, &[NODE]).await;
    reading.await.unwrap_err();
    harmless.commit().await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer: run tests/run"]
async fn an_applications_migration_gives_way_behind_a_pooler() {
    const MIGRATIONS: &[Migration] = &[
        Migration::new("first", Sql::same("CREATE TABLE app_state AS SELECT 1 AS id")),
        Migration::new("second", Sql::same("ALTER TABLE app_state ADD COLUMN added BIGINT")),
    ];
    let database = ScratchDatabase::behind_pgbouncer(PoolMode::Transaction);
    let tables = Tables::of(&database.store().await);
    tables.migrate(&Schema::new("app_", &MIGRATIONS[..1])).await.unwrap();
    let backup = outsider(&database, "LOCK app_state IN ACCESS SHARE MODE").await;

    let schema = Schema::new("app_", MIGRATIONS);
    let mut upgrade = pin!(tables.migrate(&schema));
    let has_given_way = "query LIKE 'SELECT DISTINCT virtualtransaction%'";
    until_waiting(&database, has_given_way, &mut upgrade).await;
    // Neither the table nor the lock that every start takes is kept meanwhile.
    assert_eq!(database.number("SELECT count(*) FROM app_state").await, 1);
    SqlStore::connect(database.url()).await.unwrap();
    drop(backup);
    upgrade.await.unwrap();
    assert_eq!(database.number("SELECT count(added) FROM app_state").await, 0);
}
