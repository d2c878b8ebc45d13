//! Statements and transactions on one SQLite connection.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use serde::{Serialize, Serializer};
use sqlx::{
    AssertSqlSafe, Either, Executor, Row as _, Sqlite, SqliteConnection,
    pool::PoolConnection,
    sqlite::{SqliteArguments, SqliteRow},
};

use super::disk::Disk;
use crate::{Connection, Context, EachRow, Error, List, Purpose, Row, Statement, Value};

/// Takes the write lock at once. A transaction that read first could fail to get it later.
pub(super) const BEGIN: &str = "BEGIN IMMEDIATE";

pub(super) struct PooledSqlite {
    /// Taken only by `drop`.
    connection: Option<PoolConnection<Sqlite>>,
    purpose: Purpose,
    disk: Option<Arc<Disk>>,
    context: Context,
    in_statement: bool,
    in_transaction: bool,
}

impl PooledSqlite {
    pub(super) fn new(
        connection: PoolConnection<Sqlite>,
        purpose: Purpose,
        disk: Option<Arc<Disk>>,
        context: Context,
    ) -> Self {
        let connection = Some(connection);
        Self { connection, purpose, disk, context, in_statement: false, in_transaction: false }
    }

    fn connection(&mut self) -> &mut SqliteConnection {
        self.connection.as_mut().expect("not yet dropped")
    }

    /// Zeroing freed pages takes as much room in the log, which a purge on a full disk lacks. So it
    /// is on only while erasing.
    async fn set_erasing(&mut self, pragma: &'static str) -> Result<(), Error> {
        if self.purpose == Purpose::Erase {
            self.connection().execute(pragma).await.map_err(Error::database)?;
        }
        Ok(())
    }
}

#[async_trait]
impl Connection for PooledSqlite {
    async fn begin(&mut self) -> Result<(), Error> {
        self.in_transaction = true;
        if let Some(disk) = self.disk.clone() {
            let purpose = self.purpose;
            disk.before_write(self.connection(), purpose).await.map_err(Error::database)?;
        }
        self.set_erasing("PRAGMA secure_delete = ON").await?;
        self.context.count(1);
        self.connection().execute(BEGIN).await.map(drop).map_err(Error::database)
    }

    async fn commit(&mut self) -> Result<(), Error> {
        self.context.count(1);
        self.connection().execute("COMMIT").await.map_err(Error::database)?;
        self.set_erasing("PRAGMA secure_delete = FAST").await?;
        if let Some(disk) = self.disk.clone() {
            disk.after_write(self.connection()).await;
        }
        self.in_transaction = false;
        Ok(())
    }

    async fn run(&mut self, statement: Statement, each_row: EachRow<'_>) -> Result<u64, Error> {
        let arguments = bind(statement.arguments).map_err(Error::database)?;
        let query = sqlx::query_with(AssertSqlSafe(statement.text), arguments);
        self.context.count(1);
        self.in_statement = true;
        let mut replies = self.connection().fetch_many(query);
        let mut changed = 0;
        while let Some(reply) = replies.try_next().await.map_err(Error::database)? {
            match reply {
                Either::Left(done) => changed += done.rows_affected(),
                Either::Right(row) => each_row(&row)?,
            }
        }
        drop(replies);
        self.in_statement = false;
        Ok(changed)
    }
}

impl Drop for PooledSqlite {
    fn drop(&mut self) {
        let is_busy = self.in_statement || self.in_transaction;
        drop(self.connection.take_if(|_| is_busy).map(PoolConnection::detach));
    }
}

/// SQLite has no arrays, so many values travel as one JSON text, under no limit on parameters.
fn bind(arguments: Vec<Value>) -> Result<SqliteArguments, sqlx::error::BoxDynError> {
    use sqlx::Arguments;

    let mut bound = SqliteArguments::default();
    for argument in arguments {
        match argument {
            Value::Int(int) => bound.add(int)?,
            Value::Text(text) => bound.add(text)?,
            Value::Blob(blob) => bound.add(blob)?,
            Value::List(list) => {
                let cells: Vec<_> = (0..length(&list)).map(|index| Cell(&list, index)).collect();
                bound.add(serde_json::to_string(&cells)?)?;
            }
            Value::Rows(columns) => {
                let row = |index| columns.iter().map(|list| Cell(list, index)).collect::<Vec<_>>();
                let rows: Vec<_> = (0..columns.first().map_or(0, length)).map(row).collect();
                bound.add(serde_json::to_string(&rows)?)?;
            }
        }
    }
    Ok(bound)
}

fn length(list: &List) -> usize {
    match list {
        List::Ints(ints) => ints.len(),
        List::Texts(texts) => texts.len(),
        List::Blobs(blobs) => blobs.len(),
    }
}

/// The value at an index of a list.
struct Cell<'a>(&'a List, usize);

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self(List::Ints(ints), index) => ints[index].serialize(serializer),
            Self(List::Texts(texts), index) => texts[index].serialize(serializer),
            Self(List::Blobs(blobs), index) => hex::encode(&blobs[index]).serialize(serializer),
        }
    }
}

impl Row for SqliteRow {
    fn int(&self, column: &str) -> sqlx::Result<Option<i64>> {
        self.try_get(column)
    }

    fn text(&self, column: &str) -> sqlx::Result<Option<String>> {
        self.try_get(column)
    }

    fn blob(&self, column: &str) -> sqlx::Result<Option<Vec<u8>>> {
        self.try_get(column)
    }
}
