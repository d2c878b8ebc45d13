//! Connections and transactions that are safe to drop at any point, and the count of statements.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use dispatch_cache_core::merge::Limits;

pub(crate) use super::driver::Lane;
use super::{
    driver::{Driver, Session},
    statement::{FromValue, Row, Statement},
};
use crate::{Error, ErrorKind};

/// The prefix that tables have in the text of statements and migrations.
pub(super) const DEFAULT_PREFIX: &str = "dispatch_";

/// How long to wait for a connection, or for work that several callers share.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);

/// Limits for a merger, with a queue that holds more than the engine admits by default.
pub(crate) const fn merging(lanes: usize, merged: usize) -> Limits {
    Limits { lanes, merged, queued: 16_384 }
}

pub(crate) fn overloaded() -> Error {
    Error::new(ErrorKind::Overloaded, "too many calls are waiting for the database")
}

pub(crate) struct Database {
    pub(super) driver: Box<dyn Driver>,
    pub(super) prefix: String,
    statements: AtomicU64,
    statements_meter: metrics::Counter,
}

impl Database {
    pub(super) fn new(driver: Box<dyn Driver>, prefix: String) -> Self {
        const METER: &str = "dispatch_database_statements_total";
        metrics::describe_counter!(METER, "SQL statements sent, BEGIN and COMMIT included");
        Self { driver, prefix, statements: 0.into(), statements_meter: metrics::counter!(METER) }
    }

    pub(crate) async fn connection(&self, lane: Lane) -> Result<Connection<'_>, Error> {
        let session = Some(self.driver.acquire(lane).await.map_err(failure)?);
        Ok(Connection { db: self, session, in_statement: false, in_transaction: false })
    }

    /// A write transaction. It rolls back unless it is [committed](Connection::commit).
    pub(crate) async fn begin(&self) -> Result<Connection<'_>, Error> {
        let mut connection = self.connection(Lane::Write).await?;
        connection.in_transaction = true;
        connection.script(self.driver.begin()).await?;
        Ok(connection)
    }

    /// Runs one statement on a connection of its own.
    pub(crate) async fn fetch(&self, lane: Lane, statement: Statement) -> Result<Vec<Row>, Error> {
        self.connection(lane).await?.fetch(statement).await
    }

    pub(super) fn statements(&self) -> u64 {
        self.statements.load(Relaxed)
    }

    pub(super) fn with_prefix(&self, text: &str) -> String {
        text.replace(DEFAULT_PREFIX, &self.prefix)
    }

    fn count(&self, statements: usize) {
        self.statements.fetch_add(statements as u64, Relaxed);
        self.statements_meter.increment(statements as u64);
    }

    fn render(&self, mut statement: Statement) -> Statement {
        let syntax = self.driver.syntax();
        statement.text = self
            .with_prefix(&statement.text)
            .replace("{now}", syntax.now)
            .replace("{lock}", syntax.lock)
            .replace("{lock_free}", syntax.lock_free)
            .into();
        statement
    }
}

pub(crate) struct Connection<'a> {
    db: &'a Database,
    /// Taken only by `drop`.
    session: Option<Box<dyn Session>>,
    in_statement: bool,
    in_transaction: bool,
}

impl Connection<'_> {
    /// Returns the number of rows changed.
    pub(crate) async fn execute(&mut self, statement: Statement) -> Result<u64, Error> {
        let statement = self.db.render(statement);
        let result = self.start(1).execute(statement).await;
        self.finish(result)
    }

    pub(crate) async fn fetch(&mut self, statement: Statement) -> Result<Vec<Row>, Error> {
        let statement = self.db.render(statement);
        let result = self.start(1).fetch(statement).await;
        self.finish(result)
    }

    pub(crate) async fn first(&mut self, statement: Statement) -> Result<Option<Row>, Error> {
        Ok(self.fetch(statement).await?.into_iter().next())
    }

    /// The row of a statement that always has one.
    pub(crate) async fn one(&mut self, statement: Statement) -> Result<Row, Error> {
        self.first(statement).await?.ok_or_else(super::statement::malformed)
    }

    /// The first cell of every row.
    pub(crate) async fn column<T: FromValue>(
        &mut self,
        statement: Statement,
    ) -> Result<Vec<T>, Error> {
        self.fetch(statement).await?.iter_mut().map(Row::get).collect()
    }

    pub(crate) async fn commit(mut self) -> Result<(), Error> {
        self.script(&["COMMIT".to_owned()]).await?;
        self.in_transaction = false;
        Ok(())
    }

    pub(super) fn database(&self) -> &Database {
        self.db
    }

    async fn script(&mut self, statements: &[String]) -> Result<(), Error> {
        let result = self.start(statements.len()).script(statements.join("; ")).await;
        self.finish(result)
    }

    fn start(&mut self, statements: usize) -> &mut dyn Session {
        self.db.count(statements);
        self.in_statement = true;
        self.session.as_deref_mut().expect("a connection has its session until it is dropped")
    }

    fn finish<T>(&mut self, result: Result<T, sqlx::Error>) -> Result<T, Error> {
        self.in_statement = false;
        result.map_err(failure)
    }
}

impl Drop for Connection<'_> {
    // Back in the pool, a connection to a frozen server would hold its place for good, and an
    // open transaction would hold its locks. Closing it ends both.
    fn drop(&mut self) {
        if let Some(session) = self.session.take_if(|_| self.in_statement || self.in_transaction) {
            session.discard();
        }
    }
}

fn failure(error: sqlx::Error) -> Error {
    match error {
        sqlx::Error::PoolTimedOut => {
            Error::new(ErrorKind::Timeout, "it is unreachable, or every connection is busy")
        }
        error => Error::database(error),
    }
}
