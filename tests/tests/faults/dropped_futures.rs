//! A create, a check-in and a report are dropped at their first await, then their second, and so
//! on, as an HTTP handler is when its client hangs up.

use std::{future::poll_fn, pin::pin, slice, task::Poll};

use dispatch_cache_moka::MokaCache;
use dispatch_cache_null::NullCache;
use dispatch_cache_redis::RedisCache;
use dispatch_histories::{checker::History, instance::Instance};
use dispatch_queries::{DispatchCache, PageRequest};
use dispatch_tests::{ScratchDatabase, eventually, servers::Redis};

use crate::workload::{Workload, warm, without_sweeps};

// These run on one thread, so that no task can finish a call's work before the call has waited.
#[tokio::test]
async fn on_sqlite_and_moka() {
    drop_at_each_await(ScratchDatabase::sqlite(), MokaCache::new()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn on_postgres_and_moka() {
    drop_at_each_await(ScratchDatabase::postgres(), MokaCache::new()).await;
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn on_sqlite_and_redis() {
    let redis = Redis::start();
    drop_at_each_await(ScratchDatabase::sqlite(), RedisCache::connect(&redis.url()).await.unwrap())
        .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Redis: run tests/run"]
async fn on_postgres_and_redis() {
    let redis = Redis::start();
    drop_at_each_await(
        ScratchDatabase::postgres(),
        RedisCache::connect(&redis.url()).await.unwrap(),
    )
    .await;
}

/// Drops the call when it waits for the `nth` time, and says whether it got that far.
pub(crate) async fn drop_at(nth: usize, call: impl Future) -> bool {
    let (mut call, mut waits) = (pin!(call), 0);
    poll_fn(|context| {
        if call.as_mut().poll(context).is_ready() {
            return Poll::Ready(false);
        }
        waits += 1;
        if waits == nth { Poll::Ready(true) } else { Poll::Pending }
    })
    .await
}

/// Makes attempts that drop a call later and later, until it is over before it can be dropped.
pub(crate) async fn at_each_await(mut attempt: impl AsyncFnMut(usize) -> bool) {
    // A reply that is there before it is read spares the call a wait. On a busy machine, where a
    // server can take the processor from us as soon as we write to it, that can be every reply.
    eventually("a call that waits", async || attempt(1).await).await;
    for nth in 2..500 {
        if !(attempt(nth).await || attempt(nth).await || attempt(nth).await) {
            return;
        }
    }
    panic!("the call never ends");
}

async fn drop_at_each_await(database: ScratchDatabase, cache: impl DispatchCache + Clone) {
    let history = History::new(without_sweeps());
    let store = database.store().await;
    let loaded = Instance::start(&history, "cache", cache.clone(), store.clone(), |b| b).await;
    let mut workload = Workload::start(&history, slice::from_ref(&loaded)).await;
    // With one place for a check-in, a dropped one that kept it would fail the next.
    let engine =
        Instance::start(&history, "cache", cache, store.clone(), |b| b.max_waiting(1)).await;
    let uncached = Instance::start(&history, "none", NullCache, store.clone(), |b| b).await;

    let (mut committed, mut rolled_back) = (false, false);
    eventually("creates dropped on both sides of the commit", async || {
        at_each_await(async |nth| {
            let nodes = [workload.warm_node().await, workload.warm_node().await];
            let dropped = drop_at(nth, engine.create(&nodes)).await;
            // This one would wait for any lock that the dropped one left behind.
            let next = workload.spare_node();
            engine.create(&[next]).await.unwrap();
            engine.serve(next).await.unwrap();

            // Once one target has seen the query, the checker holds it to be owed to both.
            let exists = !uncached.check_in(nodes[0]).await.unwrap().queries.is_empty();
            if exists {
                nodes.into_iter().for_each(|node| workload.poll(node));
            }
            committed |= dropped && exists;
            rolled_back |= !exists;
            dropped
        })
        .await;
        committed && rolled_back
    })
    .await;

    at_each_await(async |nth| {
        let node = workload.spare_node();
        let dropped = drop_at(nth, engine.check_in(node)).await;
        let query = engine.create(&[node]).await.unwrap();
        assert_eq!(uncached.check_in(node).await.unwrap().queries, [query]);
        warm(&engine, node).await;
        dropped
    })
    .await;

    at_each_await(async |nth| {
        let node = workload.spare_node();
        let query = engine.create(&[node]).await.unwrap();
        let dropped = drop_at(nth, engine.report(node, query)).await;
        engine.report(node, query).await.unwrap();
        assert_eq!(store.results(query.id, PageRequest::new()).await.unwrap().items().len(), 1);
        assert_eq!(store.status(query.id).await.unwrap().succeeded(), 1);
        warm(&engine, node).await;
        dropped
    })
    .await;

    workload.finish().await;
}
