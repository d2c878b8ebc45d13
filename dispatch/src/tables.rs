//! Tables of your own, beside a [`SqlStore`]'s and on its connections.
//!
//! Use this when a write of yours must commit together with a new query, or with the removal of
//! nodes. Your statements get what the store's own do: its deadlines, its care of poolers, standbys
//! and full disks, and one text for both databases where their SQL agrees.
//!
//! - `dispatch_`, anywhere in a statement, becomes the store's
//!   [`table_prefix`](crate::SqlStoreBuilder::table_prefix).
//! - `dispatch_now()` is the database's clock, in milliseconds since 1970.
//! - Columns are 64-bit integers, text or bytes.
//! - On PostgreSQL the planner is held to indexes, so give each statement one that fits.
//! - The store's own tables may change in any release. Reach them only through its methods.
//!
//! ```
//! # #[cfg(feature = "sqlite")]
//! # #[tokio::main]
//! # async fn main() -> Result<(), dispatch_queries::Error> {
//! # use dispatch_cache_moka::MokaCache;
//! use dispatch_queries::tables::{Migration, Schema, Sql, Tables};
//! use dispatch_queries::{NewQuery, NodeId, Queries, QueryId, SqlStore};
//!
//! const TICKETS: Schema = Schema::new("tickets_", &[Migration::new("tickets", Sql::same(
//!     "CREATE TABLE tickets_state (id BIGINT, oldest_program BIGINT, newest_migration BIGINT);
//!     INSERT INTO tickets_state VALUES (1, 1, 1);
//!     CREATE TABLE tickets_asked (ticket TEXT PRIMARY KEY, query_id TEXT, asked_at BIGINT)",
//! ))]);
//!
//! let store = SqlStore::connect("sqlite::memory:").await?;
//! let tables = Tables::of(&store);
//! tables.migrate(&TICKETS).await?;
//! let queries = Queries::start(MokaCache::new(), store).await;
//!
//! // Both are committed, or neither.
//! let id = QueryId::unique();
//! let insert = Sql::same("INSERT INTO tickets_asked VALUES ($1, $2, dispatch_now())");
//! let mut transaction = tables.begin().await?;
//! transaction.execute(insert.bind("INC-7").bind(id)).await?;
//! queries.create_and_commit(transaction, id, &NewQuery::new("SELECT 1"), &[NodeId::new(7)]).await?;
//!
//! let select = Sql::same("SELECT query_id FROM tickets_asked WHERE ticket = $1").bind("INC-7");
//! let asked: QueryId = tables.read().await?.one(select, |row| row.get("query_id")).await?;
//! assert_eq!(queries.node_queries(NodeId::new(7)).await?[0].id(), asked);
//! # Ok(()) }
//! # #[cfg(not(feature = "sqlite"))]
//! # fn main() {}
//! ```

use std::{fmt, sync::Arc};

pub use dispatch_database::List;

pub use crate::sql::{
    database::{Connection, Transaction},
    schema::{Migration, Schema},
    statement::{Argument, FromColumn, Row, Sql, Statement},
};
use crate::{
    Error, ErrorKind, SqlStore,
    sql::database::{Database, Purpose},
};

/// A store's database. Clones share its connections.
#[derive(Clone)]
pub struct Tables(Arc<Database>);

impl Tables {
    /// The database that this store's tables are in.
    pub fn of(store: &SqlStore) -> Self {
        Self(Arc::clone(&store.db))
    }

    /// Applies the migrations that the database has not had: all or none, and safely beside other
    /// processes.
    ///
    /// # Errors
    ///
    /// [`IncompatibleSchema`](ErrorKind::IncompatibleSchema) if one has changed since it was
    /// applied, or a database failure.
    pub async fn migrate(&self, schema: &Schema) -> Result<(), Error> {
        schema.migrate(&self.0).await
    }

    /// Checks that this program can use the tables. It changes nothing.
    ///
    /// # Errors
    ///
    /// [`IncompatibleSchema`](ErrorKind::IncompatibleSchema) if they are missing, too old or
    /// too new, or a database failure.
    pub async fn check(&self, schema: &Schema) -> Result<(), Error> {
        schema.check(&self.0).await
    }

    /// A connection for reads, on which each statement stands alone.
    ///
    /// # Errors
    ///
    /// If the database fails, or every connection stays busy for 10 s.
    pub async fn read(&self) -> Result<Connection<'_>, Error> {
        self.0.connection(Purpose::Read).await
    }

    /// A write transaction. On SQLite every other write of the store waits for it to end. On
    /// PostgreSQL it is ended if it sits idle for 10 s, or for 3 s while another store waits for it.
    ///
    /// # Errors
    ///
    /// Those of [`read`](Self::read).
    pub async fn begin(&self) -> Result<Transaction<'_>, Error> {
        self.0.begin().await
    }

    /// The same, for one that leads to deleting, and so may use the last room on SQLite's disk.
    ///
    /// # Errors
    ///
    /// Those of [`read`](Self::read).
    pub async fn begin_clearing(&self) -> Result<Transaction<'_>, Error> {
        self.0.begin_clearing().await
    }

    /// The same, for one whose deleted rows must not stay readable in SQLite's file. They are
    /// overwritten with zeros, which takes as much room in its log, so delete a little at a time.
    /// Then call [`empty_log`](Self::empty_log).
    ///
    /// # Errors
    ///
    /// Those of [`read`](Self::read).
    pub async fn begin_erasing(&self) -> Result<Transaction<'_>, Error> {
        self.0.begin_for(Purpose::Erase).await
    }

    /// Copies SQLite's log into its file and empties it, so that it keeps no old rows. Returns
    /// `false` if a long reader prevented that. On PostgreSQL it does nothing.
    ///
    /// # Errors
    ///
    /// Those of [`read`](Self::read).
    pub async fn empty_log(&self) -> Result<bool, Error> {
        Ok(self.0.driver.empty_log().await?)
    }

    /// If SQLite's disk is all but full, gives up most of the room that was kept for deleting, and
    /// says so. Call it with the error of a [clearing](Self::begin_clearing) that will free room,
    /// and try again if it says yes.
    pub fn spend_reserve(&self, failure: &Error) -> bool {
        let is_short_of_room = self.may_be_for_lack_of_room(failure);
        if is_short_of_room {
            self.0.driver.spend_reserve();
        }
        is_short_of_room
    }

    /// The same, for a clearing of a few rows. It gives up only a little, since whatever filled the
    /// disk may take it, so try again for as long as it says yes.
    pub fn spend_step_of_reserve(&self, failure: &Error) -> bool {
        self.may_be_for_lack_of_room(failure) && self.0.driver.spend_step_of_reserve()
    }

    fn may_be_for_lack_of_room(&self, failure: &Error) -> bool {
        failure.kind() == ErrorKind::Database && self.0.driver.is_short_of_room()
    }
}

impl fmt::Debug for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tables").finish_non_exhaustive()
    }
}
