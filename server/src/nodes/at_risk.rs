//! The nodes that `--remove-unseen` is about to take.
//!
//! `last_seen` is written in batches, so a node that has just woken still looks silent to the
//! other instances. One of these is written at once.

use std::{
    collections::HashSet,
    sync::{PoisonError, RwLock, RwLockWriteGuard},
};

use dispatch_queries::{Error, NodeId, extension::Tables};

use crate::{tables::with_clock, telemetry::throttled_warning};

#[derive(Debug)]
pub(crate) struct AtRisk {
    tables: Tables,
    nodes: RwLock<HashSet<NodeId>>,
}

impl AtRisk {
    pub(crate) fn new(tables: Tables) -> Self {
        Self { tables, nodes: RwLock::default() }
    }

    pub(crate) fn replace(&self, nodes: HashSet<NodeId>) {
        *self.nodes() = nodes;
    }

    /// Notes that a node has used its key, and returns whether it is still enrolled.
    pub(crate) async fn spare(&self, node: NodeId) -> bool {
        if !self.nodes.read().unwrap_or_else(PoisonError::into_inner).contains(&node) {
            return true;
        }
        match self.write_sighting(node).await {
            Ok(false) => return false,
            Ok(true) => _ = self.nodes().remove(&node),
            // It can still be served, and its next request tries again.
            Err(error) => throttled_warning!(%node, %error, "cannot store that a node is back"),
        }
        true
    }

    /// Returns whether the node is enrolled.
    async fn write_sighting(&self, node: NodeId) -> Result<bool, Error> {
        let sql = with_clock!(
            "UPDATE dispatch_nodes SET last_seen = " NOW " WHERE id = $1 AND key_hash IS NOT NULL"
        );
        let mut transaction = self.tables.begin().await?;
        let written = transaction.execute(sql.bind(node)).await?;
        transaction.commit().await.map(|()| written > 0)
    }

    fn nodes(&self) -> RwLockWriteGuard<'_, HashSet<NodeId>> {
        self.nodes.write().unwrap_or_else(PoisonError::into_inner)
    }
}
