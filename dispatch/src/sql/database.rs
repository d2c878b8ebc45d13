//! The database as [operations](super::operations) see it, whichever kind it is.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use dispatch_merge::Limits;

pub(crate) use super::driver::Purpose;
use super::{
    driver::{Context, Driver, DriverConnection, EachRow},
    statement::{Row, Statement},
};
use crate::{Error, ErrorKind, defaults};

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
    pub(super) driver: Box<dyn Driver>,
    pub(super) context: Context,
    writes_failing: AtomicBool,
}

impl Database {
    pub(super) fn new(driver: Box<dyn Driver>, context: Context) -> Self {
        Self { driver, context, writes_failing: AtomicBool::new(false) }
    }

    /// A connection on which each statement stands alone.
    pub(crate) async fn connection(&self, purpose: Purpose) -> Result<Connection<'_>, Error> {
        let inner = self.driver.acquire(purpose).await?;
        Ok(Connection { db: self, inner, purpose, has_written: false })
    }

    /// A write transaction. It rolls back unless it is [committed](Connection::commit).
    pub(crate) async fn begin(&self) -> Result<Connection<'_>, Error> {
        self.begin_for(Purpose::Write).await
    }

    /// The same, for a transaction that [clears away](Purpose::Clear).
    pub(super) async fn begin_clearing(&self) -> Result<Connection<'_>, Error> {
        self.begin_for(Purpose::Clear).await
    }

    async fn begin_for(&self, purpose: Purpose) -> Result<Connection<'_>, Error> {
        let mut connection = self.note_write(self.connection(purpose).await)?;
        self.note_write(connection.inner.begin().await)?;
        Ok(connection)
    }

    pub(super) fn writes_failing(&self) -> bool {
        self.writes_failing.load(Relaxed)
    }

    fn note_write<T>(&self, step: Result<T, Error>) -> Result<T, Error> {
        step.inspect_err(|_| self.writes_failing.store(true, Relaxed))
    }
}

pub struct Connection<'a> {
    db: &'a Database,
    inner: Box<dyn DriverConnection>,
    purpose: Purpose,
    has_written: bool,
}

impl Connection<'_> {
    pub async fn commit(mut self) -> Result<(), Error> {
        self.db.note_write(self.inner.commit().await)?;
        // A transaction that changed nothing commits on a full disk too.
        if self.has_written {
            self.db.writes_failing.store(false, Relaxed);
        }
        Ok(())
    }

    /// Returns the number of rows changed.
    pub async fn execute(&mut self, statement: impl Into<Statement>) -> Result<usize, Error> {
        let changed = self.run(statement.into(), &mut |_| Ok(())).await?;
        self.has_written |= changed > 0;
        Ok(changed as usize)
    }

    pub async fn all<T: Send>(
        &mut self,
        statement: impl Into<Statement>,
        read: fn(&dyn Row) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut rows = Vec::new();
        self.run(statement.into(), &mut |row| read(row).map(|row| rows.push(row))).await?;
        Ok(rows)
    }

    pub async fn optional<T: Send>(
        &mut self,
        statement: impl Into<Statement>,
        read: fn(&dyn Row) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        Ok(self.all(statement, read).await?.pop())
    }

    /// The row of a statement that always has one.
    pub async fn one<T: Send>(
        &mut self,
        statement: impl Into<Statement>,
        read: fn(&dyn Row) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let row = self.optional(statement, read).await?;
        row.ok_or_else(|| Error::database(sqlx::Error::RowNotFound))
    }

    async fn run(&mut self, statement: Statement, each_row: EachRow<'_>) -> Result<u64, Error> {
        let result = self.inner.run(statement, each_row).await;
        match self.purpose {
            Purpose::Write | Purpose::Clear => self.db.note_write(result),
            Purpose::Read | Purpose::CheckIn | Purpose::Repair => result,
        }
    }
}
