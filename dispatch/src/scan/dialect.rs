//! What the scanning store needs of each kind of database.

use std::time::Duration;

use sqlx::{Database, Pool};
use uuid::Uuid;

use super::{
    column::{NodeSql, Overlooks, Storage, Value},
    select::Select,
    statements::Statement,
    tokens::Syntax,
};
use crate::{Error, ErrorKind, async_trait, id::Kind};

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

/// How a node column holds and compares its values.
pub(crate) struct NodeType {
    /// As the database calls it.
    pub(super) name: String,
    /// `None` for a type that cannot hold these ids.
    pub(super) storage: Option<Storage>,
    pub(super) overlooks: Overlooks,
    pub(super) sql: NodeSql,
}

/// A table or a view, as the database's catalogue spells it.
#[derive(Clone, PartialEq)]
pub(crate) struct TableName {
    pub(super) schema: Option<String>,
    pub(super) name: String,
}

#[async_trait]
pub(crate) trait Dialect: Database {
    /// What [`Self::check`] needs to know of the server and the `SELECT`.
    type Survey: Send + Sync + 'static;

    const SYNTAX: Syntax;

    /// A condition that holds on a server that may be behind its primary.
    const IS_STANDBY: Option<&'static str>;

    /// Readies a new connection, so that each statement sees all that was committed before it.
    async fn settle(reader: &mut Reader<Self>) -> sqlx::Result<()>;

    /// Runs once for each `SELECT`, and refuses what only this kind of database would get wrong.
    async fn survey(reader: &mut Reader<Self>, select: &Select<'_>) -> Result<Self::Survey, Error>;

    /// Refuses a new connection that would not see the rows that the application has written.
    async fn check(reader: &mut Reader<Self>, survey: &Self::Survey) -> Result<(), Error>;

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

    /// The definition of the view of this name, if there is one. It is empty if it is withheld.
    async fn view(reader: &mut Reader<Self>, table: &TableName) -> sqlx::Result<Option<String>>;

    /// Inspects a node column, which `no_nodes` selects, for holding ids of this kind.
    async fn node_type(
        reader: &mut Reader<Self>,
        column: &Self::Column,
        no_nodes: &str,
        kind: Kind,
    ) -> sqlx::Result<NodeType>;

    /// An expression for some value of a common type, given a column of it that is `NULL`.
    fn specimen(column: &str, type_name: &str) -> Option<String>;

    /// Text that is the same by whichever address the server is reached, and is no other's.
    async fn server(reader: &mut Reader<Self>, pool: &Pool<Self>) -> sqlx::Result<String>;

    /// What decides which of the server's rows this connection sees, if anything does.
    async fn session(
        connection: &mut Self::Connection,
        survey: &Self::Survey,
    ) -> sqlx::Result<Option<String>>;
}

pub(super) fn standby_refused() -> Error {
    Error::database(
        "the server is a standby or a replica, or is read-only, so it may lack the newest work. \
        Connect to the primary",
    )
}

/// Blames the `SELECT` if the database does, and the database otherwise.
pub(super) fn blame(error: sqlx::Error) -> Error {
    let kind = if is_bad_sql(&error) { ErrorKind::InvalidQuery } else { ErrorKind::Database };
    Error::new(kind, error)
}

pub(super) fn is_bad_sql(error: &sqlx::Error) -> bool {
    let Some(error) = error.as_database_error() else { return false };
    let code = error.code().unwrap_or_default();
    // MySQL has no class for its newer errors. These are a full disk, a bad one and two timeouts.
    #[cfg(feature = "mysql")]
    if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>()
        && code == "HY000"
    {
        return ![1021, 1030, 1205, 3024].contains(&error.number());
    }
    // SQLite's one code for bad SQL, and the SQLSTATE classes of the others.
    code == "1"
        || code.len() == 5 && ["0A", "21", "22", "23", "42"].iter().any(|c| code.starts_with(c))
}

/// For a statement that needs a grant or a version which the store can do without.
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub(super) fn unless_refused<T>(result: sqlx::Result<T>) -> sqlx::Result<Option<T>> {
    match result {
        Err(sqlx::Error::Database(_)) => Ok(None),
        result => result.map(Some),
    }
}
