//! Pools on PostgreSQL, claiming with `SKIP LOCKED`, in two instances that share Redis.

use std::time::Duration;

use dispatch_cache_redis::RedisCache;
use dispatch_queries::{Queries, ScanStore};
use dispatch_tests::{ScratchDatabase, eventually, servers::Redis};
use sqlx::{PgPool, query_scalar, raw_sql};
use tokio::task::JoinSet;

const SCHEMA: &str = "
    CREATE TABLE jobs (id bigserial PRIMARY KEY, queue text NOT NULL, worker int);
    CREATE INDEX ON jobs (queue, id) WHERE worker IS NULL";
const PENDING: &str = "SELECT id, queue FROM jobs WHERE worker IS NULL";
const CLAIM: &str = "
    UPDATE jobs SET worker = $1 WHERE id = (
        SELECT id FROM jobs WHERE queue = 'builds' AND worker IS NULL
        ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED
    ) RETURNING id";

type Engine = Queries<RedisCache, ScanStore<&'static str, (i64,)>>;

/// Every third worker takes a job, holds its lock for a while, and rolls back.
async fn claim(pool: &PgPool, worker: i32) -> anyhow::Result<Option<i64>> {
    let mut transaction = pool.begin().await?;
    let job = query_scalar(CLAIM).bind(worker).fetch_optional(&mut *transaction).await?;
    if job.is_some() && worker % 3 == 0 {
        raw_sql("SELECT pg_sleep(0.05)").execute(&mut *transaction).await?;
        anyhow::bail!("crashed");
    }
    transaction.commit().await?;
    Ok(job)
}

async fn work(engine: Engine, pool: PgPool, worker: i32) -> Vec<i64> {
    let mut jobs = Vec::new();
    while !engine.is_shut_down() {
        match engine.claim_work("builds", Duration::MAX, || claim(&pool, worker)).await {
            Ok(job) => jobs.extend(job),
            Err(error) => {
                assert_eq!(error.cause().to_string(), "crashed");
                break;
            }
        }
    }
    jobs
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis and PostgreSQL: run tests/run"]
async fn every_job_is_claimed_once_though_claimers_crash() {
    let redis = Redis::start();
    let database = ScratchDatabase::postgres();
    let pool = PgPool::connect(database.url()).await.unwrap();
    raw_sql(SCHEMA).execute(&pool).await.unwrap();
    let instance = async || {
        let store = ScanStore::new(&pool, PENDING, "queue").await.unwrap();
        Queries::start(RedisCache::connect(redis.url()).await.unwrap(), store).await
    };
    let engines: [Engine; 2] = [instance().await, instance().await];
    let writer: Engine = instance().await;
    let start = |worker: i32| work(engines[worker as usize % 2].clone(), pool.clone(), worker);
    let workers: JoinSet<_> = (0..60).map(start).collect();

    let mut submitted: Vec<i64> = Vec::new();
    for (jobs, is_announced) in [(1, true), (1, true), (1, false), (300, true), (1, true)] {
        let insert =
            "INSERT INTO jobs (queue) SELECT 'builds' FROM generate_series(1, $1) RETURNING id";
        submitted.extend(query_scalar::<_, i64>(insert).bind(jobs).fetch_all(&pool).await.unwrap());
        if is_announced {
            writer.invalidate(&["builds"]).await;
        }
        let is_drained = "SELECT count(*) = 0 FROM jobs WHERE worker IS NULL";
        let is_drained = async || query_scalar(is_drained).fetch_one(&pool).await.unwrap();
        eventually("the queue to drain", is_drained).await;
    }

    for engine in &engines {
        engine.shutdown().await;
    }
    let mut claimed = workers.join_all().await.concat();
    claimed.sort_unstable();
    assert_eq!(claimed, submitted);
}
