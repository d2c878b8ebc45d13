//! Scanning on MySQL and MariaDB.

use std::time::Duration;

use sqlx::{
    AssertSqlSafe, Column, Executor, MySql, MySqlConnection, Pool, Row, SqlSafeStr, Statement as _,
    Type, TypeInfo, ValueRef,
    mysql::{MySqlColumn, MySqlRow},
};

use super::{
    column::{Around, Collation, NodeSql, Overlooks, Storage, Value},
    dialect::{
        Dialect, NodeType, Reader, ScanDatabase, TableName, standby_refused, unless_refused,
    },
    select::{Select, invalid},
    statements::{Statement, mysql_literal},
    tokens::{Syntax, quoted},
};
use crate::{Error, async_trait, id::Kind};

/// MySQL sorts whole rows, and fails on one that does not fit. It takes only as much as it needs.
const SORT_BUFFER: usize = 256 << 20;

const APPLYING_THREADS: &str = "SHOW GLOBAL STATUS LIKE 'Slaves_running'";
const SOURCES: &str = "SHOW REPLICA STATUS";

/// How to find a replica that nobody made read-only.
pub(crate) enum ReplicaTest {
    /// MariaDB tells anyone.
    ApplyingThreads,
    /// MySQL tells those who have `REPLICATION CLIENT`.
    Sources,
    /// Anyone may wait for MySQL to apply a log of its source's, if they can guess its name.
    Wait,
}

impl ScanDatabase for MySql {}

#[async_trait]
impl Dialect for MySql {
    type Survey = ReplicaTest;

