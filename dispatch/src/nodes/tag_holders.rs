//! A copy in memory of which nodes have some tags.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    sync::Arc,
};

use tokio::time::Instant;

use super::{key, keyring::Keyring};
use crate::{
    Error, NodeId, NodeRegistry,
    names::fold,
    sql::{database::Purpose, operations::changes::Version},
};

/// Which nodes had some tags, at one moment. Clones share their memory.
#[derive(Clone)]
pub struct TagHolders {
    /// Has every tag that was asked for, each with its nodes in ascending order.
    nodes: Arc<HashMap<String, Vec<NodeId>>>,
    version: Version,
    keyring: Arc<Keyring>,
}

impl TagHolders {
    /// Whether the node had this tag, given as it is [stored](crate::normalize_tag). It is `false`
    /// for a tag that was not asked for.
    pub fn has(&self, tag: &str, node: NodeId) -> bool {
        self.of(tag).binary_search(&node).is_ok()
    }

    /// In ascending order.
    pub(super) fn of(&self, tag: &str) -> &[NodeId] {
        self.nodes.get(tag).map_or(&[], Vec::as_slice)
    }

    /// Whether this is known to be no older than the enrolment that made this key. If not, it may
    /// lack the [tags of that enrolment](crate::Enrollment::tags). This costs no statement.
    pub fn covers(&self, key: &str) -> bool {
        let Some((node, hash)) = key::parse(key) else { return false };
        let made_at = self.keyring.revision_of(node, &hash);
        made_at.is_some_and(|revision| revision <= self.version.revision)
    }

    fn is_of(&self, tags: &BTreeSet<String>) -> bool {
        self.nodes.len() == tags.len() && tags.iter().all(|tag| self.nodes.contains_key(tag))
    }
}

impl NodeRegistry {
    /// The nodes that have each of these tags, for a program that asks too often to read them.
    ///
    /// To keep up, call it every few seconds with what it returned before. That costs no statement
    /// until some tag changes, and the answer is at most `max_staleness` old.
    ///
    /// # Errors
    ///
    /// If the database is needed and fails.
    pub async fn tag_holders(
        &self,
        tags: &[&str],
        earlier: Option<&TagHolders>,
    ) -> Result<TagHolders, Error> {
        let tags: BTreeSet<_> = tags.iter().map(|tag| fold(tag)).collect();
        let keyring = Arc::clone(&self.0.keyring);
        if let Some(earlier) = earlier
            && let Some(version) = keyring.version(Instant::now())
            && version.tags == earlier.version.tags
            && Arc::ptr_eq(&keyring, &earlier.keyring)
            && earlier.is_of(&tags)
        {
            return Ok(TagHolders { version, ..earlier.clone() });
        }
        let mut connection = self.0.store.db.connection(Purpose::Read).await?;
        let holders = connection.tag_holders(tags.into_iter().collect()).await?;
        Ok(TagHolders { nodes: Arc::new(holders.nodes), version: holders.version, keyring })
    }
}

impl fmt::Debug for TagHolders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TagHolders").field("tags", &self.nodes.keys()).finish_non_exhaustive()
    }
}
