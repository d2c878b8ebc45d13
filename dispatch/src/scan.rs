//! The scanning store: an application's own table, read through one `SELECT`.
//!
//! | Module | Its job |
//! |---|---|
//! | `tokens`, `select` | taking the `SELECT` as it was typed |
//! | `subqueries`, `views` | refusing one in which nodes would hide each other's rows |
//! | `column`, `nodes`, `keys` | from a node's id to the columns' values, and to the cache's key |
//! | `order`, `statements` | the reads that are derived from the `SELECT` |
//! | `dialect`, and a module for each database | all that differs between databases |
//! | `connections` | the store's own connections |
//! | `start_up` | what is checked and learnt at first |
//! | `table`, `check_ins` | making the reads, and handing rows to their nodes |

mod check_ins;
mod column;
mod connections;
mod dialect;
mod keys;
#[cfg(feature = "mysql")]
mod mysql;
mod nodes;
mod order;
#[cfg(feature = "postgres")]
mod postgres;
mod select;
#[cfg(feature = "sqlite")]
mod sqlite;
mod start_up;
mod statements;
mod subqueries;
mod table;
mod tokens;
mod views;

use std::{convert::Infallible, fmt, marker::PhantomData, sync::Arc};

pub use dialect::ScanDatabase;
use keys::Scope;
use sqlx::{FromRow, Pool};
use statements::Statement;
use table::{Reads, Table};

use crate::{
    Error, NodeId, NodeIdType, WorkSource, id,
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
/// Repair scans the `SELECT` for the nodes that have rows, and no marker answers for those. So
/// whatever makes it return a row is delivered within `max_staleness`: a script's insert, a time
/// that passes, a lease that runs out. Call [`invalidate`](crate::Queries::invalidate) after a
/// commit to have the work delivered at once.
///
/// The database decides which ids are the same node. If the column's collation takes `AB` for
/// `ab`, then so does the store. A row whose node is `NULL` goes to nobody.
pub struct ScanStore<Node, Row> {
    reads: Arc<dyn Reads<Row>>,
    recent: Option<Arc<Statement>>,
    scope: Scope,
    node: PhantomData<fn(Node)>,
}

impl<Node: NodeIdType, Row: Send + 'static> ScanStore<Node, Row> {
    /// Checks `select` against the database, and makes a store of it.
    ///
    /// `select` returns every row that is pending now, for all nodes. `node_columns` names the one
    /// of its columns that says whose row it is, or one for each part of the id: `"tenant, device"`.
    /// A check-in gives exactly that node's rows, in the order of the `ORDER BY` if there is one.
    /// They end with further columns, named `dispatch_…`.
    ///
    /// The store takes no connection from `pool`, so a busy application cannot hold it up. It
    /// opens a few of its own, with the pool's options and its `after_connect`, and only reads.
    /// Its reads fail once the pool is closed.
    ///
    /// # Errors
    ///
    /// [`InvalidQuery`](crate::ErrorKind::InvalidQuery), naming the cause and the way round:
    ///
    /// - if `select` does not run, or its columns do not fit `node_columns`, `Node` or `Row`;
    /// - if it has a parameter, a locking clause or two columns of one name;
    /// - if it, or a view or a subquery in it, has a `LIMIT` or a window over all nodes;
    /// - if the database could not keep its order, or could not apply it to one node at a time;
    /// - if the rows that it returns depend on who borrows the connection, as when the pool's
    ///   `before_acquire` chooses a tenant for row-level security.
    ///
    /// [`Database`](crate::ErrorKind::Database) or [`Timeout`](crate::ErrorKind::Timeout) if the
    /// database cannot be reached, or is a standby or a replica.
    pub async fn new<DB>(pool: &Pool<DB>, select: &str, node_columns: &str) -> Result<Self, Error>
    where
        DB: ScanDatabase,
        Row: for<'r> FromRow<'r, DB::Row>,
    {
        let kinds = id::kinds::<Node>();
        let found = start_up::inspect::<DB, Row>(pool, select, node_columns, &kinds).await?;
        let scope = found.scope;
        let reads = Arc::new(Table::new(pool, found));
        Ok(Self { reads, recent: None, scope, node: PhantomData })
    }

    /// Adds a cheap `SELECT` of the nodes that were given work lately, for a table in which no
    /// index can find the pending rows, as when pending means "has no result".
    ///
    /// Repair then runs this one every 2 s, and the `SELECT` of pending rows only as a sweep.
    /// It returns the node columns, under the same names. Listing too many nodes is harmless.
    ///
    /// It must list each node whose work was committed, or became due, within the last
    /// `max_staleness`. A row's timestamp is older than its commit, so look back by that plus your
    /// longest transaction. Work that it misses waits for the next sweep.
    ///
    /// ```
    /// # use dispatch_queries::{Error, ScanStore};
    /// # async fn example(store: ScanStore<i64, (String,)>) -> Result<(), Error> {
    /// let lately = "SELECT device FROM commands WHERE created_at > now() - interval '1 minute'";
    /// let store = store.recent(lately).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new).
    pub async fn recent(mut self, select: &str) -> Result<Self, Error> {
        self.recent = Some(Arc::new(self.reads.recent(select).await?));
        Ok(self)
    }

    /// Makes each check-in read only the node's first `rows` rows, by the `SELECT`'s `ORDER BY`.
    ///
    /// With an index on the node and then that order, the size of a backlog costs nothing. Idle
    /// nodes that check in together still share a statement, but each busy one takes its own.
    ///
    /// # Panics
    ///
    /// If `rows` is 0, with which no node would ever get work.
    #[must_use]
    #[track_caller]
    pub fn limit_per_node(mut self, rows: usize) -> Self {
        assert!(rows > 0, "limit_per_node must be at least 1");
        self.reads = self.reads.limited(rows);
        self
    }

    /// Names the database, in place of the name that the store finds for itself.
    ///
    /// `invalidate` on one store reaches another at once only if they have the same `SELECT` on a
    /// database of the same name. MySQL servers that take over from each other look different, so
    /// give them one name. With a wrong name, work may take `max_staleness` to arrive.
    #[must_use]
    pub fn database_name(mut self, name: &str) -> Self {
        self.scope = self.scope.on_database(name);
        self
    }
}

