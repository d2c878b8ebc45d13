//! A run touches no real data, and leaves none of its own however it ends.

use std::fs;

use dispatch_queries::{NewQuery, NodeId, PendingWork, QueryStore, SqlStore};
use dispatch_tests::{eventually, servers::Redis};
use nix::sys::signal::Signal;
use sqlx::{AssertSqlSafe, PgPool};
use tempfile::TempDir;

use super::{SMALL, checked_report, names_in};
use crate::{
    command::{Running, run, start},
    harness::POSTGRES,
};

#[tokio::test]
async fn a_named_sqlite_file_is_never_opened() {
    let folder = TempDir::new().unwrap();
    let inner = folder.path().join("a ?%41");
    fs::create_dir(&inner).unwrap();
    fs::write(inner.join("fleet.db"), "opening this would fail").unwrap();

    let flags = ["simulate", "--nodes", "5", "--database", "SQLite://a %3F%2541/fleet.db"];
    let simulate = start(folder.path(), &flags);
    simulate.prints("Fleet:").await;
    assert_eq!(names_in(&inner).len(), 2);
    simulate.stop(Signal::SIGTERM).await.exited(130).said("Interrupted");

    assert_eq!(names_in(&inner), ["fleet.db"]);
    assert_eq!(fs::read_to_string(inner.join("fleet.db")).unwrap(), "opening this would fail");
}

/// Redis and PostgreSQL, already in use by a deployment with the default prefixes.
struct InUse {
    redis: Redis,
    url: String,
    pool: PgPool,
    store: SqlStore,
    folder: TempDir,
    before: Vec<String>,
}

impl InUse {
    async fn start() -> Self {
        let (redis, url) = (Redis::start(), POSTGRES.new_database());
        redis.run::<()>("SET osctrl:tls:query-dispatch:2 1");
        let store = SqlStore::connect(&url).await.unwrap();
        store.create(&NewQuery::new("SELECT 1"), &[NodeId::new(1)]).await.unwrap();
        let (pool, folder) = (PgPool::connect(&url).await.unwrap(), TempDir::new().unwrap());
        let mut servers = Self { redis, url, pool, store, folder, before: Vec::new() };
        servers.before = servers.contents().await;
        servers
    }

    fn simulate(&self, flags: &[&str]) -> Running {
        let servers = ["--cache", &self.redis.url(), "--database", &self.url];
        start(self.folder.path(), &[flags, &servers].concat())
    }

    /// A long run, at the moment when it first has keys in Redis.
    async fn simulate_until_cached(&self) -> Running {
        let running = self.simulate(&[
            "simulate",
            "--nodes",
            "200",
            "--interval",
            "1s",
            "--duration",
            "1s",
            "--speed",
            "1",
        ]);
        let has_keys = async || self.redis.run::<u64>("DBSIZE") > 1;
        eventually("the run's keys", has_keys).await;
        running
    }

    /// Every key, and every table, index and sequence with the rows of each table.
    async fn contents(&self) -> Vec<String> {
        let relations = "SELECT relname || CASE relkind WHEN 'r' THEN
            query_to_xml('TABLE ' || relname, true, false, '')::text ELSE '' END
            FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY relname";
        let mut contents = sqlx::query_scalar(relations).fetch_all(&self.pool).await.unwrap();
        contents.extend(self.redis.run::<Vec<String>>("KEYS *"));
        contents
    }

    async fn is_as_it_was(&self) {
        assert_eq!(self.contents().await, self.before);
        assert_eq!(self.store.pending(NodeId::new(1)).await.unwrap().len(), 1);
        assert_eq!(self.redis.run::<String>("GET osctrl:tls:query-dispatch:2"), "1");
    }
}

#[tokio::test]
#[ignore = "needs Redis and PostgreSQL: run tests/run"]
async fn a_whole_run_on_redis_and_postgres() {
    let servers = InUse::start().await;
    let report = checked_report(servers.simulate(&SMALL).finish().await);
    assert_eq!((&report["database"], &report["cache"]), (&"postgres".into(), &"redis".into()));
    servers.is_as_it_was().await;
}

#[tokio::test]
#[ignore = "needs Redis and PostgreSQL: run tests/run"]
async fn a_run_that_is_interrupted() {
    let servers = InUse::start().await;
    let simulate = servers.simulate_until_cached().await;
    simulate.stop(Signal::SIGINT).await.exited(130).said("Interrupted");
    servers.is_as_it_was().await;
}

#[tokio::test]
#[ignore = "needs Redis and PostgreSQL: run tests/run"]
async fn a_run_whose_database_fails() {
    let servers = InUse::start().await;
    let simulate = servers.simulate_until_cached().await;
    let links = "SELECT tablename::text FROM pg_tables WHERE tablename LIKE 'simulate%links'";
    let links: String = sqlx::query_scalar(links).fetch_one(&servers.pool).await.unwrap();
    let spoil = AssertSqlSafe(format!("ALTER TABLE {links} RENAME node_id TO gone"));
    sqlx::query(spoil).execute(&servers.pool).await.unwrap();
    simulate.finish().await.exited(1).said("the database failed");
    servers.is_as_it_was().await;
}

#[tokio::test]
#[ignore = "needs Redis and PostgreSQL: run tests/run"]
async fn keys_that_cannot_be_removed_are_named_and_a_dead_cache_is_refused() {
    let servers = InUse::start().await;
    let simulate = servers.simulate_until_cached().await;
    servers.redis.kill();
    simulate.finish().await.exited(1).said("warning: the keys simulate_");

    let flags = ["simulate", "--cache", &servers.redis.url()];
    run(servers.folder.path(), &flags).await.exited(1).said("cannot use --cache");
    servers.redis.restart();
    assert!(!servers.contents().await.iter().any(|name| name.starts_with("simulate")));
}
