//! The engine's settings are not capped by `SqlStore`'s own limits.

use std::time::Duration;

use dispatch_cache_null::NullCache;
use dispatch_queries::{NodeId, Queries};
use dispatch_tests::{ScratchDatabase, on_both_databases};
use futures_util::future::join_all;
use sqlx::{Connection, PgConnection};
use tokio::{task::unconstrained, time::sleep};

use super::rig::patient;

on_both_databases!(as_many_check_ins_may_wait_as_max_waiting_says);

async fn as_many_check_ins_may_wait_as_max_waiting_says(database: ScratchDatabase) {
    const CHECK_INS: i64 = 40_000;
    let builder = patient(Queries::builder(NullCache, database.store().await));
    let engine = builder.max_waiting(CHECK_INS as usize).without_repair().unwrap();
    // They all arrive before the store can serve any.
    let check_ins = (0..CHECK_INS).map(|node| engine.node_queries(NodeId::new(node)));
    for answer in unconstrained(join_all(check_ins)).await {
        assert_eq!(answer.unwrap(), []);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_read_may_take_as_long_as_database_timeout_says() {
    const PAST_THE_STORES_OWN_LIMIT: Duration = Duration::from_secs(12);
    let database = ScratchDatabase::postgres();
    let engine = patient(Queries::builder(NullCache, database.store().await));
    let engine = engine.start().await.unwrap();

    let mut blocker = PgConnection::connect(database.url()).await.unwrap();
    sqlx::raw_sql("BEGIN; LOCK TABLE dispatch_links").execute(&mut blocker).await.unwrap();
    let unlock = async {
        sleep(PAST_THE_STORES_OWN_LIMIT).await;
        blocker.close().await.unwrap();
    };
    let (answer, ()) = tokio::join!(engine.node_queries(NodeId::new(7)), unlock);
    assert_eq!(answer.unwrap(), []);
}
