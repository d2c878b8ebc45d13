//! The scanning store: an application's own table, read through one `SELECT`.
//!
//! | Module | Its job |
//! |---|---|
//! | `tokens`, `select` | taking the `SELECT` as it was typed |
//! | `column`, `keys` | from a node's id to the column's values, and to the cache's key |
//! | `statements` | the reads that are derived from the `SELECT` |
//! | `dialect`, and a module for each database | all that differs between databases |
//! | `connections` | the store's own connections |
//! | `start_up` | what is checked and learnt at first |
//! | `table` | making the reads, and handing rows to their nodes |

mod column;
mod connections;
mod dialect;
mod keys;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod select;
#[cfg(feature = "sqlite")]
mod sqlite;
mod start_up;
mod statements;
mod table;
mod tokens;

use std::{fmt, marker::PhantomData, sync::Arc};

pub use dialect::ScanDatabase;
use keys::Scope;
use sqlx::{FromRow, Pool};
use table::{Cursor, Reads, Table};

use crate::{
    Error, ErrorKind, NodeId, NodeIdType, WorkSource,
    id::{self, Id},
    source::{CatchUp, Reading, Scan, ScanPage},
};

/// A store for a job table that you already have. It needs only a `SELECT` of the pending rows.
///
/// `Node` is the [type of your node ids](NodeIdType). `Row` is what a check-in returns: a tuple,
/// or any other type that implements [`sqlx::FromRow`].
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # use dispatch_cache_moka::MokaCache;
/// use dispatch_queries::{Queries, ScanStore};
///
/// # let pool = sqlx::SqlitePool::connect("sqlite::memory:").await?;
/// # let table = "CREATE TABLE jobs (device INTEGER, command TEXT, done BOOLEAN DEFAULT false)";
/// # sqlx::query(table).execute(&pool).await?;
/// let pending = "SELECT command, device FROM jobs WHERE NOT done";
/// let jobs = ScanStore::<i64, (String,)>::new(&pool, pending, "device").await?;
/// let queries = Queries::start(MokaCache::new(), jobs).await;
/// assert!(queries.node_queries(7).await?.is_empty());
///
/// sqlx::query("INSERT INTO jobs (device, command) VALUES (7, 'reboot')").execute(&pool).await?;
/// queries.invalidate(&[7]).await;
/// assert_eq!(queries.node_queries(7).await?[0].0, "reboot");
/// # Ok(()) }
/// # #[cfg(not(feature = "sqlite"))]
/// # fn main() {}
/// ```
///
/// Repair scans the `SELECT` for the nodes that have rows, and deletes their markers. So whatever
/// makes it return a row is delivered within `max_staleness`: a script's insert, a time that
/// passes, a lease that runs out. Call [`invalidate`](crate::Queries::invalidate) after a commit
/// to have the work delivered at once.
///
/// The database decides which ids are the same node. If the column's collation takes `AB` for
/// `ab`, then so does the store. A row whose node is `NULL` goes to nobody.
pub struct ScanStore<Node, Row> {
    reads: Arc<dyn Reads<Row>>,
    scope: Scope,
    node: PhantomData<fn(Node)>,
}

impl<Node: NodeIdType, Row: Send + 'static> ScanStore<Node, Row> {
    /// Checks `select` against the database, and makes a store of it.
    ///
    /// `select` returns every row that is pending now, for all nodes, and `node_column` names the
    /// one of its columns that says whose row it is. A node gets its rows in the order of the
    /// `ORDER BY`, if there is one. They end with further columns, named `dispatch_…`.
    ///
    /// The store takes no connection from `pool`, so a busy application cannot hold it up. It
    /// opens a few of its own, with the pool's options and its `after_connect`, and only reads.
    /// Its reads fail once the pool is closed.
    ///
    /// # Errors
    ///
    /// [`InvalidQuery`](crate::ErrorKind::InvalidQuery), naming the cause, if `select` does not
    /// run; if it has a `LIMIT`, a parameter, a locking clause or two columns of one name; or if
    /// its columns do not fit `node_column`, `Node` or `Row`.
    ///
    /// [`Database`](crate::ErrorKind::Database) or [`Timeout`](crate::ErrorKind::Timeout) if the
    /// database cannot be reached, or is a standby or a replica.
    pub async fn new<DB>(pool: &Pool<DB>, select: &str, node_column: &str) -> Result<Self, Error>
    where
        DB: ScanDatabase,
        Row: for<'r> FromRow<'r, DB::Row>,
    {
        let [kind] = id::kinds::<Node>()[..] else {
            return Err(Error::new(
                ErrorKind::InvalidQuery,
                "the ids have several parts, and there is one node column",
            ));
        };
        let found = start_up::inspect::<DB, Row>(pool, select, node_column, kind).await?;
        let scope = found.scope;
        Ok(Self { reads: Arc::new(Table::new(pool, found)), scope, node: PhantomData })
    }

    /// Names the database, in place of the name that the store finds for itself.
    ///
    /// Stores on one cache share markers only if they have the same `SELECT` on the same database.
    /// Others cannot hide each other's work, nor does `invalidate` on one reach the other. Give
    /// a name where the store cannot tell which databases are the same:
    ///
    /// - A PostgreSQL server that began as a physical copy looks like its original, and so does
    ///   a pool whose settings, such as a tenant's id, show it other rows. Give each a name of
    ///   its own.
    /// - MySQL servers that take over from each other look different. Give them one name.
    ///
    /// Never give one name to databases with different rows: each would hide the other's work.
    #[must_use]
    pub fn database_name(mut self, name: &str) -> Self {
        self.scope = self.scope.on_database(name);
        self
    }
}

impl<Node: NodeIdType, Row: Send + 'static> WorkSource for ScanStore<Node, Row> {
    type Node = Node;
    type Work = Row;
    type ScanCursor = Cursor;

    fn catch_up(&self) -> CatchUp {
        CatchUp::Sweep
    }

    fn cache_key(&self, node: &Node) -> Option<NodeId> {
        self.reads.fingerprint(only_part(node)).map(|print| self.scope.key(print))
    }

    fn read_cache_keys<'a>(&'a self, nodes: &'a [Node]) -> Reading<'a, Vec<NodeId>> {
        Box::pin(async move {
            let prints = self.reads.look_up(nodes.iter().map(only_part).collect()).await?;
            Ok(prints.into_iter().map(|print| self.scope.key(print)).collect())
        })
    }

    fn read_work(&self, node: Node) -> Reading<'_, Vec<Row>> {
        Box::pin(async move { self.reads.rows(only_part(&node)).await })
    }

    fn read_scan_page(
        &self,
        _: Scan,
        after: Option<Cursor>,
        limit: usize,
    ) -> Reading<'_, ScanPage<Cursor>> {
        Box::pin(async move {
            let (prints, next) = self.reads.scan(after, limit).await?;
            let keys = prints.into_iter().map(|print| self.scope.key(print)).collect();
            Ok(ScanPage { keys, next })
        })
    }

    fn index_for_scans(&self) -> Option<&str> {
        Some(self.reads.index())
    }
}

fn only_part(node: &impl NodeIdType) -> Id<'_> {
    id::parts(node).swap_remove(0)
}

/// Clones share their connections.
impl<Node, Row> Clone for ScanStore<Node, Row> {
    fn clone(&self) -> Self {
        Self { reads: Arc::clone(&self.reads), scope: self.scope, node: PhantomData }
    }
}

impl<Node, Row> fmt::Debug for ScanStore<Node, Row> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScanStore").finish_non_exhaustive()
    }
}
