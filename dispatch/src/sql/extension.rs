//! Lets this project's server keep tables of its own beside the store's, on the same connections.
//! It is not part of the public API, and may change in any release.
//!
//! Statements follow the rules in the `operations` module, and get the store's table prefix.

use std::{fmt, sync::Arc};

use super::{
    SqlStore, create,
    database::{Database, Purpose},
    driver::MigrationFile,
    schema,
};
pub use super::{
    database::Connection,
    schema::unless_missing,
    statement::{Argument, FromColumn, List, Row, Sql, Statement},
};
#[cfg(feature = "nodes")]
pub use crate::nodes::extension as registry;
use crate::{Error, NewQuery, NodeId, QueryId, validate};

/// A store's database.
#[derive(Clone)]
pub struct Tables(Arc<Database>);

impl Tables {
    pub fn of(store: &SqlStore) -> Self {
        Self(Arc::clone(&store.db))
    }

    /// Applies those of the named migrations that the table `record` does not list yet: all or
    /// none, and safely beside other processes.
    pub async fn migrate(
        &self,
        record: &str,
        migrations: &[(&'static str, Sql)],
    ) -> Result<(), Error> {
        let file = |&(name, sql)| MigrationFile { name, sql: self.0.driver.text(sql) };
        schema::apply(&self.0, record, &migrations.iter().map(file).collect::<Vec<_>>()).await
    }

    /// A connection on which each statement stands alone.
    pub async fn read(&self) -> Result<Connection<'_>, Error> {
        self.0.connection(Purpose::Read).await
    }

    /// A write transaction. It rolls back unless it is committed.
    pub async fn begin(&self) -> Result<Connection<'_>, Error> {
        self.0.begin().await
    }

    /// The same, for one that leads to deleting, and so may use the last room on a disk.
    pub async fn begin_clearing(&self) -> Result<Connection<'_>, Error> {
        self.0.begin_clearing().await
    }

    /// If the disk is all but full, gives up the room that was kept for deleting, and says so.
    pub fn spend_reserve(&self) -> bool {
        let is_short_of_room = self.0.driver.is_short_of_room();
        if is_short_of_room {
            self.0.driver.spend_reserve();
        }
        is_short_of_room
    }
}

impl Connection<'_> {
    /// Commits together with a new query. The caller then invalidates its nodes.
    pub async fn commit_with_query(
        self,
        id: QueryId,
        query: &NewQuery,
        nodes: &[NodeId],
    ) -> Result<(), Error> {
        query.validate()?;
        create::commit_with_query(self, id, query, &validate::targets(nodes)?).await
    }
}

impl fmt::Debug for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tables").finish_non_exhaustive()
    }
}
