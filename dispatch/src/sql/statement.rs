//! A statement with its arguments, and the rows that come back.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

pub(crate) use dispatch_database::List;
use dispatch_database::{Dialect, Value};

use crate::{Error, NodeId, QueryId};

/// A statement's text for each database. Its parameters are `$1`, `$2` and so on.
#[derive(Clone, Copy, Debug)]
pub struct Sql {
    /// What PostgreSQL runs.
    pub postgres: &'static str,
    /// What SQLite runs.
    pub sqlite: &'static str,
}

impl Sql {
    /// In place of a text, where a database needs no statement.
    pub(super) const NOTHING: &str = "";

    /// One text for both.
    pub const fn same(text: &'static str) -> Self {
        Self { postgres: text, sqlite: text }
    }

    /// Gives `$1` its value.
    pub fn bind(self, value: impl Into<Argument>) -> Statement {
        Statement::from(self).bind(value)
    }

    pub(super) fn text(self, dialect: Dialect) -> &'static str {
        match dialect {
            Dialect::Postgres => self.postgres,
            Dialect::Sqlite => self.sqlite,
        }
    }
}

/// A text with its arguments. `Debug` leaves those out.
#[must_use]
pub struct Statement {
    pub(super) sql: Sql,
    pub(super) arguments: Vec<Value>,
    /// See [`Self::idle_read`].
    pub(super) idle_read_columns: Option<&'static str>,
}

impl Statement {
    /// Gives the next parameter its value.
    pub fn bind(mut self, value: impl Into<Argument>) -> Self {
        self.arguments.push(value.into().0);
        self
    }

    /// Marks a read that an idle program repeats, so that it costs one statement even behind a
    /// pooler, where any other takes a transaction.
    ///
    /// `columns` gives PostgreSQL their names and types, as in `id bigint, name text`. The
    /// arguments must be integers, or lists of them.
    pub fn idle_read(self, columns: &'static str) -> Self {
        Self { idle_read_columns: Some(columns), ..self }
    }
}

impl From<Sql> for Statement {
    fn from(sql: Sql) -> Self {
        Self { sql, arguments: Vec::new(), idle_read_columns: None }
    }
}

impl fmt::Debug for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Statement").field("sql", &self.sql).finish_non_exhaustive()
    }
}

/// The value of a parameter.
///
/// A flag is 0 or 1, a duration is milliseconds, and a time is milliseconds since 1970. A number
/// that is too large for 64 signed bits becomes the largest that fits.
#[derive(Debug)]
pub struct Argument(Value);

impl Argument {
    /// A string of bytes.
    pub fn blob(bytes: Vec<u8>) -> Self {
        Self(Value::Blob(bytes))
    }

    /// Columns of equal length. PostgreSQL gets an array for each, and SQLite one JSON array of
    /// rows. So bind this last, where it cannot shift another argument's number.
    pub fn rows(columns: Vec<List>) -> Self {
        Self(Value::Rows(columns))
    }

    fn saturating(number: impl TryInto<i64>) -> Self {
        Self(Value::Int(number.try_into().unwrap_or(i64::MAX)))
    }
}

impl From<i64> for Argument {
    fn from(int: i64) -> Self {
        Self(Value::Int(int))
    }
}

impl From<bool> for Argument {
    fn from(flag: bool) -> Self {
        i64::from(flag).into()
    }
}

impl From<usize> for Argument {
    fn from(count: usize) -> Self {
        Self::saturating(count)
    }
}

impl From<u64> for Argument {
    fn from(count: u64) -> Self {
        Self::saturating(count)
    }
}

impl From<Duration> for Argument {
    fn from(time: Duration) -> Self {
        Self::saturating(time.as_millis())
    }
}

impl From<SystemTime> for Argument {
    fn from(time: SystemTime) -> Self {
        time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().into()
    }
}

impl From<NodeId> for Argument {
    fn from(node: NodeId) -> Self {
        node.get().into()
    }
}

impl From<QueryId> for Argument {
    fn from(id: QueryId) -> Self {
        Self(Value::Text(Some(id.to_string())))
    }
}

impl From<&str> for Argument {
    fn from(text: &str) -> Self {
        Some(text).into()
    }
}

