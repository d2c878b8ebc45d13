//! Queries that also go to each node that comes to match their target.

mod watcher;

use std::{fmt, sync::Arc};

use watcher::Watcher;

use crate::{
    Created, DispatchCache, Error, NewQuery, NodeId, NodeRegistry, Queries, QueryId, SqlStore,
    Target,
    sql::create::commit_with_query,
    tables::Transaction,
    task::{Background, background},
};

/// Creates standing queries, and gives each one to the nodes that come to match its target.
///
/// A node that enrols, is tagged, changes its name or platform, or is
/// [seen again](Target::seen_within) becomes a target once, and stays one. That takes under half of
/// the registry's `max_staleness` and a second more, and the [promises](crate#promises) hold from
/// then. One that matches for less time than that may be missed.
///
/// Each of these serves every standing query in the database, whoever made it, and any number may run
/// at once. A fleet that does not change costs one statement a minute. Clones share the background
/// work, which ends with the last of them.
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # #[tokio::main]
/// # async fn main() -> Result<(), dispatch_queries::Error> {
/// # use dispatch_cache_moka::MokaCache;
/// use dispatch_queries::{NewQuery, NodeRegistry, Queries, SqlStore, StandingQueries, Target};
///
/// let store = SqlStore::connect("sqlite::memory:").await?;
/// let queries = Queries::start(MokaCache::new(), store.clone()).await;
/// let standing = StandingQueries::start(queries, NodeRegistry::start(store).await);
///
/// let web = Target::matching().tags(["web"]);
/// let created = standing.create(NewQuery::new("SELECT * FROM uptime"), &web).await?;
/// assert_eq!(created.nodes(), 0);
/// # Ok(()) }
/// # #[cfg(not(feature = "sqlite"))]
/// # fn main() {}
/// ```
pub struct StandingQueries<C> {
    queries: Queries<C, SqlStore>,
    registry: NodeRegistry,
    task: Arc<Background>,
}

impl<C: DispatchCache> StandingQueries<C> {
    /// Starts the background work. The engine and the registry must be on the same database.
    pub fn start(queries: Queries<C, SqlStore>, registry: NodeRegistry) -> Self {
        let watcher = Watcher::new(queries.clone(), registry.clone());
        Self { queries, registry, task: Arc::new(background(watcher.run())) }
    }

    /// Creates a query for the nodes that match now, if any, and for those that come to match.
    ///
    /// It is [running](crate::QueryState::Running) until it expires or is cancelled.
    ///
    /// # Errors
    ///
    /// Those of [`Queries::create`] and [`NodeRegistry::select`].
    pub async fn create(&self, query: NewQuery, target: &Target) -> Result<Created, Error> {
        let nodes = self.registry.within(&query.scope).matching_now(target).await?;
        let transaction = self.queries.store().db.begin().await?;
        self.create_and_commit(transaction, QueryId::unique(), &query, target, &nodes).await
    }

    /// As [`Queries::create_and_commit`], for a standing query. `nodes` are those that matched the
    /// target when you [selected](NodeRegistry::select) them. Any that have come since are added.
    ///
    /// # Errors
    ///
    /// Those of [`create`](Self::create) and [`Queries::create_and_commit`].
    pub async fn create_and_commit(
        &self,
        transaction: Transaction<'_>,
        id: QueryId,
        query: &NewQuery,
        target: &Target,
        nodes: &[NodeId],
    ) -> Result<Created, Error> {
        transaction.check_is_of(&self.queries.store().db)?;
        query.validate()?;
        let target = target.clone().within(&query.scope)?.to_stored()?;
        let mut nodes = nodes.to_vec();
        nodes.sort_unstable();
        nodes.dedup();
        commit_with_query(transaction, id, query, &nodes, Some(&target)).await?;
        Ok(self.queries.created(id, nodes.len(), &nodes).await)
    }
}

impl<C> Clone for StandingQueries<C> {
    fn clone(&self) -> Self {
        Self {
            queries: self.queries.clone(),
            registry: self.registry.clone(),
            task: Arc::clone(&self.task),
        }
    }
}

impl<C> fmt::Debug for StandingQueries<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StandingQueries").finish_non_exhaustive()
    }
}