impl<Node: NodeIdType, Row: Send + 'static> WorkSource for ScanStore<Node, Row> {
    type Node = Node;
    type Work = Row;
    type ScanCursor = Infallible;

    fn describe(&self, node: &Node) -> String {
        format!("{:?}", crate::id::parts(node))
    }

    fn catch_up(&self) -> CatchUp {
        if self.recent.is_some() { CatchUp::Recent } else { CatchUp::Sweep }
    }

    fn cache_key(&self, node: &Node) -> Option<NodeId> {
        self.reads.fingerprint(&id::parts(node)).map(|print| self.scope.key(print))
    }

    fn read_cache_keys<'a>(&'a self, nodes: &'a [Node]) -> Reading<'a, Vec<NodeId>> {
        Box::pin(async move {
            let ids: Vec<_> = nodes.iter().map(id::parts).collect();
            let prints = self.reads.look_up(&ids).await?;
            Ok(prints.into_iter().map(|print| self.scope.key(print)).collect())
        })
    }

    fn read_work(&self, node: Node) -> Reading<'_, Vec<Row>> {
        Box::pin(async move { self.reads.rows(&id::parts(&node)).await })
    }

    fn read_scan_page(
        &self,
        scan: Scan,
        _: Option<Infallible>,
        _: usize,
    ) -> Reading<'_, ScanPage<Infallible>> {
        Box::pin(async move {
            let recent = self.recent.as_deref().filter(|_| scan == Scan::Recent);
            let prints = self.reads.scan(recent).await?;
            let keys = prints.into_iter().map(|print| self.scope.key(print)).collect();
            Ok(ScanPage { keys, next: None })
        })
    }

    fn index_for_scans(&self) -> Option<&str> {
        Some(self.reads.index())
    }
}

/// Clones share their connections.
impl<Node, Row> Clone for ScanStore<Node, Row> {
    fn clone(&self) -> Self {
        let reads = Arc::clone(&self.reads);
        Self { reads, recent: self.recent.clone(), scope: self.scope, node: PhantomData }
    }
}

impl<Node, Row> fmt::Debug for ScanStore<Node, Row> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScanStore").finish_non_exhaustive()
    }
}
