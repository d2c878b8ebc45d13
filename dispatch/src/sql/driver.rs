//! What a kind of database supplies: connections, and its migrations.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use sqlx::migrate::{MigrateError, Migrator};

use super::statement::{Row, Statement};
use crate::{Error, ErrorKind, async_trait, error::Explained};

/// How long to wait for a connection, or for a read that several callers share.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// Connections that check-ins may open, and as many again for repair.
pub(super) const RESERVED_CONNECTIONS: u32 = 3;

/// What a connection is for. Slow work of one kind cannot starve another of connections.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Write,
    /// Writes that clear away what has ended, and so may use the last room on a disk.
    Clear,
    /// Status, listings and targeting.
    Read,
    CheckIn,
    Repair,
}

/// A released migration never changes.
pub(super) struct MigrationFile {
    pub(super) name: &'static str,
    pub(super) sql: &'static str,
}

#[async_trait]
pub(super) trait Driver: Send + Sync {
    /// Oldest first.
    fn migrations(&self) -> &'static [MigrationFile];

    /// The text that this kind of database runs.
    #[cfg(feature = "_extension")]
    fn text(&self, sql: super::statement::Sql) -> &'static str;

    /// Applies the migrations in one transaction, safely beside other processes.
    async fn migrate(&self, migrator: Migrator) -> Result<(), Error>;

    async fn acquire(&self, purpose: Purpose) -> Result<Box<dyn DriverConnection>, Error>;

    /// Whether the disk is known to be all but full.
    fn is_short_of_room(&self) -> bool {
        false
    }

    /// Whether a long reader has left a log that the next commit may be able to empty.
    fn has_long_log(&self) -> bool {
        false
    }

    /// Gives up any room on the disk that was kept for deleting.
    fn spend_reserve(&self) {}

    async fn close(&self);
}

/// Takes the rows of a reply as they arrive.
pub(super) type EachRow<'a> = &'a mut (dyn FnMut(&dyn Row) -> Result<(), Error> + Send);

/// May be dropped at any point. Unless it is idle it is then closed: back in a pool, a connection
/// to a frozen server would hold its place for good, and an open transaction its locks.
#[async_trait]
pub(super) trait DriverConnection: Send {
    /// Opens a write transaction.
    async fn begin(&mut self) -> Result<(), Error>;

    async fn commit(&mut self) -> Result<(), Error>;

    /// Returns the number of rows that a write changed.
    async fn run(&mut self, statement: Statement, each_row: EachRow<'_>) -> Result<u64, Error>;
}

/// What a store and its connections share: its tables' prefix, and its count of statements.
#[derive(Clone)]
pub(super) struct Context {
    pub(super) prefix: Arc<str>,
    statements: Arc<AtomicU64>,
    meter: metrics::Counter,
}

impl Context {
    /// The prefix that tables have in the text of statements and migrations.
    pub(super) const DEFAULT_PREFIX: &str = "dispatch_";

    pub(super) fn new(prefix: &str) -> Self {
        const METER: &str = "dispatch_database_statements_total";
        metrics::describe_counter!(METER, "SQL statements sent, BEGIN and COMMIT included");
        Self { prefix: prefix.into(), statements: Arc::default(), meter: metrics::counter!(METER) }
    }

    pub(super) fn with_prefix(&self, text: &str) -> String {
        text.replace(Self::DEFAULT_PREFIX, &self.prefix)
    }

    pub(super) fn count(&self, statements: u64) {
        self.statements.fetch_add(statements, Relaxed);
        self.meter.increment(statements);
    }

    pub(super) fn statements(&self) -> u64 {
        self.statements.load(Relaxed)
    }
}

pub(super) fn no_connection() -> Error {
    Error::new(ErrorKind::Timeout, "it is unreachable, or every connection is busy")
}

pub(super) fn pool_failure(error: sqlx::Error) -> Error {
    match error {
        sqlx::Error::PoolTimedOut => no_connection(),
        error => Error::database(error),
    }
}

pub(super) fn migration_failure(error: MigrateError) -> Error {
    match error {
        MigrateError::VersionMismatch(_) => Error::new(ErrorKind::IncompatibleSchema, error),
        error => Error::database(Explained::new("cannot migrate the tables", error)),
    }
}
