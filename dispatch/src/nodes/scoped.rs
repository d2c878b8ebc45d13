//! A registry that is held to a [`Scope`].

use std::sync::Arc;

use crate::{
    Error, NodeRegistry, Scope,
    names::fold,
    sql::{database::Purpose, scoped::Members},
};

impl NodeRegistry {
    /// A handle on the same registry, to which other nodes than the scope's do not exist.
    ///
    /// It lists, finds, searches, counts, selects, tags and removes only those, and suggests only
    /// their names. [`Target::all`](crate::Target::all) is all of them. It does not judge which
    /// tags may be given. Enrolments, keys, sightings and
    /// [`tag_holders`](Self::tag_holders) take no notice of a scope.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), dispatch_queries::Error> {
    /// use dispatch_queries::{Enrollment, NodeRegistry, Scope, SqlStore, Target};
    ///
    /// let registry = NodeRegistry::start(SqlStore::connect("sqlite::memory:").await?).await;
    /// let till = registry.enroll(Enrollment::new("till-1").tags(["shops"])).await?.node();
    /// registry.enroll(Enrollment::new("db-1")).await?;
    ///
    /// let shops = registry.within(&Scope::tags(["shops"])?);
    /// assert_eq!(shops.resolve(&Target::all()).await?, [till]);
    /// # Ok(()) }
    /// # #[cfg(not(feature = "sqlite"))]
    /// # fn main() {}
    /// ```
    #[must_use]
    pub fn within(&self, scope: &Scope) -> Self {
        Self(Arc::clone(&self.0), scope.clone())
    }

    /// Whether an enrolled node outside this handle's scope has the tag.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn is_tag_used_outside(&self, tag: &str) -> Result<bool, Error> {
        let Some(tags) = self.scope().tag_list() else { return Ok(false) };
        let mut connection = self.0.store.db.connection(Purpose::Read).await?;
        connection.has_holder_outside(tags, &fold(tag)).await
    }

    pub(super) fn scope(&self) -> &Scope {
        &self.1
    }

    pub(super) async fn members(&self) -> Result<Members, Error> {
        if self.scope().is_all() {
            return Ok(Members::ALL);
        }
        self.0.store.db.connection(Purpose::Read).await?.members(self.scope()).await
    }
}
