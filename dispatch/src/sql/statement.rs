//! A statement with its arguments, and the rows that come back, in terms that every database has.

use std::{
    str::FromStr,
    time::{Duration, SystemTime},
};

use crate::{Error, NodeId, QueryId};

/// A statement's text for each database. It is sent as written, with the store's table prefix.
#[derive(Clone, Copy)]
#[cfg_attr(not(all(feature = "postgres", feature = "sqlite")), allow(dead_code))]
pub struct Sql {
    pub postgres: &'static str,
    pub sqlite: &'static str,
}

impl Sql {
    /// In place of a text, where a database needs no statement.
    pub(super) const NOTHING: &str = "";

    pub const fn same(text: &'static str) -> Self {
        Self { postgres: text, sqlite: text }
    }

    /// Gives `$1` its value.
    pub fn bind(self, value: impl Into<Argument>) -> Statement {
        Statement::from(self).bind(value)
    }
}

pub struct Statement {
    pub(super) sql: Sql,
    pub(super) arguments: Vec<Argument>,
    /// See [`Self::idle_read`].
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(super) idle_read_columns: Option<&'static str>,
}

impl Statement {
    /// Gives the next parameter its value.
    pub fn bind(mut self, value: impl Into<Argument>) -> Self {
        self.arguments.push(value.into());
        self
    }

    /// Marks one of the reads that an idle fleet causes, which must cost one statement even behind
    /// a pooler. There it goes through `dispatch_read`, which has to be told its columns' types.
    /// Its arguments must be integers, or lists of integers or of texts.
    pub fn idle_read(self, columns: &'static str) -> Self {
        Self { idle_read_columns: Some(columns), ..self }
    }
}

impl From<Sql> for Statement {
    fn from(sql: Sql) -> Self {
        Self { sql, arguments: Vec::new(), idle_read_columns: None }
    }
}

pub enum Argument {
    Int(i64),
    Text(Option<String>),
    #[cfg(feature = "_extension")]
    Blob(Vec<u8>),
    /// An array on PostgreSQL, and a JSON array on SQLite.
    List(List),
    /// Columns of equal length. PostgreSQL gets an array for each, and SQLite one JSON array of
    /// rows. So this is bound last, where it cannot shift another argument's number.
    Rows(Vec<List>),
}

pub enum List {
    Ints(Vec<i64>),
    Texts(Vec<String>),
    /// In hexadecimal on SQLite.
    #[cfg_attr(not(any(feature = "nodes", feature = "_extension")), expect(dead_code))]
    Blobs(Vec<Vec<u8>>),
}

impl List {
    pub fn ints<T>(rows: &[T], value: impl Fn(&T) -> i64) -> Self {
        Self::Ints(rows.iter().map(value).collect())
    }

    pub fn texts<T>(rows: &[T], value: impl Fn(&T) -> String) -> Self {
        Self::Texts(rows.iter().map(value).collect())
    }
}

impl From<i64> for Argument {
    fn from(int: i64) -> Self {
        Self::Int(int)
    }
}

impl From<usize> for Argument {
    fn from(count: usize) -> Self {
        Self::Int(count.try_into().unwrap_or(i64::MAX))
    }
}

#[cfg(feature = "_extension")]
impl From<u64> for Argument {
    fn from(count: u64) -> Self {
        Self::Int(count.try_into().unwrap_or(i64::MAX))
    }
}

impl From<Duration> for Argument {
    fn from(time: Duration) -> Self {
        Self::Int(time.as_millis().try_into().unwrap_or(i64::MAX))
    }
}

impl From<NodeId> for Argument {
    fn from(node: NodeId) -> Self {
        Self::Int(node.get())
    }
}

impl From<QueryId> for Argument {
    fn from(id: QueryId) -> Self {
        Self::Text(Some(id.to_string()))
    }
}

impl From<&str> for Argument {
    fn from(text: &str) -> Self {
        Some(text).into()
    }
}

impl From<Option<&str>> for Argument {
    fn from(text: Option<&str>) -> Self {
        Self::Text(text.map(str::to_owned))
    }
}

impl From<&[NodeId]> for Argument {
    fn from(nodes: &[NodeId]) -> Self {
        Self::List(List::ints(nodes, |node| node.get()))
    }
}

impl From<List> for Argument {
    fn from(list: List) -> Self {
        Self::List(list)
    }
}

/// One row of a reply. `None` is a NULL.
pub trait Row {
    fn int(&self, column: &str) -> sqlx::Result<Option<i64>>;
    fn text(&self, column: &str) -> sqlx::Result<Option<String>>;
    fn blob(&self, column: &str) -> sqlx::Result<Option<Vec<u8>>>;
}

impl dyn Row + '_ {
    pub fn get<T: FromColumn>(&self, column: &str) -> Result<T, Error> {
        self.optional(column)?.ok_or_else(|| Error::database(unexpected(column)))
    }

    pub fn optional<T: FromColumn>(&self, column: &str) -> Result<Option<T>, Error> {
        T::from_column(self, column).map_err(Error::database)
    }
}

pub trait FromColumn: Sized {
    fn from_column(row: &dyn Row, column: &str) -> sqlx::Result<Option<Self>>;
}

fn unexpected(column: &str) -> sqlx::Error {
    sqlx::Error::Decode(format!("{column} does not hold what the schema promises").into())
}

/// Converts a column's value, if it has one. A value that does not convert is an error.
fn convert<A, B>(
    value: Option<A>,
    column: &str,
    conversion: impl FnOnce(A) -> Option<B>,
) -> sqlx::Result<Option<B>> {
    value.map(|value| conversion(value).ok_or_else(|| unexpected(column))).transpose()
}

impl FromColumn for i64 {
    fn from_column(row: &dyn Row, column: &str) -> sqlx::Result<Option<Self>> {
        row.int(column)
    }
}

impl FromColumn for u64 {
    fn from_column(row: &dyn Row, column: &str) -> sqlx::Result<Option<Self>> {
        convert(row.int(column)?, column, |int| int.try_into().ok())
    }
}

impl FromColumn for bool {
    fn from_column(row: &dyn Row, column: &str) -> sqlx::Result<Option<Self>> {
        Ok(row.int(column)?.map(|flag| flag != 0))
    }
}

impl FromColumn for NodeId {
    fn from_column(row: &dyn Row, column: &str) -> sqlx::Result<Option<Self>> {
        Ok(row.int(column)?.map(Self::new))
    }
}

impl FromColumn for SystemTime {
    fn from_column(row: &dyn Row, column: &str) -> sqlx::Result<Option<Self>> {
        let after_1970 = |millis| Self::UNIX_EPOCH.checked_add(Duration::from_millis(millis));
        convert(u64::from_column(row, column)?, column, after_1970)
    }
}

impl FromColumn for String {
    fn from_column(row: &dyn Row, column: &str) -> sqlx::Result<Option<Self>> {
        row.text(column)
    }
}

impl FromColumn for QueryId {
    fn from_column(row: &dyn Row, column: &str) -> sqlx::Result<Option<Self>> {
        convert(row.text(column)?, column, |id| Self::from_str(&id).ok())
    }
}

impl<const LENGTH: usize> FromColumn for [u8; LENGTH] {
    fn from_column(row: &dyn Row, column: &str) -> sqlx::Result<Option<Self>> {
        convert(row.blob(column)?, column, |blob| blob.try_into().ok())
    }
}

#[cfg(feature = "_extension")]
impl FromColumn for Vec<u8> {
    fn from_column(row: &dyn Row, column: &str) -> sqlx::Result<Option<Self>> {
        row.blob(column)
    }
}
