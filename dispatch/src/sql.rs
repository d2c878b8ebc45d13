//! [`SqlStore`], in three layers. Each uses only those below it.
//!
//! 1. The store's logic: `create`, `pending`, `offers`, `suspects`, `report`, `overruns`, `ending`,
//!    `purge`, `listing`, `filtered`, `search`, `scoped`, `counting`, `schema` and `mending`.
//! 2. `operations`: every statement, by name. The node registry builds on these too.
//! 3. `database` and `statement`, over the drivers in `dispatch-database`.

mod builder;
mod counting;
pub(crate) mod create;
pub(crate) mod database;
mod ending;
mod filtered;
mod listing;
mod mending;
mod offers;
pub(crate) mod operations;
mod overruns;
mod page;
mod pending;
mod purge;
pub(crate) mod report;
pub(crate) mod schema;
pub(crate) mod scoped;
mod search;
pub(crate) mod statement;
mod status;
mod suspects;

use std::{fmt, sync::Arc};

pub use builder::SqlStoreBuilder;
pub use counting::{CountBy, Counts, Coverage, ValueCount, ValueHolder};
use database::{Database, Purpose};
use dispatch_merge::Merger;
pub use filtered::{FilteredResults, ResultFilter};
pub use page::{Cursor, Page, PageRequest};
pub use search::{AskedQuery, QueryFilter};
pub use status::{QueryResult, QueryState, QueryStatus, QueryTarget, TargetState};

use crate::{
    Error, NewQuery, NodeId, Outcome, PendingQuery, PendingWork, QueryId, QueryStore, Reported,
    Revision, Scope, async_trait,
};

/// Queries and their results, in SQLite or PostgreSQL. Clones share the connections.
///
/// Its tables have a prefix and their own record of migrations, so they can sit beside an
/// application's. Check-ins that arrive together share a statement, and results share a commit.
///
/// Create queries through [`Queries`](crate::Queries), and call [`expire`](Self::expire) or
/// [`purge`](Self::purge) now and then.
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # #[tokio::main]
/// # async fn main() -> Result<(), dispatch_queries::Error> {
/// # use dispatch_cache_moka::MokaCache;
/// use dispatch_queries::{NewQuery, NodeId, Outcome, PageRequest, Queries, QueryState, SqlStore};
///
/// let store = SqlStore::connect("sqlite::memory:").await?;
/// let queries = Queries::start(MokaCache::new(), store.clone()).await;
/// let [web, db] = [1, 2].map(NodeId::new);
/// let id = queries.create(NewQuery::new("SELECT 1 AS n"), &[web, db]).await?.id();
/// queries.report(web, id, Outcome::from_rows(r#"[{"n": "1"}]"#)?).await?;
///
/// assert_eq!(store.results(id, PageRequest::new()).await?.items()[0].node(), web);
/// assert_eq!(store.unanswered(id, PageRequest::new()).await?.items(), [db]);
/// assert_eq!(store.cancel(id).await?.state(), QueryState::Cancelled);
/// # Ok(()) }
/// # #[cfg(not(feature = "sqlite"))]
/// # fn main() {}
/// ```
#[derive(Clone)]
pub struct SqlStore {
    pub(crate) db: Arc<Database>,
    deployment_id: Arc<str>,
    scope: Scope,
    check_ins: Merger<pending::ReadPending>,
    reports: report::Reports,
    offers: Arc<offers::Offers>,
}

impl SqlStore {
    /// Opens a database with the default settings, and creates or upgrades the tables.
    ///
    /// # Errors
    ///
    /// Those of [`SqlStoreBuilder::connect`].
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::builder().connect(url).await
    }

    /// Prepares a store with other settings, or on the application's own pool.
    pub fn builder() -> SqlStoreBuilder {
        SqlStoreBuilder::new()
    }

    /// A random id that was made with the tables. A cache prefix that holds it cannot collide
    /// with another deployment's.
    pub fn deployment_id(&self) -> &str {
        &self.deployment_id
    }

    /// How many SQL statements this store and its clones have sent, `BEGIN` and `COMMIT` included.
    /// Those that set a connection up, look after SQLite's files or look for a stalled instance
    /// are left out.
    pub fn statements(&self) -> u64 {
        self.db.context.statements()
    }

    /// Whether a write has failed, and none has succeeded since. Reads do not change it.
    ///
    /// A database that is read-only or full still serves check-ins, so a health check needs this.
    pub fn writes_failing(&self) -> bool {
        self.db.writes_failing()
    }

    /// All that waits for a node, oldest first, also what a check-in would hold back. The SQL of
    /// each is left empty.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn outline(&self, node: NodeId) -> Result<Vec<PendingQuery>, Error> {
        pending::check_in(&self.check_ins, node, pending::Scope::Outline, &[]).await
    }

    /// What a check-in would give a node if these queries were not there. A caller that holds some
    /// back needs it, since under a [limit](SqlStoreBuilder::limit_per_node) they hide later ones.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn pending_except(
        &self,
        node: NodeId,
        queries: &[QueryId],
    ) -> Result<Vec<PendingQuery>, Error> {
        pending::check_in(&self.check_ins, node, pending::Scope::Offer, queries).await
    }

    /// Closes the connections that the store opened, once they are idle. Later calls fail.
    pub async fn close(&self) {
        self.db.driver.close().await;
    }

    /// Drops the store's tables with all that they hold.
    ///
    /// # Errors
    ///
    /// If the database fails, in which case nothing is dropped.
    pub async fn drop_tables(&self) -> Result<(), Error> {
        let mut transaction = self.db.begin().await?;
        transaction.drop_schema().await?;
        transaction.commit().await
    }
}

#[async_trait]
impl PendingWork for SqlStore {
    type Item = PendingQuery;

    async fn pending(&self, node: NodeId) -> Result<Vec<PendingQuery>, Error> {
        pending::check_in(&self.check_ins, node, pending::Scope::Offer, &[]).await
    }

    async fn newest_revision(&self) -> Result<Revision, Error> {
        self.db.connection(Purpose::Repair).await?.newest_revision().await
    }

    async fn pending_nodes(
        &self,
        since: Revision,
        after_node: Option<NodeId>,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        pending::nodes(&self.db, since, after_node, limit).await
    }
}

#[async_trait]
impl QueryStore for SqlStore {
    async fn create(&self, query: &NewQuery, nodes: &[NodeId]) -> Result<QueryId, Error> {
        create::query(&self.db, query, nodes).await
    }

    async fn add_nodes(&self, query: QueryId, nodes: &[NodeId]) -> Result<usize, Error> {
        create::add_nodes(&self.db, query, nodes).await
    }

    async fn report(
        &self,
        node: NodeId,
        query: QueryId,
        outcome: Outcome,
    ) -> Result<Reported, Error> {
        self.offers.answered(node, query);
        self.reports.call(report::Report::new(node, query, outcome)).await
    }
}

impl fmt::Debug for SqlStore {
    // A pool's own output would include its password.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlStore")
            .field("deployment_id", &self.deployment_id)
            .field("table_prefix", &self.db.context.prefix())
            .finish_non_exhaustive()
    }
}
