//! The drivers for PostgreSQL and SQLite, each behind the feature of its name.
//!
//! A [`Driver`] decides how to connect, bind, begin, migrate and give up. It holds no statement on
//! the store's tables.

mod driver;
mod error;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod pools;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;
mod statement;

pub use driver::{Connection, Context, Dialect, Driver, Purpose, TIMEOUT};
pub use error::{Cause, Error, ErrorKind, Explained, is_lasting};
#[cfg(feature = "postgres")]
pub use postgres::Postgres;
#[cfg(feature = "sqlite")]
pub use sqlite::Sqlite;
pub use statement::{EachRow, List, Row, Statement, Value};
