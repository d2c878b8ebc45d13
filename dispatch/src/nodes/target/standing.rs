//! A target that outlives its create: stored with a query, and matched again as the fleet changes.

use std::{collections::HashMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{List, Needs, Property, Target};
use crate::{
    Error, NodeId, NodeRegistry, Scope, TagHolders,
    sql::{database::Purpose, scoped::Members},
};

/// The names of these fields, and of those within them, are part of the stored data.
#[derive(Serialize, Deserialize)]
struct Stored {
    lists: Vec<List>,
    seen_within: Option<Duration>,
}

/// The enrolled nodes at one moment, which any number of targets can share.
pub(crate) struct Fleet {
    /// In ascending order, as are those of each platform.
    nodes: Vec<NodeId>,
    platforms: HashMap<String, Vec<NodeId>>,
    pub(crate) tags: TagHolders,
}

impl Target {
    /// It is checked first, or a target with no list would come to mean the whole scope.
    pub(crate) fn within(self, scope: &Scope) -> Result<Self, Error> {
        self.validate()?;
        Ok(match scope.tag_list() {
            Some(tags) => self.tags(tags),
            None => self,
        })
    }

    pub(crate) fn to_stored(&self) -> Result<String, Error> {
        let Self { all: _, lists, seen_within } = self.clone();
        serde_json::to_string(&Stored { lists, seen_within }).map_err(Error::database)
    }

    pub(crate) fn from_stored(json: &str) -> Result<Self, Error> {
        let Stored { lists, seen_within } = serde_json::from_str(json).map_err(Error::database)?;
        Ok(Self { all: true, lists, seen_within })
    }

    fn tags_named(&self) -> impl Iterator<Item = &str> {
        let lists = self.lists.iter().filter(|list| list.of == Property::Tag);
        lists.flat_map(|list| &list.values).flat_map(|tag| Property::Tag.spellings(tag))
    }
}

impl NodeRegistry {
    /// The nodes that match a target now, in ascending order. There may be none.
    pub(crate) async fn matching_now(&self, target: &Target) -> Result<Vec<NodeId>, Error> {
        let (nodes, _) = self.look_up(target).await?;
        Ok(self.part_by_sighting(target, nodes).await?.0)
    }

    /// It takes one statement, and one more if any tag has changed since `earlier`.
    pub(crate) async fn fleet(
        &self,
        targets: &[&Target],
        earlier: Option<&TagHolders>,
    ) -> Result<Fleet, Error> {
        let mut nodes = Vec::new();
        let mut platforms = HashMap::<String, Vec<NodeId>>::new();
        let mut follower = self.0.follower.lock().await;
        for (node, names) in follower.directory().await?.nodes() {
            nodes.push(node);
            match platforms.get_mut(&*names.platform) {
                Some(others) => others.push(node),
                None => _ = platforms.insert(names.platform.to_string(), vec![node]),
            }
        }
        drop(follower);

        // Only now, or a node that enrolled meanwhile with a tag to leave out would get in.
        let mut named = Vec::new();
        for target in targets {
            named.extend(target.tags_named());
        }
        Ok(Fleet { nodes, platforms, tags: self.tag_holders(&named, earlier).await? })
    }

    /// The nodes of the fleet that match all of a target's lists. Only hosts take a statement.
    pub(crate) async fn matching_in(
        &self,
        fleet: &Fleet,
        target: &Target,
    ) -> Result<Vec<NodeId>, Error> {
        let mut nodes = fleet.nodes.clone();
        for list in &target.lists {
            let holders = match list.of {
                Property::Tag => list.holders(|tag| fleet.tags.of(tag)),
                Property::Platform => {
                    list.holders(|name| fleet.platforms.get(name).map_or(&[], Vec::as_slice))
                }
                Property::Host => {
                    let mut connection = self.0.store.db.connection(Purpose::Read).await?;
                    list.find(&mut connection, &Members::ALL).await?.nodes
                }
            };
            let is_wanted = list.needs != Needs::None;
            nodes.retain(|node| holders.binary_search(node).is_ok() == is_wanted);
        }
        Ok(nodes)
    }

    /// Whether this registry has seen one of these nodes recently enough for the target. It takes no
    /// statement.
    pub(crate) fn has_seen_any(&self, target: &Target, nodes: &[NodeId]) -> bool {
        target.seen_within.is_some_and(|time| self.0.last_seen.has_any_within(nodes, time))
    }
}

impl List {
    /// The nodes that have any of its values, or all if it needs all, in ascending order.
    fn holders<'a>(&self, having: impl Fn(&str) -> &'a [NodeId]) -> Vec<NodeId> {
        // Each node comes once for each of the values that it has.
        let mut holders = Vec::new();
        for value in &self.values {
            let mut nodes: Vec<_> = self.of.spellings(value).flat_map(&having).copied().collect();
            nodes.sort();
            nodes.dedup();
            holders.extend(nodes);
        }
        // The stable sort merges runs that are sorted already.
        holders.sort();
        let needed = if self.needs == Needs::All { self.values.len() } else { 1 };
        let enough = holders.chunk_by(NodeId::eq).filter(|same| same.len() >= needed);
        enough.map(|same| same[0]).collect()
    }
}
