//! Running a query on a member of the fleet. As in osquery, SQLite runs it: here over made-up
//! tables in memory.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use dispatch_queries::sqlx::{
    self, AssertSqlSafe, Column, Connection, Row, SqliteConnection,
    sqlite::{SqliteColumn, SqliteRow},
};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::Value;
use tokio::sync::Mutex;

use super::members::{Member, Platform};

const MOST_ROWS: usize = 1_000;
/// In thousands of SQLite's instructions.
const MOST_WORK: u32 = 500;

/// A database for each of [`Platform::ALL`].
pub(super) struct Tables(Vec<Mutex<Database>>);

struct Database {
    connection: SqliteConnection,
    /// What the query in progress has done.
    work: Arc<AtomicU32>,
    names: String,
}

impl Tables {
    pub(super) async fn new() -> sqlx::Result<Self> {
        let mut databases = Vec::new();
        for platform in Platform::ALL {
            databases.push(Mutex::new(Database::new(platform).await?));
        }
        Ok(Self(databases))
    }

    /// The rows, with every value as text, or an error in osquery's words.
    pub(super) async fn select(&self, member: &Member, sql: &str) -> Result<Vec<Value>, String> {
        let select = only_select(sql).ok_or("a demo node takes no semicolon inside a query")?;
        let mut database = self.0[member.platform as usize].lock().await;
        match database.rows(member, select).await {
            Ok(rows) if rows.len() <= MOST_ROWS => Ok(rows),
            Ok(_) => Err(format!("a demo node gives at most {MOST_ROWS} rows")),
            Err(_) if database.work.load(Relaxed) >= MOST_WORK => {
                Err("the query is too much work for a demo node".to_owned())
            }
            Err(sqlx::Error::Database(error)) if error.message().starts_with("no such table") => {
                Err(format!("{} (this demo node has {})", error.message(), database.names))
            }
            Err(sqlx::Error::Database(error)) => Err(error.message().to_owned()),
            Err(error) => Err(error.to_string()),
        }
    }
}

impl Database {
    async fn new(platform: Platform) -> sqlx::Result<Self> {
        let mut connection = SqliteConnection::connect("sqlite::memory:").await?;
        let foreign = match platform {
            Platform::Linux => "DROP VIEW apps; DROP VIEW programs",
            Platform::Darwin => "DROP VIEW deb_packages; DROP VIEW programs",
            Platform::Windows => {
                "DROP VIEW apps; DROP VIEW crontab; DROP VIEW deb_packages; DROP VIEW disk_encryption"
            }
        };
        for script in [include_str!("tables.sql"), foreign] {
            sqlx::raw_sql(script).execute(&mut connection).await?;
        }
        let names = sqlx::query_scalar(
            "SELECT group_concat(name, ', ' ORDER BY name) FROM sqlite_schema
            WHERE type = 'view' AND name NOT LIKE 'demo%'",
        );
        let names = names.fetch_one(&mut connection).await?;

        let work = Arc::new(AtomicU32::new(0));
        let done = Arc::clone(&work);
        let may_go_on = move || done.fetch_add(1, Relaxed) < MOST_WORK;
        connection.lock_handle().await?.set_progress_handler(1_000, may_go_on);
        Ok(Self { connection, work, names })
    }

    async fn rows(&mut self, member: &Member, select: String) -> sqlx::Result<Vec<Value>> {
        self.work.store(0, Relaxed);
        sqlx::query("REPLACE INTO demo_host VALUES (1, ?, ?, ?, ?, ?, ?)")
            .bind(member.number)
            .bind(&member.hostname)
            .bind(member.platform.name_and_mask().0)
            .bind(member.purpose())
            .bind(member.owner)
            .bind(member.is_compromised())
            .execute(&mut self.connection)
            .await?;
        let rows = sqlx::query(AssertSqlSafe(select)).fetch(&mut self.connection);
        rows.take(MOST_ROWS + 1).map(|row| as_text(&row?)).try_collect().await
    }
}

/// The SQL as a subquery, with no semicolon to start another statement. Only a `SELECT` can come of
/// that, and so nothing that opens a file, as `ATTACH` and `VACUUM INTO` do.
fn only_select(sql: &str) -> Option<String> {
    let is_comment = |text: &str| text.trim_start().starts_with("--");
    let lines: Vec<_> = sql.lines().filter(|line| !is_comment(line)).collect();
    let sql = lines.join("\n");
    let (statement, rest) = sql.split_once(';').unwrap_or((&sql, ""));
    let is_blank = |line: &str| line.trim_matches([';', ' ', '\t']).is_empty() || is_comment(line);
    rest.lines().all(is_blank).then(|| format!("SELECT * FROM ({statement}\n)"))
}

fn as_text(row: &SqliteRow) -> sqlx::Result<Value> {
    let cell = |column: &SqliteColumn| {
        let bytes: Option<Vec<u8>> = row.try_get_unchecked(column.ordinal())?;
        let text = String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned();
        Ok((column.name().to_owned(), Value::String(text)))
    };
    row.columns().iter().map(cell).collect::<sqlx::Result<_>>().map(Value::Object)
}
