//! One fleet on one backend, phase by phase.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use dispatch_cache_moka::MokaCache;
use dispatch_cache_redis::RedisCache;
use dispatch_queries::{DispatchCache, NewQuery, NodeId, Queries, QueryId, QueryState, SqlStore};
use dispatch_tests::{
    measure::Meters,
    servers::{Postgres, Redis},
};
use sqlx::PgPool;
use tokio::time::{Instant, sleep};

use crate::{
    fleet::{Engine, Fleet, INTERVAL, goes_offline},
    gauges::Gauges,
};

pub(crate) async fn run(backend: &str, size: u32) {
    let redis = match backend {
        "moka" => None,
        "redis" => Some(Redis::start()),
        _ => panic!("the backend is `moka` or `redis`"),
    };
    let postgres = Postgres::start_durable();
    let url = postgres.new_database();
    let database = PgPool::connect(&url).await.unwrap();
    let gauges = Gauges { meters: Meters::install(), database, redis: redis.as_ref() };
    let start_engine = async || {
        let cache: Arc<dyn DispatchCache> = match &redis {
            Some(redis) => Arc::new(RedisCache::connect(redis.url()).await.unwrap()),
            None => Arc::new(MokaCache::new()),
        };
        Queries::start(cache, SqlStore::connect(&url).await.unwrap()).await
    };
    let engine = start_engine().await;
    let fleet = Fleet::new(size, engine.clone());
    let one_round = async |phase| gauges.measure(phase, &fleet, sleep(INTERVAL)).await;

    println!("\n### {size} nodes on {backend}\n");
    Gauges::print_head();
    let empty = gauges.cache_bytes();
    let polling = tokio::spawn(Arc::clone(&fleet).run());
    one_round("cold").await;
    let bytes_per_node = gauges.cache_bytes().saturating_sub(empty) / u64::from(size);
    one_round("idle").await;

    let mut creating = Duration::ZERO;
    let ask_everyone = async {
        let began = Instant::now();
        let query = create(&engine, &fleet.nodes).await;
        creating = began.elapsed();
        while engine.store().status(query).await.unwrap().state() != QueryState::Completed {
            assert!(began.elapsed() < 5 * INTERVAL, "some nodes never answered");
            sleep(Duration::from_secs(1)).await;
        }
    };
    gauges.measure("one query to all, until all answer", &fleet, ask_everyone).await;
    println!("| (it was created in {creating:.2?}) |");

    // Only the links of offline nodes outlast a round, so the queries go to those alone.
    let offline: Vec<_> = fleet.nodes.iter().copied().filter(|&node| goes_offline(node)).collect();
    fleet.some_offline.store(true, Relaxed);
    create(&engine, &offline).await;
    one_round("30% offline, the rest marked again").await;
    one_round("30% offline, 1 query").await;
    let create_more = async {
        for _ in 1..24 {
            create(&engine, &offline).await;
        }
        // For the catch-up to pass them, and PostgreSQL to publish what that read.
        sleep(Duration::from_secs(15)).await;
    };
    gauges.measure("creating 23 more", &fleet, create_more).await;
    one_round("30% offline, 24 queries").await;
    let start_more = async {
        for _ in 1..4 {
            let engine = start_engine().await;
            fleet.engines.write().unwrap().push(engine);
        }
        sleep(Duration::from_secs(15)).await;
    };
    gauges.measure("starting 3 more instances", &fleet, start_more).await;
    one_round("30% offline, 24 queries, 4 instances").await;
    polling.abort();

    println!("\n{bytes_per_node} bytes a node.");
}

async fn create(engine: &Engine, nodes: &[NodeId]) -> QueryId {
    engine.create(NewQuery::new("SELECT * FROM uptime"), nodes).await.unwrap().id()
}
