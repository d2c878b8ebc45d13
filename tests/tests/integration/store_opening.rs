//! `SqlStore`: URLs, settings, borrowed pools and the versions of its schema.

use dispatch_queries::{ErrorKind, NewQuery, NodeId, PendingWork, QueryStore, SqlStore};
use dispatch_tests::{ScratchDatabase, on_both_databases, servers::Postgres};
use sqlx::{postgres::PgPoolOptions, sqlite::SqlitePoolOptions};

on_both_databases! {
    prefixes_keep_stores_apart_from_each_other_and_from_the_application,
    without_migrating_the_tables_must_exist,
    a_newer_schema_opens_until_it_says_otherwise,
    a_url_may_have_stray_spaces_and_a_scheme_in_capitals,
}

const NODE: NodeId = NodeId::new(7);

async fn assert_works(store: &SqlStore) {
    let id = store.create(&NewQuery::new("SELECT 1"), &[NODE]).await.unwrap();
    assert_eq!(store.pending(NODE).await.unwrap().last().unwrap().id(), id);
}

async fn prefixes_keep_stores_apart_from_each_other_and_from_the_application(
    database: ScratchDatabase,
) {
    let store = database.store().await;
    database.execute("CREATE TABLE _sqlx_migrations AS SELECT 1 AS version").await;
    let builder = SqlStore::builder().table_prefix("p".repeat(32));
    let other = builder.clone().connect(database.url()).await.unwrap();
    assert_works(&other).await;
    assert_eq!(store.pending(NODE).await.unwrap(), []);
    assert_ne!(store.deployment_id(), other.deployment_id());
    assert_eq!(store.deployment_id(), database.store().await.deployment_id());

    other.drop_tables().await.unwrap();
    assert_works(&store).await;
    assert_eq!(database.number("SELECT count(*) FROM _sqlx_migrations").await, 1);
    assert_works(&builder.connect(database.url()).await.unwrap()).await;
}

async fn without_migrating_the_tables_must_exist(database: ScratchDatabase) {
    let open = || SqlStore::builder().migrate(false).connect(database.url());
    assert_eq!(open().await.unwrap_err().kind(), ErrorKind::IncompatibleSchema);
    database.store().await;
    assert_works(&open().await.unwrap()).await;
}

async fn a_newer_schema_opens_until_it_says_otherwise(database: ScratchDatabase) {
    database.store().await;
    let later_migration = "ALTER TABLE dispatch_queries ADD COLUMN priority BIGINT;
        INSERT INTO dispatch_migrations (version, description, success, checksum, execution_time)
        SELECT 1000, 'later', success, checksum, 0 FROM dispatch_migrations WHERE version = 1";
    database.execute(later_migration).await;
    assert_works(&database.store().await).await;

    database.execute("UPDATE dispatch_state SET oldest_program = 1000").await;
    let error = SqlStore::connect(database.url()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::IncompatibleSchema);
}

async fn a_url_may_have_stray_spaces_and_a_scheme_in_capitals(database: ScratchDatabase) {
    let (scheme, rest) = database.url().split_once(':').unwrap();
    let store = SqlStore::connect(&format!(" {}:{rest}\r\n", scheme.to_uppercase())).await.unwrap();
    assert_eq!(store.deployment_id(), database.store().await.deployment_id());
}

#[tokio::test]
async fn a_wrong_url_is_named_and_shows_no_password() {
    let urls = [
        "",
        "fleet.db",
        "sqlite://",
        "sqlite::memory:?colour=blue",
        "mysql://user:hunter2@127.0.0.1/db",
        "postgres:user:hunter2@127.0.0.1",
        "postgres://user:hunter2@127.0.0.1:port/db",
    ];
    for url in urls {
        let error = SqlStore::connect(url).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidUrl, "{url}");
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error:?}");
    }
}

#[tokio::test]
async fn a_setting_out_of_range_is_refused() {
    let builder = SqlStore::builder;
    let prefixes = ["", "1a", "Upper", "a; DROP TABLE b", "é", &"p".repeat(33)];
    let builders = prefixes.map(|prefix| builder().table_prefix(prefix)).into_iter();
    for builder in builders.chain([builder().max_connections(0), builder().merge_limit(0)]) {
        let error = builder.connect("sqlite::memory:").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidSetting);
    }
}

#[tokio::test]
async fn each_in_memory_database_is_its_own() {
    let open = async || SqlStore::connect("sqlite::memory:").await.unwrap();
    let store = open().await;
    assert_works(&store).await;
    assert_eq!(open().await.pending(NODE).await.unwrap(), []);
}

#[tokio::test]
async fn a_borrowed_sqlite_pool_that_is_exhausted_starves_no_check_in() {
    let pool =
        SqlitePoolOptions::new().max_connections(2).connect("sqlite::memory:").await.unwrap();
    let store = SqlStore::builder().sqlite_pool(pool.clone()).await.unwrap();
    assert_works(&store).await;
    let _all = (pool.acquire().await.unwrap(), pool.acquire().await.unwrap());
    assert_eq!(store.pending(NODE).await.unwrap().len(), 1);
    store.close().await;
    assert!(!pool.is_closed());
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_borrowed_postgres_pool_keeps_its_settings_and_starves_no_repair() {
    let database = ScratchDatabase::postgres();
    let pool = PgPoolOptions::new().max_connections(1).connect(database.url()).await.unwrap();
    let store = SqlStore::builder().postgres_pool(pool.clone()).await.unwrap();
    assert_works(&store).await;

    let mut only = pool.acquire().await.unwrap();
    let setting = sqlx::query_scalar::<_, String>("SHOW enable_seqscan").fetch_one(&mut *only);
    assert_eq!(setting.await.unwrap(), "on");
    store.newest_revision().await.unwrap();
    store.close().await;
    assert!(!pool.is_closed());
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_refusal_by_postgres_gives_its_reason_and_no_password() {
    let server = Postgres::start();
    let url = server.new_database().replace("postgres@", "postgres:hunter2@");
    let store = SqlStore::connect(&url).await.unwrap();
    let missing = SqlStore::connect(&format!("{url}_missing")).await.unwrap_err();
    server.kill();
    let down = SqlStore::connect(&url).await.unwrap_err();

    assert!(missing.to_string().contains("does not exist"), "{missing}");
    assert!(down.to_string().contains("refused"), "{down}");
    assert!(!format!("{store:?} {missing:?} {down:?}").contains("hunter2"));
}
