//! An application's own tables, beside the store's.

use std::time::SystemTime;

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{
    ErrorKind, NewQuery, NodeId, Queries, QueryId, SqlStore,
    tables::{Migration, Schema, Sql, Tables},
};
use dispatch_tests::{ScratchDatabase, on_both_databases};

on_both_databases! {
    a_schema_is_refused_while_it_is_missing_too_old_or_too_new,
    a_query_and_the_callers_rows_are_committed_together_or_not_at_all,
}

const NODE: NodeId = NodeId::new(7);
const FIRST: Migration = Migration::new(
    "tickets",
    Sql::same(
        "CREATE TABLE dispatch_app_state (id BIGINT, oldest_program BIGINT, newest_migration BIGINT);
        INSERT INTO dispatch_app_state VALUES (1, 1, 1);
        CREATE TABLE dispatch_app_tickets (query_id TEXT PRIMARY KEY, made_at BIGINT)",
    ),
);
const SECOND: Migration = Migration::new(
    "breaking",
    Sql::same("UPDATE dispatch_app_state SET oldest_program = 2, newest_migration = 2"),
);
const OLD: Schema = Schema::new("dispatch_app_", &[FIRST]);
const NEW: Schema = Schema::new("dispatch_app_", &[FIRST, SECOND]);

async fn a_schema_is_refused_while_it_is_missing_too_old_or_too_new(database: ScratchDatabase) {
    let store = SqlStore::builder().table_prefix("own_").connect(database.url()).await.unwrap();
    let tables = Tables::of(&store);
    let assert_refused = async |schema, cause| {
        let error = tables.check(schema).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::IncompatibleSchema);
        assert!(error.to_string().contains(cause), "{error}");
    };
    assert_refused(&OLD, "the own_app_* tables are missing").await;
    tables.migrate(&OLD).await.unwrap();
    tables.check(&OLD).await.unwrap();
    assert_refused(&NEW, "stop at migration 1").await;
    tables.migrate(&NEW).await.unwrap();
    tables.check(&NEW).await.unwrap();
    assert_refused(&OLD, "knows migration 2").await;
    assert_eq!(database.number("SELECT count(*) FROM own_app_migrations").await, 2);
}

async fn a_query_and_the_callers_rows_are_committed_together_or_not_at_all(
    database: ScratchDatabase,
) {
    let store = database.store().await;
    let tables = Tables::of(&store);
    tables.migrate(&OLD).await.unwrap();
    let queries = Queries::start(MokaCache::new(), store).await;
    // This leaves a marker, which the create must delete.
    assert_eq!(queries.node_queries(NODE).await.unwrap(), []);

    let create = async |tables: &Tables, id: QueryId, nodes: &[NodeId]| {
        let insert = Sql::same("INSERT INTO dispatch_app_tickets VALUES ($1, dispatch_now())");
        let mut transaction = tables.begin().await.unwrap();
        assert_eq!(transaction.execute(insert.bind(id)).await.unwrap(), 1);
        queries.create_and_commit(transaction, id, &NewQuery::new("SELECT 1"), nodes).await
    };
    let id = QueryId::unique();
    assert_eq!(create(&tables, id, &[]).await.unwrap_err().kind(), ErrorKind::NoTargets);
    let foreign = Tables::of(&database.store().await);
    assert_eq!(create(&foreign, id, &[NODE]).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(database.number("SELECT count(*) FROM dispatch_app_tickets").await, 0);

    let created = create(&tables, id, &[NODE, NODE]).await.unwrap();
    assert_eq!((created.id(), created.nodes(), created.invalidated()), (id, 1, true));
    assert_eq!(queries.node_queries(NODE).await.unwrap()[0].id(), id);

    let select = Sql::same("SELECT query_id, made_at FROM dispatch_app_tickets");
    let mut connection = tables.read().await.unwrap();
    let made_at: SystemTime = connection.one(select, |row| row.get("made_at")).await.unwrap();
    assert!(made_at <= queries.store().status(id).await.unwrap().created_at());
    let misread = connection.one(select, |row| row.get::<[u8; 4]>("query_id")).await;
    assert!(!misread.unwrap_err().is_transient());
}
