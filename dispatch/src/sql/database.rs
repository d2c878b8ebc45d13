//! The database as [operations](super::operations) see it, whichever kind it is.

use std::{
    fmt,
    ops::{Deref, DerefMut},
    ptr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

pub(crate) use dispatch_database::Purpose;
use dispatch_database::{self as driver, Context, Dialect, Driver};
use dispatch_merge::Limits;

use super::statement::{Row, Sql, Statement};
use crate::{Error, ErrorKind, defaults, task::READ_LIMIT};

/// Limits for merged calls whose number nothing else bounds.
pub(crate) const fn merging(lanes: usize, merged: usize) -> Limits {
    Limits { lanes, merged, queued: 16_384 }
}

pub(crate) fn overloaded() -> Error {
    Error::new(ErrorKind::Overloaded, "too many calls are waiting for the database")
}

/// How long a read that callers share may take, given the longest that any of them will wait.
/// Callers in a hurry do not shorten it, or no new connection might ever be finished.
pub(crate) fn shared_read_limit(longest_wait: Option<Duration>) -> Duration {
    longest_wait.unwrap_or_default().max(defaults::DATABASE_TIMEOUT)
}

pub(crate) struct Database {
    pub(crate) driver: Box<dyn Driver>,
    pub(super) context: Context,
    writes_failing: AtomicBool,
}

impl Database {
    pub(super) fn new(driver: Box<dyn Driver>, context: Context) -> Self {
        Self { driver, context, writes_failing: AtomicBool::new(false) }
    }

    /// A connection on which each statement stands alone.
    pub(crate) async fn connection(&self, purpose: Purpose) -> Result<Connection<'_>, Error> {
        let patience = READ_LIMIT.try_get().unwrap_or_default();
        let inner = self.driver.acquire(purpose, patience).await?;
        Ok(Connection { db: self, inner, purpose, has_written: false })
    }

    pub(crate) async fn begin(&self) -> Result<Transaction<'_>, Error> {
        self.begin_for(Purpose::Write).await
    }

    /// A transaction that [clears away](Purpose::Clear).
    pub(crate) async fn begin_clearing(&self) -> Result<Transaction<'_>, Error> {
        self.begin_for(Purpose::Clear).await
    }

    pub(crate) async fn begin_for(&self, purpose: Purpose) -> Result<Transaction<'_>, Error> {
        let mut connection = self.note_write(self.connection(purpose).await)?;
        self.note_write(connection.inner.begin().await)?;
        Ok(Transaction(connection))
    }

    pub(super) fn writes_failing(&self) -> bool {
        self.writes_failing.load(Relaxed)
    }

    fn note_write<T, E>(&self, step: Result<T, E>) -> Result<T, E> {
        step.inspect_err(|_| self.writes_failing.store(true, Relaxed))
    }

    /// What is sent for a text that has the default prefix, and reads the clock as PostgreSQL does.
    fn spelled(&self, text: &str) -> String {
        const CLOCK: &str = "dispatch_now()";
        // SQLite has no stored functions.
        if self.driver.dialect() == Dialect::Sqlite && text.contains(CLOCK) {
            let text = text.replace(CLOCK, "(SELECT now FROM dispatch_clock)");
            return self.context.with_prefix(&text);
        }
        self.context.with_prefix(text)
    }
}

/// Turns one row into a value.
type Read<T> = fn(&Row) -> Result<T, Error>;

/// One of the store's connections. It may be dropped at any point, which ends its statement.
pub struct Connection<'a> {
    db: &'a Database,
    inner: Box<dyn driver::Connection>,
    purpose: Purpose,
    has_written: bool,
}

