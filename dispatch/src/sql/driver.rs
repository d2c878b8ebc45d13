//! What differs between databases, and the pools that every one of them has.

use std::{
    fmt::Write,
    sync::{Mutex, PoisonError},
};

use sqlx::{
    Arguments, AssertSqlSafe, Decode, Encode, Executor, IntoArguments, Pool, Row as _, SqlSafeStr,
    Type, ValueRef, error::BoxDynError, migrate::Migrator, pool::PoolConnection,
};

use super::statement::{Column, Parameter, Row, Statement, Table, Value};
use crate::{Error, async_trait};

/// The SQL that cannot be written once for every database.
pub(crate) struct Syntax {
    pub(super) now: &'static str,
    pub(super) lock: &'static str,
    pub(super) lock_free: &'static str,
    /// In order, the first `$3` nodes from `$2` on that are linked by the batches that meet
    /// `{batches}`, reading no more than `$3` links of each. A node may be repeated.
    pub(super) linked_nodes: &'static str,
    /// Every migration, oldest first: its name and its SQL. A released one never changes.
    pub(super) migrations: &'static [(&'static str, &'static str)],
}

/// All that a new database has to supply.
#[async_trait]
pub(super) trait Dialect: sqlx::Database {
    const SYNTAX: &'static Syntax;

    /// Binds a list, and returns the operator and operand that test for membership.
    fn bind_list(list: Column, arguments: &mut Self::Arguments) -> Result<String, BoxDynError>;
    /// Binds a table, and returns what selects from it under the name `given`.
    fn bind_table(table: Table, arguments: &mut Self::Arguments) -> Result<String, BoxDynError>;
    fn rows_affected(result: &Self::QueryResult) -> u64;
    /// Migrates on a connection that is closed afterwards, safely beside other processes.
    async fn migrate(connection: Self::Connection, migrator: Migrator) -> Result<(), Error>;
}

/// Which pool a call draws on. Slow work in one cannot starve another of connections.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Write,
    /// Status, listings and targeting.
    Read,
    CheckIn,
    Repair,
}

pub(super) struct Pools<DB: Dialect> {
    pub(super) write: Pool<DB>,
    pub(super) read: Pool<DB>,
    pub(super) check_in: Pool<DB>,
    pub(super) repair: Pool<DB>,
    /// Whether `write` and `read` are the application's, and so not ours to close.
    pub(super) borrowed: bool,
    /// The statements that open a write transaction.
    pub(super) begin: Vec<String>,
    /// Keeps an in-memory database alive while the pools recycle their connections.
    pub(super) anchor: Mutex<Option<DB::Connection>>,
}

/// Connections that each of the check-in and repair lanes may open.
pub(super) const RESERVED_CONNECTIONS: u32 = 3;

/// [`Pools`] with the database's type erased, so that the logic above is compiled once.
#[async_trait]
pub(crate) trait Driver: Send + Sync {
    fn syntax(&self) -> &'static Syntax;
    fn begin(&self) -> &[String];
    async fn acquire(&self, lane: Lane) -> Result<Box<dyn Session>, sqlx::Error>;
    async fn migrate(&self, migrator: Migrator) -> Result<(), Error>;
    async fn close(&self);
}

#[async_trait]
pub(crate) trait Session: Send {
    async fn script(&mut self, script: String) -> Result<(), sqlx::Error>;
    async fn execute(&mut self, statement: Statement) -> Result<u64, sqlx::Error>;
    async fn fetch(&mut self, statement: Statement) -> Result<Vec<Row>, sqlx::Error>;
    /// Closes the connection at once, without waiting for the database.
    fn discard(self: Box<Self>);
}

#[async_trait]
impl<DB: Dialect> Driver for Pools<DB>
where
    PoolConnection<DB>: Session,
{
    fn syntax(&self) -> &'static Syntax {
        DB::SYNTAX
    }

    fn begin(&self) -> &[String] {
        &self.begin
    }

    async fn acquire(&self, lane: Lane) -> Result<Box<dyn Session>, sqlx::Error> {
        let pool = match lane {
            Lane::Write => &self.write,
            Lane::Read => &self.read,
            Lane::CheckIn => &self.check_in,
            Lane::Repair => &self.repair,
        };
        Ok(Box::new(pool.acquire().await?))
    }

    async fn migrate(&self, migrator: Migrator) -> Result<(), Error> {
        let connection = self.write.acquire().await.map_err(Error::database)?;
        DB::migrate(connection.detach(), migrator).await
    }

    async fn close(&self) {
        drop(self.anchor.lock().unwrap_or_else(PoisonError::into_inner).take());
        self.check_in.close().await;
        self.repair.close().await;
        if !self.borrowed {
            self.read.close().await;
            self.write.close().await;
        }
    }
}

