//! What a kind of database supplies.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use sqlx::migrate::Migrator;

use crate::{EachRow, Error, Statement};

/// How long to wait for a connection, or for a read that several callers share.
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// Which SQL a driver runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// PostgreSQL's.
    Postgres,
    /// SQLite's.
    Sqlite,
}

/// What a connection is for. Slow work of one kind cannot starve another of connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Most writes.
    Write,
    /// Writes that clear away what has ended, and so may use the last room on a disk.
    Clear,
    /// The same, where what is deleted must not stay readable in the database's file.
    Erase,
    /// Status, listings and targeting.
    Read,
    /// What a node waits for.
    CheckIn,
    /// Following what other instances have changed.
    Repair,
}

/// One database, and the pools of connections to it.
#[async_trait]
pub trait Driver: Send + Sync {
    /// Which SQL it runs.
    fn dialect(&self) -> Dialect;

    /// Applies the migrations in one transaction, safely beside other processes. It outwaits
    /// any lock, and holds nobody up meanwhile. SQLite then forgets its statistics on `tables`.
    async fn migrate(&self, migrator: Migrator, tables: &[&str]) -> Result<(), Error>;

    /// A connection, on which a statement is given up no sooner than after `patience`.
    async fn acquire(
        &self,
        purpose: Purpose,
        patience: Duration,
    ) -> Result<Box<dyn Connection>, Error>;

    /// Whether the disk is known to be all but full.
    fn is_short_of_room(&self) -> bool {
        false
    }

    /// Whether a long reader has left a log that the next commit may be able to empty.
    fn has_long_log(&self) -> bool {
        false
    }

    /// Empties a log of the driver's own keeping. Returns `false` if a long reader prevents that.
    async fn empty_log(&self) -> Result<bool, Error> {
        Ok(true)
    }

    /// Gives up most of any room on the disk that was kept for deleting.
    fn spend_reserve(&self) {}

    /// Gives up enough of that room for a few rows. Returns `false` if none was left.
    fn spend_step_of_reserve(&self) -> bool {
        false
    }

    /// Closes the connections that the driver opened, once they are idle.
    async fn close(&self);
}

/// May be dropped at any point. Unless it is idle it is then closed: back in a pool, a connection
/// to a frozen server would hold its place for good, and an open transaction its locks.
#[async_trait]
pub trait Connection: Send {
    /// Opens a write transaction.
    async fn begin(&mut self) -> Result<(), Error>;

    /// Commits it.
    async fn commit(&mut self) -> Result<(), Error>;

    /// Returns the number of rows that a write changed.
    async fn run(&mut self, statement: Statement, each_row: EachRow<'_>) -> Result<u64, Error>;
}

/// What a store and its connections share: its tables' prefix, and its count of statements.
#[derive(Clone, Debug)]
pub struct Context {
    prefix: Arc<str>,
    statements: Arc<AtomicU64>,
    meter: metrics::Counter,
}

impl Context {
    /// The prefix that tables have in the text of statements and migrations.
    pub const DEFAULT_PREFIX: &str = "dispatch_";

    /// For tables with this prefix, which must be safe to put in SQL.
    pub fn new(prefix: &str) -> Self {
        const METER: &str = "dispatch_database_statements_total";
        metrics::describe_counter!(METER, "SQL statements sent, BEGIN and COMMIT included");
        Self { prefix: prefix.into(), statements: Arc::default(), meter: metrics::counter!(METER) }
    }

    /// What the name of each table starts with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The text with this prefix in place of the default one.
    pub fn with_prefix(&self, text: &str) -> String {
        text.replace(Self::DEFAULT_PREFIX, &self.prefix)
    }

    /// Counts statements that are being sent.
    pub fn count(&self, statements: u64) {
        self.statements.fetch_add(statements, Relaxed);
        self.meter.increment(statements);
    }

    /// How many have been sent.
    pub fn statements(&self) -> u64 {
        self.statements.load(Relaxed)
    }
}
