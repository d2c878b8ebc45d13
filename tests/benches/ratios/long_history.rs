//! What a table of finished work costs when pending means "has no result", as PostgreSQL counts it.

use std::time::Duration;

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{Queries, ScanStore};
use dispatch_tests::{Application, measure::verdict, servers::Postgres};
use futures_util::future::{join, join_all};
use tokio::time::{Instant, sleep, sleep_until};

const PENDING: &str = "SELECT c.id, c.device FROM commands c
    LEFT JOIN results r ON r.command = c.id WHERE r.command IS NULL ORDER BY c.id";
const RECENT: &str = "SELECT device FROM commands WHERE created_at > now() - interval '1 minute'";

/// A build without optimisation only shows that this runs.
const SHRINK: u32 = if cfg!(debug_assertions) { 10 } else { 1 };
const FINISHED: u32 = 2_000_000 / SHRINK;
const NODES: u32 = 10_000 / SHRINK;
/// Each node checks in once in this time.
const WATCHED_FOR: Duration = Duration::from_secs(60 / SHRINK as u64);
/// The commands that a script inserts meanwhile. Its period shares no beat with repair's.
const ARRIVALS: u32 = 23;

type Store = ScanStore<u32, (i64,)>;
type Engine = Queries<MokaCache, Store>;

pub(crate) async fn run() {
    // Without parallel workers, a statement's time is that of one process.
    let server = Postgres::start_with(
        &[
            "shared_preload_libraries=pg_stat_statements",
            "max_parallel_workers_per_gather=0",
            "shared_buffers=512MB",
        ],
        &[],
    );
    server.administer("CREATE EXTENSION pg_stat_statements");
    let application = Application::at(&server.new_database());
    let tables = format!(
        "CREATE TABLE commands (id bigserial, device integer NOT NULL,
            action text NOT NULL DEFAULT 'report', created_at timestamptz NOT NULL DEFAULT now());
        INSERT INTO commands (device, created_at)
            SELECT n % {NODES}, now() - interval '1 hour' - ({FINISHED} - n) * interval '1 second'
            FROM generate_series(1, {FINISHED}) n;
        CREATE TABLE results AS SELECT id AS command, 'acknowledged' AS status FROM commands;
        ALTER TABLE commands ADD PRIMARY KEY (id);
        ALTER TABLE results ADD PRIMARY KEY (command);
        CREATE INDEX ON commands (device);
        CREATE INDEX ON commands (created_at)"
    );
    application.execute(&tables).await;
    application.execute("VACUUM ANALYZE").await;

    println!(
        "\n| Store | Finished rows | Idle nodes | Share of one database process \
        | Slowest arrival | Target |\n|---|--:|--:|--:|--:|---|"
    );
    let store: Store = application.store(PENDING, "device").await.unwrap();
    let with_recent = store.clone().recent(RECENT).await.unwrap();
    let (share, slowest) = measure(&server, &application, with_recent).await;
    let verdict = verdict(share < 5.0 && slowest <= Duration::from_secs(5));
    println!(
        "| With `recent` | {FINISHED} | {NODES} | {share:.1}% | {slowest:.1?} \
        | under 5%, and 5 s: {verdict} |"
    );
    let (share, slowest) = measure(&server, &application, store).await;
    println!("| Without | {FINISHED} | {NODES} | {share:.1}% | {slowest:.1?} | |");
}

/// Returns the percentage of the time that the engine's statements ran, and the longest arrival.
async fn measure(server: &Postgres, application: &Application, store: Store) -> (f64, Duration) {
    let started = Instant::now();
    let queries = Queries::start(MokaCache::new(), store).await;
    let nodes: Vec<_> = (0..NODES).collect();
    for nodes in nodes.chunks(16) {
        join_all(nodes.iter().map(|&node| check_in_idly(&queries, node))).await;
    }

    // Midway between two sweeps, so that exactly two fall in the time that is watched.
    sleep_until(started + WATCHED_FOR / 4).await;
    server.administer("SELECT pg_stat_statements_reset()");
    let began = Instant::now();
    let idle = async {
        for node in 0..NODES {
            sleep_until(began + WATCHED_FOR * (node + 1) / NODES).await;
            check_in_idly(&queries, node).await;
        }
    };
    let arrivals = (0..ARRIVALS).map(async |nth| {
        sleep_until(began + WATCHED_FOR * nth / (ARRIVALS + 2)).await;
        arrival(application, &queries, NODES + nth).await
    });
    let ((), arrivals) = join(idle, join_all(arrivals)).await;
    let watched = began.elapsed();
    queries.shutdown().await;

    let engines = "SELECT sum(total_exec_time) FROM pg_stat_statements
        WHERE query NOT LIKE '%pg_stat_statements%' AND query NOT LIKE 'INSERT%'";
    let milliseconds: f64 = server.administer(engines).parse().unwrap();
    (milliseconds / 10.0 / watched.as_secs_f64(), arrivals.into_iter().max().unwrap())
}

async fn check_in_idly(queries: &Engine, node: u32) {
    assert!(queries.node_queries(node).await.unwrap().is_empty());
}

/// Inserts a command behind a marker, without invalidating, and times a node that polls for it.
async fn arrival(application: &Application, queries: &Engine, node: u32) -> Duration {
    check_in_idly(queries, node).await;
    let inserted = Instant::now();
    application.execute(&format!("INSERT INTO commands (device) VALUES ({node})")).await;
    let command = loop {
        if let Some((command,)) = queries.node_queries(node).await.unwrap().pop() {
            break command;
        }
        sleep(Duration::from_millis(20)).await;
    };
    let took = inserted.elapsed();
    application.execute(&format!("INSERT INTO results VALUES ({command}, 'acknowledged')")).await;
    took
}
