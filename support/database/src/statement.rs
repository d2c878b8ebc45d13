//! A statement with its arguments, and the rows that come back, in terms that every database has.

use crate::Error;

/// One statement, in the driver's own dialect.
#[derive(Debug)]
pub struct Statement {
    /// With the store's table prefix in place.
    pub text: String,
    /// The values of `$1`, `$2` and so on.
    pub arguments: Vec<Value>,
    /// The names and types of the columns, for a read that must cost one statement even behind a
    /// pooler. Its arguments must be integers, or lists of them.
    pub idle_read_columns: Option<&'static str>,
}

/// The value of a parameter.
#[derive(Debug)]
pub enum Value {
    /// A 64-bit integer.
    Int(i64),
    /// Text, or NULL.
    Text(Option<String>),
    /// Bytes.
    Blob(Vec<u8>),
    /// An array on PostgreSQL, and a JSON array on SQLite.
    List(List),
    /// Columns of equal length: an array for each on PostgreSQL, and on SQLite one JSON array of
    /// rows.
    Rows(Vec<List>),
}

/// Many values for one parameter: an array on PostgreSQL, and a JSON array on SQLite.
#[derive(Debug)]
#[non_exhaustive]
pub enum List {
    /// 64-bit integers.
    Ints(Vec<i64>),
    /// Texts.
    Texts(Vec<String>),
    /// Strings of bytes, which SQLite gets in hexadecimal.
    Blobs(Vec<Vec<u8>>),
}

impl List {
    /// An integer from each row.
    pub fn ints<T>(rows: &[T], value: impl Fn(&T) -> i64) -> Self {
        Self::Ints(rows.iter().map(value).collect())
    }

    /// A text from each row.
    pub fn texts<T>(rows: &[T], value: impl Fn(&T) -> String) -> Self {
        Self::Texts(rows.iter().map(value).collect())
    }
}

/// One row of a reply. `None` is a NULL.
pub trait Row {
    /// A column of 64-bit integers.
    fn int(&self, column: &str) -> sqlx::Result<Option<i64>>;
    /// A column of text.
    fn text(&self, column: &str) -> sqlx::Result<Option<String>>;
    /// A column of bytes.
    fn blob(&self, column: &str) -> sqlx::Result<Option<Vec<u8>>>;
}

/// Takes the rows of a reply as they arrive.
pub type EachRow<'a> = &'a mut (dyn FnMut(&dyn Row) -> Result<(), Error> + Send);
