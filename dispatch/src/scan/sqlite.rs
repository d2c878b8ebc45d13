//! Scanning on SQLite.

use std::{
    fs,
    sync::LazyLock,
    time::{Duration, Instant, UNIX_EPOCH},
};

use sqlx::{
    AssertSqlSafe, Column, Executor, Pool, Row, SqlSafeStr, Sqlite, SqliteConnection,
    Statement as _, TypeInfo, ValueRef,
    sqlite::{SqliteColumn, SqliteRow},
};
use uuid::Uuid;

use super::{
    column::{NodeSql, Overlooks, Storage, Value},
    dialect::{Dialect, NodeType, Reader, ScanDatabase, TableName},
    select::Select,
    statements::Statement,
    tokens::{Syntax, quoted},
};
use crate::{Error, async_trait, id::Kind};

impl ScanDatabase for Sqlite {}

#[async_trait]
impl Dialect for Sqlite {
    type Survey = ();

    const SYNTAX: Syntax = Syntax::Sqlite;
    const IS_STANDBY: Option<&'static str> = None;

    async fn settle(reader: &mut Reader<Self>) -> sqlx::Result<()> {
        // Ends a transaction that the application's `after_connect` left open, if there is one.
        reader.connection.execute("SAVEPOINT dispatch; COMMIT").await.map(drop)
    }

    async fn survey(_: &mut Reader<Self>, _: &Select<'_>) -> Result<(), Error> {
        Ok(())
    }

    async fn check(_: &mut Reader<Self>, (): &()) -> Result<(), Error> {
        Ok(())
    }

    async fn fetch(
        reader: &mut Reader<Self>,
        statement: &Statement,
        limit: Duration,
    ) -> sqlx::Result<Vec<SqliteRow>> {
        const STEPS_BETWEEN_CHECKS: i32 = 10_000;
        // The connection's thread would run an abandoned statement to its end. The extra second
        // lets the caller's own limit come first.
        let deadline = Instant::now() + limit + Duration::from_secs(1);
        let mut handle = reader.connection.lock_handle().await?;
        handle.set_progress_handler(STEPS_BETWEEN_CHECKS, move || Instant::now() < deadline);
        drop(handle);

        let mut query = sqlx::query(AssertSqlSafe(statement.text.as_str()));
        for value in &statement.values {
            query = match value {
                // No larger one is ever asked for.
                Value::Integer(integer) => query.bind(i64::try_from(*integer).ok()),
                Value::Real(real) => query.bind(real),
                Value::Text(text) => query.bind(text),
                Value::Bytes(bytes) => query.bind(bytes),
            };
        }
        query.fetch_all(&mut reader.connection).await
    }

    fn value(row: &SqliteRow, at: usize) -> sqlx::Result<Option<Value>> {
        let value = row.try_get_raw(at)?;
        Ok(match value.type_info().name() {
            _ if value.is_null() => None,
            "INTEGER" => Some(Value::Integer(row.try_get::<i64, _>(at)?.into())),
            "REAL" => Some(Value::Real(row.try_get(at)?)),
            "TEXT" => Some(Value::Text(row.try_get(at)?)),
            _ => Some(Value::Bytes(row.try_get(at)?)),
        })
    }

    async fn columns(reader: &mut Reader<Self>, select: &str) -> sqlx::Result<Vec<SqliteColumn>> {
        let prepared = reader.connection.prepare(AssertSqlSafe(select).into_sql_str()).await?;
        Ok(prepared.columns().to_vec())
    }

    async fn view(reader: &mut Reader<Self>, table: &TableName) -> sqlx::Result<Option<String>> {
        let connection = &mut reader.connection;
        // In the order in which a name is looked for.
        let schemas = "SELECT name FROM pragma_database_list \
            WHERE name = coalesce(?, name) COLLATE NOCASE ORDER BY name <> 'temp', seq";
        let schemas = sqlx::query_scalar::<_, String>(schemas).bind(&table.schema);
        for schema in schemas.fetch_all(&mut *connection).await? {
            let ask = format!(
                "SELECT sql FROM {}.sqlite_master WHERE type = 'view' AND name = ? COLLATE NOCASE",
                quoted(&schema, Syntax::Sqlite)
            );
            let ask = sqlx::query_scalar(AssertSqlSafe(ask)).bind(&table.name);
            if let Some(definition) = ask.fetch_optional(&mut *connection).await? {
                return Ok(Some(definition));
            }
        }
        Ok(None)
    }

