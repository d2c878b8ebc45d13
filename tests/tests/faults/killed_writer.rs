//! A writer commits a query, and its process is killed before it can invalidate the target.

use std::{os::unix::process::ExitStatusExt, slice};

use dispatch_cache_moka::MokaCache;
use dispatch_cache_redis::RedisCache;
use dispatch_histories::{
    checker::{Action, History},
    instance::Instance,
};
use dispatch_queries::{DispatchCache, MockDispatchCache, NewQuery, Queries, SqlStore};
use dispatch_tests::{ScratchDatabase, eventually, servers::Redis};
use nix::sys::signal::Signal;

use crate::{
    child::{self, Child},
    workload::{Workload, without_sweeps},
};

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite_and_moka() {
    match child::task() {
        Some(task) => write(&task).await,
        None => the_catch_up_delivers(ScratchDatabase::sqlite(), MokaCache::new()).await,
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Redis: run tests/run"]
async fn on_postgres_and_redis() {
    if let Some(task) = child::task() {
        return write(&task).await;
    }
    let redis = Redis::start();
    let cache = RedisCache::connect(&redis.url()).await.unwrap();
    the_catch_up_delivers(ScratchDatabase::postgres(), cache).await;
}

/// Creates a query, and stops at the first step of the invalidation.
async fn write(task: &str) {
    let [url, sql, node] = task.lines().collect::<Vec<_>>().try_into().unwrap();
    let mut cache = MockDispatchCache::new();
    cache.expect_invalidate_many().returning(|_| {
        child::tell_parent("committed");
        child::wait_for_parent();
        panic!("the writer outlived its parent")
    });
    let queries = Queries::without_repair(cache, SqlStore::connect(url).await.unwrap());
    queries.create(NewQuery::new(sql), &[node.parse().unwrap()]).await.unwrap();
}

async fn the_catch_up_delivers(database: ScratchDatabase, cache: impl DispatchCache) {
    let history = History::new(without_sweeps());
    let reader = Instance::on_database(&history, "cache", cache, database.url()).await;
    let mut workload = Workload::start(&history, slice::from_ref(&reader)).await;

    // A catch-up can come before the first check-in, and then that attempt shows nothing.
    eventually("a marker to hide a dead writer's query", async || {
        let (node, query) = (workload.warm_node().await, history.new_label());
        let create = Action::Create { query, nodes: vec![node], invalidated: false };
        let witness = history.begin(history.new_engine("cache"), create);
        let mut writer = Child::start(&format!("{}\n{}\n{node}", database.url(), query.sql()));
        assert_eq!(writer.message().await, "committed");
        witness.committed();
        writer.kill();
        assert_eq!(writer.exit_status().await.signal(), Some(Signal::SIGKILL as i32));

        let hidden = reader.check_in(node).await.unwrap().hit;
        workload.poll(node);
        hidden
    })
    .await;
    workload.finish().await;
}
