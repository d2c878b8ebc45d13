//! A command is pending until it has a result. No index can find those, so a sweep reads all
//! history. `recent` gives repair something cheap to read between sweeps.
//!
//! `cargo run --example long_history`

use std::time::{Duration, Instant};

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{Queries, ScanStore};
use sqlx::{Executor, SqlitePool};

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE commands (
        id INTEGER PRIMARY KEY,
        device INTEGER NOT NULL,
        action TEXT NOT NULL,
        created_at INTEGER NOT NULL DEFAULT (unixepoch())
    );
    CREATE TABLE results (command INTEGER PRIMARY KEY);
    CREATE INDEX commands_by_device ON commands (device);
    CREATE INDEX commands_by_age ON commands (created_at);
";

/// Fifty commands for each of 1,000 devices. Only the first was never answered.
const HISTORY: &str = "
    WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 50000)
    INSERT INTO commands SELECT id, id % 1000, 'report', unixepoch() - 86400 FROM ids;
    INSERT INTO results SELECT id FROM commands WHERE id > 1;
";

const UNANSWERED: &str = "
    SELECT c.action, c.device FROM commands c LEFT JOIN results r ON r.command = c.id
    WHERE r.command IS NULL ORDER BY c.id
";

/// A minute is more than `max_staleness` plus the longest transaction that adds a command.
const LATELY: &str = "SELECT device FROM commands WHERE created_at > unixepoch() - 60";

#[tokio::main]
pub(crate) async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let url = format!("sqlite://{}/history.db?mode=rwc", folder.path().display());
    let pool = SqlitePool::connect(&url).await?;
    pool.execute(SCHEMA).await?;
    pool.execute(HISTORY).await?;

    let store = ScanStore::<u32, (String,)>::new(&pool, UNANSWERED, "device").await?;
    let store = store.recent(LATELY).await?;
    let builder = Queries::builder(MokaCache::new(), store);
    let commands = builder.max_staleness(Duration::from_millis(500)).start().await?;

    let old = commands.node_queries(1).await?;
    println!("device 1 still gets the command that it missed yesterday: {old:?}");
    assert_eq!(old.len(), 1);

    // This leaves a marker, and the script below does not invalidate it.
    assert!(commands.node_queries(7).await?.is_empty());
    pool.execute("INSERT INTO commands (device, action) VALUES (7, 'reboot')").await?;
    let inserted = Instant::now();
    let new = commands.wait_for_work(7, Duration::from_secs(20)).await?;
    println!("device 7 gets {new:?} after {:.1?}, long before the next sweep", inserted.elapsed());
    assert_eq!(new, [("reboot".to_owned(),)]);
    Ok(())
}