impl Connection<'_> {
    /// Runs a write, and returns the number of rows that it changed. Make it in a [`Transaction`].
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn execute(&mut self, statement: impl Into<Statement>) -> Result<usize, Error> {
        let Some(statement) = self.for_driver(statement.into()) else { return Ok(0) };
        let changed = self.run(statement, &mut |_| Ok(())).await?;
        self.has_written |= changed > 0;
        Ok(changed as usize)
    }

    /// Runs a statement, and turns each of its rows into a value.
    ///
    /// # Errors
    ///
    /// If the database fails, or `read` does.
    pub async fn all<T: Send>(
        &mut self,
        statement: impl Into<Statement>,
        read: fn(&Row) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        match self.for_driver(statement.into()) {
            Some(statement) => self.fetch(statement, read).await,
            None => Ok(Vec::new()),
        }
    }

    /// The row of a statement that has at most one.
    ///
    /// # Errors
    ///
    /// Those of [`all`](Self::all).
    pub async fn optional<T: Send>(
        &mut self,
        statement: impl Into<Statement>,
        read: fn(&Row) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        Ok(self.all(statement, read).await?.pop())
    }

    /// The row of a statement that always has one.
    ///
    /// # Errors
    ///
    /// If it has none, and those of [`all`](Self::all).
    pub async fn one<T: Send>(
        &mut self,
        statement: impl Into<Statement>,
        read: fn(&Row) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let row = self.optional(statement, read).await?;
        row.ok_or_else(|| Error::database(sqlx::Error::RowNotFound))
    }

    /// The rows of a text that is not known until the program runs.
    pub(super) async fn all_of_text<T: Send>(
        &mut self,
        text: &str,
        read: Read<T>,
    ) -> Result<Vec<T>, Error> {
        let text = self.db.spelled(text);
        let statement = driver::Statement { text, arguments: Vec::new(), idle_read_columns: None };
        self.fetch(statement, read).await
    }

    /// `None` if this database needs no statement.
    fn for_driver(&self, statement: Statement) -> Option<driver::Statement> {
        let Statement { sql, arguments, idle_read_columns } = statement;
        let text = sql.text(self.db.driver.dialect());
        if text == Sql::NOTHING {
            return None;
        }
        Some(driver::Statement { text: self.db.spelled(text), arguments, idle_read_columns })
    }

    async fn fetch<T: Send>(
        &mut self,
        statement: driver::Statement,
        read: Read<T>,
    ) -> Result<Vec<T>, Error> {
        let mut values = Vec::new();
        let mut failure = None;
        let mut each_row = |row: &dyn driver::Row| {
            match read(&Row(row)) {
                Ok(value) => values.push(value),
                Err(error) => _ = failure.get_or_insert(error),
            }
            Ok(())
        };
        self.run(statement, &mut each_row).await?;
        match failure {
            Some(error) => Err(error),
            None => Ok(values),
        }
    }

    async fn run(
        &mut self,
        statement: driver::Statement,
        each_row: driver::EachRow<'_>,
    ) -> Result<u64, driver::Error> {
        let result = self.inner.run(statement, each_row).await;
        match self.purpose {
            Purpose::Write | Purpose::Clear | Purpose::Erase => self.db.note_write(result),
            Purpose::Read | Purpose::CheckIn | Purpose::Repair => result,
        }
    }
}

impl fmt::Debug for Connection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}

/// A connection in a write transaction, which rolls back unless it is committed.
///
/// On PostgreSQL it is `READ COMMITTED`. After any error, drop it.
#[derive(Debug)]
#[must_use]
pub struct Transaction<'a>(Connection<'a>);

impl Transaction<'_> {
    /// Commits.
    ///
    /// # Errors
    ///
    /// If the database fails. The transaction may still have committed.
    pub async fn commit(self) -> Result<(), Error> {
        let Self(mut connection) = self;
        connection.db.note_write(connection.inner.commit().await)?;
        // A transaction that changed nothing commits on a full disk too.
        if connection.has_written {
            connection.db.writes_failing.store(false, Relaxed);
        }
        Ok(())
    }

    /// Refuses a caller's transaction that was begun on another store.
    pub(crate) fn check_is_of(&self, db: &Database) -> Result<(), Error> {
        if ptr::eq(self.0.db, db) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::InvalidInput, "the transaction is of another store"))
    }
}

impl<'a> Deref for Transaction<'a> {
    type Target = Connection<'a>;

    fn deref(&self) -> &Connection<'a> {
        &self.0
    }
}

impl DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