impl From<Option<&str>> for Argument {
    fn from(text: Option<&str>) -> Self {
        Self(Value::Text(text.map(str::to_owned)))
    }
}

impl From<&[NodeId]> for Argument {
    fn from(nodes: &[NodeId]) -> Self {
        List::ints(nodes, |node| node.get()).into()
    }
}

impl From<List> for Argument {
    fn from(list: List) -> Self {
        Self(Value::List(list))
    }
}

/// A time as it is stored, for a [`List`].
#[cfg(feature = "nodes")]
pub(crate) fn millis(time: SystemTime) -> i64 {
    let age = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    age.as_millis().try_into().unwrap_or(i64::MAX)
}

/// One row of a reply.
pub struct Row<'a>(pub(super) &'a dyn dispatch_database::Row);

impl Row<'_> {
    /// The value of a column that is never NULL.
    ///
    /// # Errors
    ///
    /// If there is no such column, or it holds NULL or anything else that is not a `T`.
    pub fn get<T: FromColumn>(&self, column: &str) -> Result<T, Error> {
        self.optional(column)?.ok_or_else(|| unexpected(column))
    }

    /// The value of a column, or `None` for NULL.
    ///
    /// # Errors
    ///
    /// If there is no such column, or it holds something that is not a `T`.
    pub fn optional<T: FromColumn>(&self, column: &str) -> Result<Option<T>, Error> {
        T::from_column(self, column)
    }

    /// Converts a column's value, if it has one. A value that does not convert is an error.
    fn converted<A: FromColumn, B>(
        &self,
        column: &str,
        conversion: impl FnOnce(A) -> Option<B>,
    ) -> Result<Option<B>, Error> {
        let Some(value) = self.optional(column)? else { return Ok(None) };
        conversion(value).map(Some).ok_or_else(|| unexpected(column))
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Row").finish_non_exhaustive()
    }
}

/// A type that a column can be read as, in the forms that [`Argument`] writes.
pub trait FromColumn: Sized {
    /// Does the work of [`Row::optional`].
    ///
    /// # Errors
    ///
    /// Those of [`Row::optional`].
    fn from_column(row: &Row, column: &str) -> Result<Option<Self>, Error>;
}

fn unexpected(column: &str) -> Error {
    let cause = format!("{column} does not hold what the schema promises");
    Error::database(sqlx::Error::Decode(cause.into()))
}

impl FromColumn for i64 {
    fn from_column(row: &Row, column: &str) -> Result<Option<Self>, Error> {
        row.0.int(column).map_err(Error::database)
    }
}

impl FromColumn for String {
    fn from_column(row: &Row, column: &str) -> Result<Option<Self>, Error> {
        row.0.text(column).map_err(Error::database)
    }
}

impl FromColumn for Vec<u8> {
    fn from_column(row: &Row, column: &str) -> Result<Option<Self>, Error> {
        row.0.blob(column).map_err(Error::database)
    }
}

impl FromColumn for u64 {
    fn from_column(row: &Row, column: &str) -> Result<Option<Self>, Error> {
        row.converted(column, |int: i64| int.try_into().ok())
    }
}

impl FromColumn for bool {
    fn from_column(row: &Row, column: &str) -> Result<Option<Self>, Error> {
        row.converted(column, |flag: i64| Some(flag != 0))
    }
}

impl FromColumn for NodeId {
    fn from_column(row: &Row, column: &str) -> Result<Option<Self>, Error> {
        row.converted(column, |id| Some(Self::new(id)))
    }
}

impl FromColumn for SystemTime {
    fn from_column(row: &Row, column: &str) -> Result<Option<Self>, Error> {
        row.converted(column, |millis| Self::UNIX_EPOCH.checked_add(Duration::from_millis(millis)))
    }
}

impl FromColumn for QueryId {
    fn from_column(row: &Row, column: &str) -> Result<Option<Self>, Error> {
        row.converted(column, |id: String| id.parse().ok())
    }
}

impl<const LENGTH: usize> FromColumn for [u8; LENGTH] {
    fn from_column(row: &Row, column: &str) -> Result<Option<Self>, Error> {
        row.converted(column, |blob: Vec<u8>| blob.try_into().ok())
    }
}
