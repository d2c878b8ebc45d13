//! The suite for `ScanWork` on real databases, with one connection and ids of text.

use std::error::Error as StdError;

use dispatch_queries::{
    IdParts, NodeIdType, ScanWork, async_trait,
    conformance::{self, ScanSubject},
};
use dispatch_tests::Application;
use sqlx::{
    MySqlPool, SqlitePool, mysql::MySqlPoolOptions, query, query_scalar, sqlite::SqlitePoolOptions,
};

use crate::caught::caught;

type Written = Result<(), Box<dyn StdError + Send + Sync>>;

/// Takes `AB` for `ab`, as SQLite's `NOCASE` does.
#[derive(Clone)]
struct Hostname(String);

impl NodeIdType for Hostname {
    fn parts(&self) -> impl IdParts {
        self.0.to_ascii_lowercase()
    }
}

struct OnSqlite {
    pool: SqlitePool,
    _file: Application,
}

async fn sqlite() -> OnSqlite {
    let file = Application::sqlite().await;
    let pool = SqlitePoolOptions::new().max_connections(1).connect(file.url()).await.unwrap();
    let table = "PRAGMA synchronous = OFF;
        CREATE TABLE jobs (id INTEGER PRIMARY KEY, host TEXT COLLATE NOCASE)";
    sqlx::raw_sql(table).execute(&pool).await.unwrap();
    OnSqlite { pool, _file: file }
}

#[async_trait]
impl ScanWork for OnSqlite {
    type Node = Hostname;
    type Item = i64;
    type Error = sqlx::Error;

    async fn pending(&self, host: &Hostname) -> sqlx::Result<Vec<i64>> {
        query_scalar("SELECT id FROM jobs WHERE host = ?").bind(&host.0).fetch_all(&self.pool).await
    }

    async fn pending_nodes(&self) -> sqlx::Result<Vec<Hostname>> {
        let hosts = query_scalar("SELECT upper(host) FROM jobs").fetch_all(&self.pool).await?;
        Ok(hosts.into_iter().map(Hostname).collect())
    }
}

#[async_trait]
impl ScanSubject for OnSqlite {
    type Store = Self;

    fn store(&self) -> &Self {
        self
    }

    fn node(&self, number: u32) -> Hostname {
        Hostname(format!("node-{number}"))
    }

    fn respell(&self, host: &Hostname, change: fn(&str) -> String) -> Option<Hostname> {
        Some(Hostname(change(&host.0)))
    }

    async fn create(&self, host: &Hostname) -> Written {
        query("INSERT INTO jobs (host) VALUES (?)").bind(&host.0).execute(&self.pool).await?;
        Ok(())
    }

    async fn finish(&self, _: &Hostname, id: i64) -> Written {
        query("DELETE FROM jobs WHERE id = ?").bind(id).execute(&self.pool).await?;
        Ok(())
    }

    async fn disconnect(&self) {
        self.pool.close().await;
    }
}

/// With the server's default collation, which overlooks case, accents and trailing spaces.
struct OnMariaDb {
    pool: MySqlPool,
    comparison: Comparison,
}

#[derive(Clone, Copy)]
enum Comparison {
    Collated,
    /// `DISTINCT` still keeps only one of the spellings that the collation takes as equal.
    ExactButForDistinct,
    Exact,
}

async fn mariadb(comparison: Comparison) -> OnMariaDb {
    let application = Application::mariadb().await;
    let table = "CREATE TABLE jobs (id BIGINT AUTO_INCREMENT PRIMARY KEY, host VARCHAR(40))";
    application.execute(table).await;
    let pool = MySqlPoolOptions::new().max_connections(1).connect(application.url()).await.unwrap();
    OnMariaDb { pool, comparison }
}

#[async_trait]
impl ScanWork for OnMariaDb {
    type Node = String;
    type Item = i64;
    type Error = sqlx::Error;

    async fn pending(&self, host: &String) -> sqlx::Result<Vec<i64>> {
        let select = query_scalar(match self.comparison {
            Comparison::Collated => "SELECT id FROM jobs WHERE host = ?",
            _ => "SELECT id FROM jobs WHERE host = BINARY ?",
        });
        select.bind(host).fetch_all(&self.pool).await
    }

    async fn pending_nodes(&self) -> sqlx::Result<Vec<String>> {
        let select = query_scalar(match self.comparison {
            Comparison::Exact => "SELECT host FROM jobs",
            _ => "SELECT DISTINCT host FROM jobs",
        });
        select.fetch_all(&self.pool).await
    }
}

#[async_trait]
impl ScanSubject for OnMariaDb {
    type Store = Self;

    fn store(&self) -> &Self {
        self
    }

    fn node(&self, number: u32) -> String {
        format!("node-{number}")
    }

    fn respell(&self, host: &String, change: fn(&str) -> String) -> Option<String> {
        Some(change(host))
    }

    async fn create(&self, host: &String) -> Written {
        query("INSERT INTO jobs (host) VALUES (?)").bind(host).execute(&self.pool).await?;
        Ok(())
    }

    async fn finish(&self, _: &String, id: i64) -> Written {
        query("DELETE FROM jobs WHERE id = ?").bind(id).execute(&self.pool).await?;
        Ok(())
    }

    async fn disconnect(&self) {
        self.pool.close().await;
    }
}

conformance::scan_suite!(sqlite_with_folded_parts, sqlite());
conformance::scan_suite!(
    #[ignore = "needs MariaDB: run tests/run"]
    mariadb_comparing_exactly,
    mariadb(Comparison::Exact)
);

caught! {
    conformance::run_scan;

    #[ignore = "needs MariaDB: run tests/run"]
    the_default_collation: mariadb(Comparison::Collated).await => the_reads_agree_on_every_spelling,
        "a scan spells a node differently from its check-in";
    #[ignore = "needs MariaDB: run tests/run"]
    distinct_under_a_collation: mariadb(Comparison::ExactButForDistinct).await
        => the_reads_agree_on_every_spelling, "beside another spelling";
}
