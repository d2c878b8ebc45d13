//! 1,000 workers on one queue: waiting their turn, against each polling every second.

use std::time::{Duration, Instant};

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{Queries, ScanStore};
use dispatch_tests::{
    measure::{Goal, Ratio, verdict},
    servers::Postgres,
};
use sqlx::{PgPool, postgres::PgPoolOptions, query, query_scalar, raw_sql};
use tokio::{sync::mpsc, task::JoinSet, time::sleep};

use crate::bench::Bench;

const SCHEMA: &str = "
    CREATE TABLE jobs (id bigserial PRIMARY KEY, queue int NOT NULL, taken boolean NOT NULL DEFAULT false);
    CREATE INDEX ON jobs (queue, id) WHERE NOT taken";
const PENDING: &str = "SELECT id, queue FROM jobs WHERE NOT taken ORDER BY id";
const CLAIM: &str = "
    UPDATE jobs SET taken = true WHERE id = (
        SELECT id FROM jobs WHERE queue = 1 AND NOT taken ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED
    ) RETURNING id";
const QUEUE: i32 = 1;
const CONNECTIONS: u32 = 10;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const LONG_POLL: Duration = Duration::from_secs(30);
/// A build without optimisation only shows that this runs.
const SHRINK: usize = if cfg!(debug_assertions) { 5 } else { 1 };
const WORKERS: usize = 1_000 / SHRINK;
const BURST: usize = 10_000 / SHRINK;
const ROUNDS: usize = 5;
const SINGLE_JOBS: usize = 200 / SHRINK;
/// Far enough apart that no two jobs share a statement.
const GAP: Duration = Duration::from_millis(100);

type Engine = Queries<MokaCache, ScanStore<i32, (i64,)>>;

#[derive(Clone, Copy)]
enum Habit {
    Waits,
    Polls,
}

/// Returns a table of what one job costs.
pub(crate) async fn run(bench: &Bench) -> String {
    let server = Postgres::start_with(&["shared_preload_libraries=pg_stat_statements"], &[]);
    server.administer("CREATE EXTENSION pg_stat_statements");

    for (position, job_time, work) in [
        (35, Duration::ZERO, "1,000 workers drain 10,000 instant jobs, against polls each 1 s"),
        (36, Duration::from_millis(250), "The same with jobs of 250 ms"),
    ] {
        let drain =
            async |habit| Workers::start(&server, habit, job_time).await.submit(BURST).await;
        let ours = async || drain(Habit::Waits).await;
        let baseline = async || drain(Habit::Polls).await;
        let ratio =
            Ratio::measure(work, Goal::Rate(Some(1.0)), (ROUNDS, BURST), ours, baseline).await;
        bench.report.add(position, &ratio);
    }

    let ours = Cost::measure(&server, Habit::Waits).await;
    let baseline = Cost::measure(&server, Habit::Polls).await;
    format!(
        "\n| 1,000 idle workers, 10 jobs a second | `claim_work` | Polls each 1 s | Target |\n\
        |---|--:|--:|---|\n\
        | Statements for a job, with its insert and repair's scans | {:.1} | {:.1} | at most 10: {} |\n\
        | From insert to claim, p99 | {:.1?} | {:.1?} | under 100 ms: {} |",
        ours.statements,
        baseline.statements,
        verdict(ours.statements <= 10.0),
        ours.p99,
        baseline.p99,
        verdict(ours.p99 < Duration::from_millis(100)),
    )
}

struct Cost {
    /// As PostgreSQL itself counts them.
    statements: f64,
    p99: Duration,
}

impl Cost {
    async fn measure(server: &Postgres, habit: Habit) -> Self {
        let mut workers = Workers::start(server, habit, Duration::ZERO).await;
        server.administer("SELECT pg_stat_statements_reset()");
        let mut delays = Vec::new();
        for _ in 0..SINGLE_JOBS {
            delays.push(workers.submit(1).await);
            sleep(GAP).await;
        }
        let calls = "SELECT sum(calls) FROM pg_stat_statements
            WHERE query NOT LIKE '%pg_stat_statements%'";
        let calls: f64 = server.administer(calls).trim().parse().unwrap();
        delays.sort();
        Self { statements: calls / SINGLE_JOBS as f64, p99: delays[SINGLE_JOBS * 99 / 100] }
    }
}

/// Idle workers on an empty queue of their own.
struct Workers {
    pool: PgPool,
    /// `None` if they poll.
    engine: Option<Engine>,
    claimed: mpsc::UnboundedReceiver<i64>,
    tasks: JoinSet<()>,
}

impl Workers {
    async fn start(server: &Postgres, habit: Habit, job_time: Duration) -> Self {
        // Opened beforehand for both habits. Polling alone would otherwise start with a full pool.
        let options =
            PgPoolOptions::new().min_connections(CONNECTIONS).max_connections(CONNECTIONS);
        let pool = options.connect(&server.new_database()).await.unwrap();
        raw_sql(SCHEMA).execute(&pool).await.unwrap();
        let engine = match habit {
            Habit::Polls => None,
            Habit::Waits => {
                let store =
                    ScanStore::new(&pool, PENDING, "queue").await.unwrap().limit_per_node(1);
                Some(Queries::start(MokaCache::new(), store).await)
            }
        };
        let (done, claimed) = mpsc::unbounded_channel();
        let worker = |nth| {
            let phase = POLL_INTERVAL * nth / WORKERS as u32;
            work(pool.clone(), engine.clone(), phase, job_time, done.clone())
        };
        let tasks = (0..WORKERS as u32).map(worker).collect();
        sleep(2 * POLL_INTERVAL).await;
        Self { pool, engine, claimed, tasks }
    }

    /// The time from the start of the insert until every job is claimed.
    async fn submit(&mut self, jobs: usize) -> Duration {
        let began = Instant::now();
        let insert = query("INSERT INTO jobs (queue) SELECT 1 FROM generate_series(1, $1)");
        insert.bind(jobs as i32).execute(&self.pool).await.unwrap();
        if let Some(engine) = &self.engine {
            engine.invalidate(&[QUEUE]).await;
        }
        for _ in 0..jobs {
            self.claimed.recv().await.unwrap();
        }
        assert!(self.tasks.try_join_next().is_none(), "a worker failed");
        began.elapsed()
    }
}

async fn work(
    pool: PgPool,
    engine: Option<Engine>,
    phase: Duration,
    job_time: Duration,
    done: mpsc::UnboundedSender<i64>,
) {
    let claim = || query_scalar(CLAIM).fetch_optional(&pool);
    sleep(phase).await;
    loop {
        let job = match &engine {
            Some(engine) => engine.claim_work(QUEUE, LONG_POLL, claim).await.unwrap(),
            None => claim().await.unwrap(),
        };
        match job {
            Some(job) => {
                done.send(job).unwrap();
                // Even a sleep of zero waits for the timer's next tick.
                if !job_time.is_zero() {
                    sleep(job_time).await;
                }
            }
            // A poller that got a job asks for the next at once.
            None if engine.is_none() => sleep(POLL_INTERVAL).await,
            None => {}
        }
    }
}