    async fn node_type(
        reader: &mut Reader<Self>,
        column: &SqliteColumn,
        no_nodes: &str,
        kind: Kind,
    ) -> sqlx::Result<NodeType> {
        let connection = &mut reader.connection;
        let mut name = column.type_info().name().to_owned();
        let mut fits = match name.as_str() {
            "INTEGER" => matches!(kind, Kind::Integer { .. }),
            "TEXT" => !matches!(kind, Kind::Integer { .. }),
            "REAL" => false,
            _ => true,
        };
        let mut overlooks = Overlooks::default();
        if fits && kind == Kind::Text {
            overlooks.ascii_case = are_equal(connection, no_nodes, "a", "A").await?;
            overlooks.trailing_spaces = are_equal(connection, no_nodes, "a", "a ").await?;
            overlooks.numerals = !["TEXT", "BLOB"].contains(&name.as_str())
                && has_declared_type(connection, column).await?;
            for (one, other) in [("é", "É"), ("é", "e"), ("1", "01"), ("a", " a"), ("ab", "a-b")]
            {
                fits &= !are_equal(connection, no_nodes, one, other).await?;
            }
            if !fits {
                name += " with a collation other than BINARY, NOCASE or RTRIM";
            }
        }
        let storage = fits.then_some(Storage::Anything);
        Ok(NodeType { name, storage, overlooks, sql: NodeSql::default() })
    }

    fn specimen(_: &str, type_name: &str) -> Option<String> {
        let value = match type_name {
            "INTEGER" | "BOOLEAN" => "0",
            "REAL" => "0.0",
            "TEXT" => "'0'",
            _ => return None,
        };
        Some(value.to_owned())
    }

    async fn server(reader: &mut Reader<Self>, pool: &Pool<Self>) -> sqlx::Result<String> {
        static PROCESS: LazyLock<Uuid> = LazyLock::new(Uuid::new_v4);
        let files = "SELECT file FROM pragma_database_list WHERE name = 'main'";
        let file: String = reader.connection.fetch_one(files).await?.try_get(0)?;
        Ok(match fs::metadata(&file) {
            // The time tells apart the files that several hosts keep under one path.
            Ok(metadata) => {
                let created = metadata.created().ok();
                let created = created.and_then(|at| at.duration_since(UNIX_EPOCH).ok());
                format!("{file} {}", created.unwrap_or_default().as_nanos())
            }
            // It is in memory.
            Err(_) => format!("{} {}", *PROCESS, pool.connect_options().get_filename().display()),
        })
    }

    async fn session(_: &mut SqliteConnection, (): &()) -> sqlx::Result<Option<String>> {
        Ok(None)
    }
}

/// A compound `SELECT` removes duplicates by the collation of its first part.
async fn are_equal(
    connection: &mut SqliteConnection,
    no_nodes: &str,
    one: &str,
    other: &str,
) -> sqlx::Result<bool> {
    let distinct = AssertSqlSafe(format!("{no_nodes} UNION SELECT ? UNION SELECT ?"));
    Ok(sqlx::query(distinct).bind(one).bind(other).fetch_all(connection).await?.len() == 1)
}

/// A type that SQLite does not know, such as `STRING` or `UUID`, makes a column prefer numbers.
async fn has_declared_type(
    connection: &mut SqliteConnection,
    column: &SqliteColumn,
) -> sqlx::Result<bool> {
    let origin = column.origin();
    let Some(origin) = origin.table_column() else { return Ok(false) };
    let (schema, table) = origin.table.split_once('.').unwrap_or(("main", &origin.table));
    let ask = "SELECT 1 FROM pragma_table_xinfo(?, ?) WHERE name = ? AND type NOT IN ('', 'ANY')";
    let query = sqlx::query(ask).bind(table).bind(schema).bind(&*origin.name);
    Ok(query.fetch_optional(connection).await?.is_some())
}
