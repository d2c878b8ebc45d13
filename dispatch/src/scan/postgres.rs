//! Scanning on PostgreSQL.
//!
//! Nothing here outlasts a transaction but what the pool's options allow, so it works through a
//! pooler wherever the application's own pool does.

mod survey;

use std::time::Duration;

use sqlx::{
    AssertSqlSafe, Connection, Executor, PgConnection, Pool, Postgres, Row, SqlSafeStr,
    Statement as _, Type, ValueRef,
    postgres::{PgArguments, PgColumn, PgRow},
    query::Query,
};
use survey::Survey;
use uuid::Uuid;

use super::{
    column::{Around, Collation, NodeSql, Overlooks, Storage, Value},
    dialect::{Dialect, NodeType, Reader, ScanDatabase, TableName, unless_refused},
    select::Select,
    statements::Statement,
    tokens::Syntax,
};
use crate::{Error, async_trait, id::Kind};

impl ScanDatabase for Postgres {}

#[async_trait]
impl Dialect for Postgres {
    type Survey = Survey;

    const SYNTAX: Syntax = Syntax::Postgres;
    const IS_STANDBY: Option<&'static str> = Some("pg_is_in_recovery()");

    async fn settle(reader: &mut Reader<Self>) -> sqlx::Result<()> {
        let connection = &mut reader.connection;
        connection.execute("BEGIN").await?;
        sqlx::query("SELECT 1").execute(&mut *connection).await?;
        // This also ends a transaction that the application's `after_connect` left open.
        connection.execute("COMMIT").await?;
        reader.keeps_statements = connection.cached_statements_size() > 0;
        Ok(())
    }

    async fn survey(reader: &mut Reader<Self>, select: &Select<'_>) -> Result<Survey, Error> {
        Survey::of(&mut reader.connection, select).await
    }

    async fn check(reader: &mut Reader<Self>, survey: &Survey) -> Result<(), Error> {
        survey.check(&mut reader.connection).await
    }

    /// A closed socket does not stop a statement. A timeout would take a second statement in each
    /// read, or a session's setting, which a pooler hands on to other clients.
    async fn cancel(reader: &mut Reader<Self>, tags: &[Uuid]) -> sqlx::Result<()> {
        let comments: Vec<_> = tags.iter().map(|tag| format!("'{}%'", comment(*tag))).collect();
        let cancel = format!(
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity \
            WHERE state = 'active' AND query LIKE ANY (ARRAY[{}])",
            comments.join(", ")
        );
        unless_refused(reader.connection.execute(AssertSqlSafe(cancel)).await).map(drop)
    }

    async fn fetch(
        reader: &mut Reader<Self>,
        statement: &Statement,
        _: Duration,
    ) -> sqlx::Result<Vec<PgRow>> {
        let connection = &mut reader.connection;
        let text = format!("{} {}", comment(reader.tag), statement.text);
        if statement.values.is_empty() && !statement.returns_work {
            // One message, which no pooler can split. It returns text, which not all types decode.
            connection.fetch_all(AssertSqlSafe(text)).await
        } else if reader.keeps_statements {
            bind(text, &statement.values).fetch_all(connection).await
        } else {
            // Keeps a pooler from preparing it on one server connection and running it on another.
            connection.execute("BEGIN").await?;
            let query = bind(text, &statement.values).persistent(false);
            let rows = query.fetch_all(&mut *connection).await?;
            connection.execute("COMMIT").await?;
            Ok(rows)
        }
    }

    fn value(row: &PgRow, at: usize) -> sqlx::Result<Option<Value>> {
        if <[u8] as Type<Self>>::compatible(&row.try_get_raw(at)?.type_info()) {
            Ok(row.try_get::<Option<_>, _>(at)?.map(Value::Bytes))
        } else {
            Ok(row.try_get::<Option<_>, _>(at)?.map(Value::Text))
        }
    }

    async fn columns(reader: &mut Reader<Self>, select: &str) -> sqlx::Result<Vec<PgColumn>> {
        let connection = &mut reader.connection;
        connection.execute("BEGIN").await?;
        let prepared = connection.prepare(AssertSqlSafe(select).into_sql_str()).await?;
        connection.execute("COMMIT").await?;
        Ok(prepared.columns().to_vec())
    }

    async fn view(reader: &mut Reader<Self>, table: &TableName) -> sqlx::Result<Option<String>> {
        let is_in_schema = match &table.schema {
            Some(schema) => format!("nspname = {}", literal(schema)),
            None => "pg_table_is_visible(c.oid)".to_owned(),
        };
        let ask = format!(
            "SELECT pg_get_viewdef(c.oid) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
            WHERE relkind IN ('v', 'm') AND relname = {}::name AND {is_in_schema}",
            literal(&table.name)
        );
        let row = reader.connection.fetch_optional(AssertSqlSafe(ask)).await?;
        row.map(|row| row.try_get(0)).transpose()
    }