    const SYNTAX: Syntax = Syntax::MySql;
    // It is a number in some versions and a word in others. Aurora's readers set the second.
    const IS_STANDBY: Option<&'static str> = Some(
        "CONCAT(@@global.read_only) NOT IN ('0', 'OFF') \
        OR CONCAT(@@global.innodb_read_only) NOT IN ('0', 'OFF')",
    );

    async fn settle(reader: &mut Reader<Self>) -> sqlx::Result<()> {
        // Without autocommit, the first read would take a snapshot, and all others would keep it.
        for statement in ["SET autocommit = 1", "COMMIT AND NO CHAIN NO RELEASE"] {
            reader.connection.execute(statement).await?;
        }
        Ok(())
    }

    async fn survey(reader: &mut Reader<Self>, select: &Select<'_>) -> Result<ReplicaTest, Error> {
        let connection = &mut reader.connection;
        if select.text().contains("\\'") || select.text().contains("\\\"") {
            let mode = text(connection, "SELECT @@sql_mode").await.map_err(Error::database)?;
            if mode.contains("NO_BACKSLASH_ESCAPES") || mode.contains("ANSI_QUOTES") {
                return Err(invalid(
                    "the SELECT has a backslash before a quote, whose meaning this sql_mode \
                    changes. Write a quote twice, and a backslash as CHAR(92)",
                ));
            }
        }
        ReplicaTest::choose(connection).await.map_err(Error::database)
    }

    async fn check(reader: &mut Reader<Self>, test: &ReplicaTest) -> Result<(), Error> {
        if test.finds_replica(&mut reader.connection).await.map_err(Error::database)? {
            return Err(standby_refused());
        }
        Ok(())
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
            "/*M! SET STATEMENT max_statement_time = {seconds} FOR */ SELECT \
            /*+ MAX_EXECUTION_TIME({seconds}000) SET_VAR(sort_buffer_size = {SORT_BUFFER}) */"
        );
        // Without a LIMIT, `sql_select_limit` would cut the reply short, and say nothing.
        let text = format!("{} LIMIT {}", statement.text.replacen("SELECT", &limited, 1), u64::MAX);
        if statement.returns_work {
            // Unprepared, the rows would come as text, in which a FLOAT has six digits. It is not
            // kept, because MariaDB gets some subqueries wrong on a statement's second run.
            let prepared = sqlx::query(AssertSqlSafe(text)).persistent(false);
            prepared.fetch_all(&mut reader.connection).await
        } else {
            reader.connection.fetch_all(AssertSqlSafe(text)).await
        }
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

    async fn view(reader: &mut Reader<Self>, table: &TableName) -> sqlx::Result<Option<String>> {
        let literal = |name: &String| mysql_literal(&Value::Text(name.clone()));
        let schema = table.schema.as_ref().map_or("DATABASE()".to_owned(), literal);
        let ask = format!(
            "SELECT COALESCE(view_definition, '') FROM information_schema.views \
            WHERE table_schema = {schema} AND table_name = {}",
            literal(&table.name)
        );
        let row = reader.connection.fetch_optional(AssertSqlSafe(ask)).await?;
        row.map(|row| row.try_get_unchecked(0)).transpose()
    }

    async fn node_type(
        reader: &mut Reader<Self>,
        column: &MySqlColumn,
        no_nodes: &str,
        kind: Kind,
    ) -> sqlx::Result<NodeType> {
        let held = column.type_info();
        let name = held.name();
        let value = Around("CONVERT(".into(), " USING utf8mb4)".into());
        let mut sql = NodeSql { value, ..NodeSql::default() };
        let storage = if name.ends_with("INT") || name == "BOOLEAN" {
            Some(Storage::Integers(i64::MIN.into()..=i64::MAX.into()))
        } else if name.ends_with("INT UNSIGNED") {
            Some(Storage::Integers(0..=u64::MAX.into()))
        } else if name == "DECIMAL" {
            Some(Storage::Integers(i128::MIN..=i128::MAX))
        } else if <str as Type<Self>>::compatible(held) {
            if kind == Kind::Text {
                sql.collation = Some(collation(&mut reader.connection, no_nodes).await?);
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

    async fn server(reader: &mut Reader<Self>, _: &Pool<Self>) -> sqlx::Result<String> {
        // MySQL's, and MariaDB's. Containers may be alike in all else.
        for unique in ["SELECT @@server_uuid", "SELECT CONCAT(@@server_uid, @@hostname)"] {
            if let Some(id) = unless_refused(text(&mut reader.connection, unique).await)? {
                return Ok(id);
            }
        }
        text(&mut reader.connection, "SELECT CONCAT_WS(' ', @@hostname, @@port, @@server_id)").await
    }

    async fn session(
        connection: &mut MySqlConnection,
        _: &ReplicaTest,
    ) -> sqlx::Result<Option<String>> {
        text(connection, "SELECT COALESCE(DATABASE(), '')").await.map(Some)
    }
}

async fn text(connection: &mut MySqlConnection, select: &'static str) -> sqlx::Result<String> {
    connection.fetch_one(select).await?.try_get_unchecked(0)
}

impl ReplicaTest {
    async fn choose(connection: &mut MySqlConnection) -> sqlx::Result<Self> {
        if unless_refused(connection.fetch_optional(APPLYING_THREADS).await)?.flatten().is_some() {
            Ok(Self::ApplyingThreads)
        } else if unless_refused(connection.execute(SOURCES).await)?.is_some() {
            Ok(Self::Sources)
        } else {
            Ok(Self::Wait)
        }
    }

    async fn finds_replica(&self, connection: &mut MySqlConnection) -> sqlx::Result<bool> {
        match self {
            Self::ApplyingThreads => {
                let threads = connection.fetch_optional(APPLYING_THREADS).await?;
                Ok(threads.is_some_and(|row| !says(&row, "Value", "0")))
            }
            Self::Sources => match unless_refused(connection.fetch_all(SOURCES).await)? {
                Some(rows) => Ok(rows.iter().any(|row| says(row, "Replica_SQL_Running", "Yes"))),
                None => applies_a_log(connection).await,
            },
            Self::Wait => applies_a_log(connection).await,
        }
    }
}

fn says(row: &MySqlRow, column: &str, text: &str) -> bool {
    row.try_get_unchecked::<&str, _>(column).is_ok_and(|found| found == text)
}

/// A wait gives `NULL` unless a log of that name is being applied. These are the server's own name
/// for its logs, and the usual ones.
async fn applies_a_log(connection: &mut MySqlConnection) -> sqlx::Result<bool> {
    let wait = "SELECT 1 FROM DUAL WHERE COALESCE(
        SOURCE_POS_WAIT(CONCAT(SUBSTRING_INDEX(@@log_bin_basename, '/', -1), '.000001'), 0, 0.001),
        SOURCE_POS_WAIT('binlog.000001', 0, 0.001),
        SOURCE_POS_WAIT('mysql-bin.000001', 0, 0.001),
        SOURCE_POS_WAIT('mysql-bin-changelog.000001', 0, 0.001)) IS NOT NULL";
    const SEVERAL_SOURCES: u16 = 3079;
    match connection.fetch_optional(wait).await {
        Err(sqlx::Error::Database(error)) => {
            let error = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>();
            Ok(error.is_some_and(|error| error.number() == SEVERAL_SOURCES))
        }
        row => Ok(row?.is_some()),
    }
}

/// Takes collation keys from the weights of the column's collation.
async fn collation(connection: &mut MySqlConnection, no_nodes: &str) -> sqlx::Result<Collation> {
    let ask = format!("SELECT CHARSET(({no_nodes})), COLLATION(({no_nodes}))");
    let row = connection.fetch_one(AssertSqlSafe(ask)).await?;
    let name = |at: usize| row.try_get_unchecked(at).map(|name| quoted(name, Syntax::MySql));
    let charset = name(0)?;
    let collated = format!(" USING {charset}) COLLATE {}", name(1)?);

    let ask = format!("SELECT CONVERT('a'{collated} = CONVERT('a '{collated}");
    let pads: bool = connection.fetch_one(AssertSqlSafe(ask)).await?.try_get_unchecked(0)?;
    let key = if pads {
        // Other characters may weigh what a space does, and are overlooked at the end too.
        let space = format!("WEIGHT_STRING(CONVERT(' '{collated})");
        let trimmed = format!("HEX(TRIM(TRAILING {space} FROM WEIGHT_STRING(RTRIM(CONVERT(");
        Around(trimmed, format!("{collated}))))"))
    } else {
        Around("HEX(WEIGHT_STRING(CONVERT(".into(), format!("{collated}))"))
    };
    let held = Around("CONVERT(CONVERT(".into(), format!(" USING {charset}) USING utf8mb4)"));
    Ok(Collation { held, key })
}