#[async_trait]
impl<DB: Dialect> Session for PoolConnection<DB>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    DB::Arguments: IntoArguments<DB>,
    usize: sqlx::ColumnIndex<DB::Row>,
    i64: Cell<DB>,
    Option<String>: Cell<DB>,
    Vec<u8>: Cell<DB>,
{
    async fn script(&mut self, script: String) -> Result<(), sqlx::Error> {
        (&mut **self).execute(AssertSqlSafe(script).into_sql_str()).await.map(drop)
    }

    async fn execute(&mut self, statement: Statement) -> Result<u64, sqlx::Error> {
        let (text, arguments) = bind::<DB>(statement).map_err(sqlx::Error::Encode)?;
        let result = sqlx::query_with(AssertSqlSafe(text), arguments).execute(&mut **self).await?;
        Ok(DB::rows_affected(&result))
    }

    async fn fetch(&mut self, statement: Statement) -> Result<Vec<Row>, sqlx::Error> {
        let (text, arguments) = bind::<DB>(statement).map_err(sqlx::Error::Encode)?;
        let query = sqlx::query_with(AssertSqlSafe(text), arguments).try_map(decode::<DB>);
        query.fetch_all(&mut **self).await
    }

    fn discard(self: Box<Self>) {
        drop(self.detach());
    }
}

pub(super) trait Cell<DB: Dialect>:
    Type<DB> + for<'q> Encode<'q, DB> + for<'r> Decode<'r, DB>
{
}
impl<DB: Dialect, T: Type<DB> + for<'q> Encode<'q, DB> + for<'r> Decode<'r, DB>> Cell<DB> for T {}

/// Adds one argument, and returns its placeholder.
pub(super) fn placeholder<DB: Dialect>(
    value: impl Type<DB> + for<'q> Encode<'q, DB>,
    arguments: &mut DB::Arguments,
) -> Result<String, BoxDynError> {
    arguments.add(value)?;
    Ok(format!("${}", arguments.len()))
}

/// Binds a statement's parameters, and rewrites each `$n` into what the dialect made of it.
fn bind<DB: Dialect>(statement: Statement) -> Result<(String, DB::Arguments), BoxDynError>
where
    i64: Cell<DB>,
    Option<String>: Cell<DB>,
    Vec<u8>: Cell<DB>,
{
    let mut arguments = DB::Arguments::default();
    let mut bound = Vec::with_capacity(statement.parameters.len());
    for parameter in statement.parameters {
        let to = &mut arguments;
        bound.push(match parameter {
            Parameter::Value(Value::Int(int)) => placeholder::<DB>(int, to)?,
            Parameter::Value(Value::Text(text)) => placeholder::<DB>(text, to)?,
            Parameter::Value(Value::Bytes(bytes)) => placeholder::<DB>(bytes, to)?,
            Parameter::List(list) => DB::bind_list(list, to)?,
            Parameter::Table(table) => DB::bind_table(table, to)?,
        });
    }

    let mut pieces = statement.text.split('$');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (number, rest) = piece.split_at(piece.bytes().take_while(u8::is_ascii_digit).count());
        // A list brings its own operator.
        text.truncate(text.trim_end_matches("IN ").len());
        write!(text, "{}{rest}", bound[number.parse::<usize>()? - 1])?;
    }
    Ok((text, arguments))
}

fn decode<DB: Dialect>(row: DB::Row) -> Result<Row, sqlx::Error>
where
    usize: sqlx::ColumnIndex<DB::Row>,
    i64: Cell<DB>,
    Option<String>: Cell<DB>,
    Vec<u8>: Cell<DB>,
{
    let cell = |index| {
        let raw = row.try_get_raw(index)?;
        if raw.is_null() {
            return Ok(None);
        }
        let value = if i64::compatible(&raw.type_info()) {
            i64::decode(raw).map(Value::Int)
        } else if Option::<String>::compatible(&raw.type_info()) {
            Option::decode(raw).map(Value::Text)
        } else {
            Vec::decode(raw).map(Value::Bytes)
        };
        value.map(Some).map_err(sqlx::Error::Decode)
    };
    Ok(Row((0..row.len()).map(cell).collect::<Result<Vec<_>, _>>()?.into_iter()))
}