    async fn node_type(
        reader: &mut Reader<Self>,
        _: &PgColumn,
        no_nodes: &str,
        kind: Kind,
    ) -> sqlx::Result<NodeType> {
        // COALESCE turns a domain into its base type, whose casts refuse no id.
        let node = format!("COALESCE(({no_nodes}), NULL)");
        let ask = format!(
            "SELECT typname::text, format_type(oid, -1) FROM pg_type WHERE oid = pg_typeof({node})"
        );
        let row = reader.connection.fetch_one(AssertSqlSafe(ask)).await?;
        let short_name: &str = row.try_get(0)?;
        let name: String = row.try_get(1)?;

        let (storage, cast) = match short_name {
            "int2" | "int4" | "int8" => {
                (Some(Storage::Integers(i64::MIN.into()..=i64::MAX.into())), "int8")
            }
            "numeric" => (Some(Storage::Integers(i128::MIN..=i128::MAX)), "numeric"),
            "uuid" => (Some(Storage::Uuids), "uuid"),
            "bytea" => (Some(Storage::Bytes), "bytea"),
            "text" | "varchar" => (Some(Storage::Text { holds_nul: false }), "text"),
            "bpchar" | "citext" => (Some(Storage::Text { holds_nul: false }), name.as_str()),
            _ => (None, ""),
        };
        let mut sql = NodeSql { parameter: cast_to(cast), ..NodeSql::default() };
        if storage != Some(Storage::Bytes) {
            sql.value = cast_to("text");
        }
        let key = if kind != Kind::Text || !matches!(storage, Some(Storage::Text { .. })) {
            None
        } else if short_name == "citext" {
            Some(Around("lower(CAST(".into(), " AS text) COLLATE \"default\")".into()))
        } else {
            loose_collation(reader, &node).await?.map(|collation| {
                // The one function that gives equal strings the same value under any collation.
                let hashed = format!(" AS {cast}) AS text) COLLATE {collation}, 0) AS text)");
                Around("CAST(hashtextextended(CAST(CAST(".into(), hashed)
            })
        };
        sql.collation = key.map(|key| Collation { held: cast_to("text"), key });
        let trailing_spaces = short_name == "bpchar" && sql.collation.is_none();
        Ok(NodeType {
            name,
            storage,
            overlooks: Overlooks { trailing_spaces, ..Overlooks::default() },
            sql,
        })
    }

    fn specimen(column: &str, type_name: &str) -> Option<String> {
        let value = match type_name {
            "INT2" | "INT4" | "INT8" | "FLOAT4" | "FLOAT8" | "NUMERIC" | "BOOL" | "TEXT"
            | "VARCHAR" | "CHAR" | "BYTEA" | "JSON" | "JSONB" | "INTERVAL" => "0",
            "DATE" | "TIMESTAMP" | "TIMESTAMPTZ" => "epoch",
            "UUID" => "00000000-0000-0000-0000-000000000000",
            _ => return None,
        };
        Some(format!("COALESCE({column}, '{value}')"))
    }

    async fn server(reader: &mut Reader<Self>, _: &Pool<Self>) -> sqlx::Result<String> {
        let connection = &mut reader.connection;
        // A standby has its primary's, so this outlasts a failover. Some hosts withhold it.
        let system = "SELECT system_identifier::text FROM pg_control_system()";
        let address = "SELECT concat(inet_server_addr(), ' ', inet_server_port())";
        match unless_refused(connection.fetch_one(system).await)? {
            Some(row) => row.try_get(0),
            None => connection.fetch_one(address).await?.try_get(0),
        }
    }

    async fn session(
        connection: &mut PgConnection,
        survey: &Survey,
    ) -> sqlx::Result<Option<String>> {
        // Under row-level security, each role may see other rows.
        let ask = format!(
            "SELECT concat(current_database(), current_schemas(false), \
            (SELECT current_user FROM pg_policy LIMIT 1), {})",
            survey.values()
        );
        connection.fetch_one(AssertSqlSafe(ask)).await?.try_get(0)
    }
}

/// Numbers go as text, so that a parameter has one type however large it is.
fn bind(text: String, values: &[Value]) -> Query<'_, Postgres, PgArguments> {
    let mut query = sqlx::query(AssertSqlSafe(text));
    for value in values {
        query = match value {
            Value::Integer(integer) => query.bind(integer.to_string()),
            Value::Real(real) => query.bind(real.to_string()),
            Value::Text(text) => query.bind(text),
            Value::Bytes(bytes) => query.bind(bytes),
        };
    }
    query
}

/// For statements that are sent as one message, which no pooler can split.
fn literal(text: &str) -> String {
    format!("convert_from(decode('{}', 'hex'), 'UTF8')", hex::encode(text))
}

fn comment(tag: Uuid) -> String {
    format!("/* dispatch-queries {tag} */")
}

fn cast_to(type_name: &str) -> Around {
    Around("CAST(".into(), format!(" AS {type_name})"))
}

/// The name of the expression's collation, if that takes some different strings as equal.
async fn loose_collation(
    reader: &mut Reader<Postgres>,
    text: &str,
) -> sqlx::Result<Option<String>> {
    let ask = format!(
        "SELECT oid::regcollation::text FROM pg_collation \
        WHERE oid = to_regcollation(pg_collation_for({text})) AND NOT collisdeterministic"
    );
    let row = reader.connection.fetch_optional(AssertSqlSafe(ask)).await?;
    row.map(|row| row.try_get(0)).transpose()
}
