//! Scanning on MySQL and MariaDB.

use std::time::Duration;

use sqlx::{
    AssertSqlSafe, Column, Executor, MySql, MySqlConnection, Pool, Row, SqlSafeStr, Statement as _,
    Type, TypeInfo, ValueRef,
    mysql::{MySqlColumn, MySqlRow},
};

use super::{
    column::{Overlooks, Storage, Value},
    dialect::{Dialect, NodeType, Reader, ScanDatabase, standby_refused, unless_refused},
    statements::{Around, NodeSql, Statement, quoted},
    tokens::Syntax,
};
use crate::{Error, async_trait, id::Kind};

impl ScanDatabase for MySql {}

#[async_trait]
impl Dialect for MySql {
    const SYNTAX: Syntax = Syntax::MySql;
    // It is a number in some versions and a word in others. Aurora's readers set the second.
    const IS_STANDBY: Option<&'static str> = Some(
        "CONCAT(@@global.read_only) NOT IN ('0', 'OFF') \
        OR CONCAT(@@global.innodb_read_only) NOT IN ('0', 'OFF')",
    );

    async fn settle(reader: &mut Reader<Self>) -> Result<(), Error> {
        let connection = &mut reader.connection;
        // Without autocommit, the first read would take a snapshot, and all others would keep it.
        for statement in ["SET autocommit = 1", "COMMIT AND NO CHAIN NO RELEASE"] {
            connection.execute(statement).await.map_err(Error::database)?;
        }
        match is_replicating(connection).await.map_err(Error::database)? {
            true => Err(standby_refused()),
            false => Ok(()),
        }
    }

    async fn fetch(
        reader: &mut Reader<Self>,
        statement: &Statement,
        limit: Duration,
    ) -> sqlx::Result<Vec<MySqlRow>> {
        // MariaDB obeys the first comment, and MySQL the second. Whole seconds, rounded up, let
        // the caller's own limit come first.
        let seconds = limit.as_secs() + 1;
        let limited = format!(
            "/*M! SET STATEMENT max_statement_time = {seconds} FOR */ \
            SELECT /*+ MAX_EXECUTION_TIME({seconds}000) */"
        );
        // Without a LIMIT, `sql_select_limit` would cut the reply short, and say nothing.
        let text = format!("{} LIMIT {}", statement.text.replacen("SELECT", &limited, 1), u64::MAX);
        statement.bind::<Self>(text).fetch_all(&mut reader.connection).await
    }

    fn value(row: &MySqlRow, at: usize) -> sqlx::Result<Option<Value>> {
        if <str as Type<Self>>::compatible(&row.try_get_raw(at)?.type_info()) {
            Ok(row.try_get::<Option<_>, _>(at)?.map(Value::Text))
        } else {
            Ok(row.try_get::<Option<_>, _>(at)?.map(Value::Bytes))
        }
    }

    async fn columns(reader: &mut Reader<Self>, select: &str) -> sqlx::Result<Vec<MySqlColumn>> {
        let prepared = reader.connection.prepare(AssertSqlSafe(select).into_sql_str()).await?;
        Ok(prepared.columns().to_vec())
    }

    async fn node_type(
        reader: &mut Reader<Self>,
        column: &MySqlColumn,
        no_nodes: &str,
        kind: Kind,
    ) -> sqlx::Result<NodeType> {
        let (held, name) = (column.type_info(), column.type_info().name());
        let value = Around("CONVERT(".into(), " USING utf8mb4)".into());
        let mut sql = NodeSql { value, ..NodeSql::default() };
        // Compared with text, a number would be rounded to 53 bits.
        let mut integers = |cast, range| {
            sql.parameter = Around("CAST(".into(), format!(" AS {cast})"));
            Some(Storage::Integers(range))
        };
        let storage = if name.ends_with("INT") || name == "BOOLEAN" {
            integers("SIGNED", i64::MIN.into()..=i64::MAX.into())
        } else if name.ends_with("INT UNSIGNED") {
            integers("UNSIGNED", 0..=u64::MAX.into())
        } else if name == "DECIMAL" {
            integers("DECIMAL(65, 30)", i128::MIN..=i128::MAX)
        } else if name == "ENUM" {
            // It sorts in one order and compares in another, so a scan would skip nodes.
            None
        } else if <str as Type<Self>>::compatible(held) {
            if kind == Kind::Text {
                collate(&mut reader.connection, no_nodes, &mut sql).await?;
            }
            Some(Storage::Text { holds_nul: true })
        } else {
            sql = NodeSql::default();
            <[u8] as Type<Self>>::compatible(held).then_some(Storage::Bytes)
        };
        Ok(NodeType { name: name.to_owned(), storage, overlooks: Overlooks::default(), sql })
    }

    fn specimen(_: &str, type_name: &str) -> Option<String> {
        let value = match type_name {
            name if name.ends_with("INT") => "0",
            name if name.ends_with("INT UNSIGNED") => "CAST(0 AS UNSIGNED)",
            name if name.ends_with("CHAR") || name.ends_with("TEXT") => "'0'",
            _ => return None,
        };
        Some(value.to_owned())
    }

    async fn database_name(reader: &mut Reader<Self>, _: &Pool<Self>) -> sqlx::Result<String> {
        let name = "SELECT CONCAT_WS(' ', @@hostname, @@port, @@server_id, DATABASE())";
        reader.connection.fetch_one(name).await?.try_get_unchecked(0)
    }
}

/// Finds a replica that nobody made read-only. MySQL tells only those who have the grant.
async fn is_replicating(connection: &mut MySqlConnection) -> sqlx::Result<bool> {
    let threads = connection.fetch_optional("SHOW GLOBAL STATUS LIKE 'Slaves_running'").await;
    if let Some(row) = unless_refused(threads)?.flatten() {
        return Ok(row.try_get_unchecked::<&str, _>(1)? != "0");
    }
    let sources = unless_refused(connection.fetch_all("SHOW REPLICA STATUS").await)?;
    let is_followed = |source: &MySqlRow| {
        source.try_get_unchecked::<&str, _>("Replica_SQL_Running").is_ok_and(|runs| runs == "Yes")
    };
    Ok(sources.iter().flatten().any(is_followed))
}

/// Gives parameters the column's collation, and takes collation keys from its weights.
async fn collate(
    connection: &mut MySqlConnection,
    no_nodes: &str,
    sql: &mut NodeSql,
) -> sqlx::Result<()> {
    let ask = format!("SELECT CHARSET(({no_nodes})), COLLATION(({no_nodes}))");
    let row = connection.fetch_one(AssertSqlSafe(ask)).await?;
    let name = |at: usize| row.try_get_unchecked(at).map(|name| quoted(name, Syntax::MySql));
    let collated = format!(" USING {}) COLLATE {}", name(0)?, name(1)?);

    let ask = format!("SELECT CONVERT('a'{collated} = CONVERT('a '{collated}");
    let pads: bool = connection.fetch_one(AssertSqlSafe(ask)).await?.try_get_unchecked(0)?;
    sql.collation_key = Some(if pads {
        // Other characters may weigh what a space does, and are overlooked at the end too.
        let space = format!("WEIGHT_STRING(CONVERT(' '{collated})");
        let trimmed = format!("HEX(TRIM(TRAILING {space} FROM WEIGHT_STRING(RTRIM(CONVERT(");
        Around(trimmed, format!("{collated}))))"))
    } else {
        Around("HEX(WEIGHT_STRING(CONVERT(".into(), format!("{collated}))"))
    });
    sql.parameter = Around("CONVERT(".into(), collated);
    Ok(())
}
