//! What the scanning store needs of each kind of database.

use std::time::Duration;

use sqlx::{Database, Pool, Row};
use uuid::Uuid;

use super::{
    column::{Overlooks, Storage, Value},
    statements::{Ending, NodeSql, Statement},
    tokens::Syntax,
};
use crate::{Error, async_trait, id::Kind};

/// A database that a [`ScanStore`](crate::ScanStore) can read. It is sealed.
///
/// The features `postgres`, `sqlite` and `mysql` implement it for sqlx's type of that name.
#[expect(private_bounds, reason = "it seals the trait")]
pub trait ScanDatabase: Database + Dialect {}

/// One of the store's own connections.
#[cfg_attr(not(feature = "postgres"), expect(dead_code))]
pub(crate) struct Reader<DB: Database> {
    pub(super) connection: DB::Connection,
    /// Tells its statements from all others on the server.
    pub(super) tag: Uuid,
    /// Whether the pool's options let statements stay prepared.
    pub(super) keeps_statements: bool,
}

/// How the node column holds and compares its values.
pub(crate) struct NodeType {
    /// As the database calls it.
    pub(super) name: String,
    /// `None` for a type that cannot hold these ids.
    pub(super) storage: Option<Storage>,
    pub(super) overlooks: Overlooks,
    pub(super) sql: NodeSql,
}

#[async_trait]
pub(crate) trait Dialect: Database {
    const SYNTAX: Syntax;

    /// A condition that holds on a server that may be behind its primary.
    const IS_STANDBY: Option<&'static str>;

    /// Readies a new connection, so that each statement sees all that was committed before it.
    async fn settle(reader: &mut Reader<Self>) -> Result<(), Error>;

    /// Ends the statements of readers that were dropped, if they do not end by themselves.
    async fn cancel(_reader: &mut Reader<Self>, _tags: &[Uuid]) -> sqlx::Result<()> {
        Ok(())
    }

    /// Runs a statement that nobody will wait for after `limit`.
    async fn fetch(
        reader: &mut Reader<Self>,
        statement: &Statement,
        limit: Duration,
    ) -> sqlx::Result<Vec<Self::Row>>;

    /// One of the store's own columns.
    fn value(row: &Self::Row, at: usize) -> sqlx::Result<Option<Value>>;

    /// The columns of a `SELECT`, which is not run.
    async fn columns(reader: &mut Reader<Self>, select: &str) -> sqlx::Result<Vec<Self::Column>>;

    /// Inspects the node column, which `no_nodes` selects, for holding ids of this kind.
    async fn node_type(
        reader: &mut Reader<Self>,
        column: &Self::Column,
        no_nodes: &str,
        kind: Kind,
    ) -> sqlx::Result<NodeType>;

    /// An expression for some value of a common type, given a column of it that is `NULL`.
    fn specimen(column: &str, type_name: &str) -> Option<String>;

    /// Text that is the same by whichever address the database is reached, and is no other's.
    async fn database_name(reader: &mut Reader<Self>, pool: &Pool<Self>) -> sqlx::Result<String>;
}

pub(super) fn ending<DB: Dialect>(row: &DB::Row, column: Ending) -> Result<Option<Value>, Error> {
    DB::value(row, row.len() - column as usize).map_err(Error::database)
}

pub(super) fn standby_refused() -> Error {
    Error::database(
        "the server is a standby or a replica, or is read-only, so it may lack the newest work. \
        Connect to the primary",
    )
}

/// For a statement that needs a grant or a version which the store can do without.
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub(super) fn unless_refused<T>(result: sqlx::Result<T>) -> sqlx::Result<Option<T>> {
    match result {
        Err(sqlx::Error::Database(_)) => Ok(None),
        result => result.map(Some),
    }
}
