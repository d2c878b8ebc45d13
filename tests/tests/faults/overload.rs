//! More check-ins than the database can serve, from a cold cache and then through a stall.

use std::slice;

use dispatch_cache_moka::MokaCache;
use dispatch_histories::{
    checker::{Bounds, Fault, History},
    instance::Instance,
};
use dispatch_queries::{ErrorKind, NodeId, SqlStore};
use dispatch_tests::{ScratchDatabase, eventually};
use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use sqlx::{Connection, PgConnection};
use tokio::time::sleep;

use crate::workload::{BOUNDS, Workload};

const FLEET: usize = 500;
const MAX_WAITING: usize = 64;

/// The whole fleet checks in at once, until none reads the database. Returns how many were refused.
async fn stampede_until_all_hit(instance: &Instance, fleet: &[NodeId]) -> usize {
    let mut refused = 0;
    eventually("the whole fleet to hit", async || {
        let answers = join_all(fleet.iter().map(|node| instance.check_in(*node))).await;
        let errors = answers.iter().filter_map(|answer| answer.as_ref().err());
        refused += errors.filter(|error| error.kind() == ErrorKind::Overloaded).count();
        answers.iter().all(|answer| answer.as_ref().is_ok_and(|answer| answer.hit))
    })
    .await;
    refused
}

// On one thread, so that a stampede arrives before the store can serve any of it.
#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn the_engine_sheds_load_and_gets_back_to_hits() {
    let url = ScratchDatabase::postgres().url().to_owned();
    let history = History::new(Bounds { max_waiting: MAX_WAITING, ..BOUNDS });
    let store = SqlStore::builder().merge_limit(1).connect(&url).await.unwrap();
    let cache = MokaCache::new();
    let instance = Instance::start(&history, "moka", cache, store, |builder| builder).await;
    let workload = Workload::start(&history, slice::from_ref(&instance)).await;
    let fleet: Vec<_> = (0..FLEET).map(|_| workload.spare_node()).collect();

    let cold_start = stampede_until_all_hit(&instance, &fleet);
    assert_eq!(workload.fault(Fault::Database, cold_start).await, 0, "none of them has work");

    let stall = async {
        let mut blocker = PgConnection::connect(&url).await.unwrap();
        let lock = sqlx::raw_sql("BEGIN; LOCK TABLE dispatch_links, dispatch_state");
        lock.execute(&mut blocker).await.unwrap();
        sleep(BOUNDS.max_staleness).await;
        assert!(instance.health().repair_overdue());

        // The excess is refused while the database is still stalled, so no backlog builds up.
        let mut check_ins: FuturesUnordered<_> =
            fleet.iter().map(|node| instance.check_in(*node)).collect();
        for _ in MAX_WAITING..FLEET {
            assert_eq!(check_ins.next().await.unwrap().unwrap_err().kind(), ErrorKind::Overloaded);
        }
        blocker.close().await.unwrap();
        check_ins.count().await;
        stampede_until_all_hit(&instance, &fleet).await;
    };
    workload.fault(Fault::Database, stall).await;
    workload.finish().await;
}
