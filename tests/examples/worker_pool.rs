//! A hundred runners share one queue, and only one may take each job. They wait their turn, so a
//! job costs a few claims and not a hundred.
//!
//! `cargo run --example worker_pool`

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{Queries, ScanStore};
use sqlx::{
    SqlitePool,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};
use tokio::{sync::mpsc, task::JoinSet, time::sleep};

const SCHEMA: &str = "
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY,
        queue TEXT NOT NULL,
        leased_until INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX queued_jobs ON jobs (queue, id);
";

/// A job whose runner dies is pending again when its lease runs out.
const PENDING: &str = "SELECT id, queue FROM jobs WHERE leased_until <= unixepoch() ORDER BY id";

/// On PostgreSQL or MySQL, the `SELECT` would end with `FOR UPDATE SKIP LOCKED`.
const CLAIM: &str = "
    UPDATE jobs SET leased_until = unixepoch() + 600 WHERE id = (
        SELECT id FROM jobs WHERE queue = $1 AND leased_until <= unixepoch() ORDER BY id LIMIT 1
    ) RETURNING id
";

const QUEUE: &str = "builds";

static CLAIMS: AtomicUsize = AtomicUsize::new(0);

type Jobs = Queries<MokaCache, ScanStore<&'static str, (i64,)>>;

async fn claim(pool: &SqlitePool) -> sqlx::Result<Option<i64>> {
    CLAIMS.fetch_add(1, Relaxed);
    Ok(sqlx::query_scalar(CLAIM).bind(QUEUE).fetch_all(pool).await?.pop())
}

async fn runner(jobs: Jobs, pool: SqlitePool, done: mpsc::Sender<i64>) -> anyhow::Result<()> {
    while !jobs.is_shut_down() {
        let claimed = jobs.claim_work(QUEUE, Duration::from_secs(30), || claim(&pool));
        if let Some(job) = claimed.await? {
            run(&pool, job).await?;
            done.send(job).await?;
        }
    }
    Ok(())
}

async fn run(pool: &SqlitePool, job: i64) -> sqlx::Result<()> {
    sleep(Duration::from_millis(50)).await;
    sqlx::query("DELETE FROM jobs WHERE id = $1").bind(job).execute(pool).await?;
    Ok(())
}

async fn submit(jobs: &Jobs, pool: &SqlitePool, count: usize) -> sqlx::Result<()> {
    let mut transaction = pool.begin().await?;
    for _ in 0..count {
        let insert = sqlx::query("INSERT INTO jobs (queue) VALUES ($1)").bind(QUEUE);
        insert.execute(&mut *transaction).await?;
    }
    transaction.commit().await?;
    jobs.invalidate(&[QUEUE]).await;
    Ok(())
}

#[tokio::main]
pub(crate) async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let file = SqliteConnectOptions::new()
        .filename(folder.path().join("jobs.db"))
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Normal);
    // SQLite has one writer at a time.
    let pool = SqlitePoolOptions::new().max_connections(1).connect_with(file).await?;
    sqlx::raw_sql(SCHEMA).execute(&pool).await?;

    let store = ScanStore::new(&pool, PENDING, "queue").await?.limit_per_node(1);
    let jobs: Jobs = Queries::start(MokaCache::new(), store).await;
    assert!(jobs.node_queries(QUEUE).await?.is_empty());

    let (done, mut finished) = mpsc::channel(1);
    let mut runners: JoinSet<_> =
        (0..100).map(|_| runner(jobs.clone(), pool.clone(), done.clone())).collect();

    for count in [1, 1, 500] {
        sleep(Duration::from_millis(200)).await;
        CLAIMS.store(0, Relaxed);
        let began = Instant::now();
        submit(&jobs, &pool, count).await?;
        for _ in 0..count {
            tokio::select! {
                _ = finished.recv() => {}
                Some(ended) = runners.join_next() => anyhow::bail!("a runner ended: {ended:?}"),
            }
        }
        let claims = CLAIMS.load(Relaxed);
        println!("{count} × 50 ms of work: done in {:.0?}, with {claims} claims", began.elapsed());
    }

    jobs.shutdown().await;
    runners.join_all().await.into_iter().collect()
}
