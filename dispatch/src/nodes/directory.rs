//! Every enrolled node's names and platform, in memory.
//!
//! No index of both databases finds part of a name, and a node's row is mostly its details, so to
//! read them all takes too long. These change only with a revision, so the follower keeps them.

use std::collections::BTreeMap;

use crate::{
    NodeId,
    sql::{
        operations::changes::{Change, Names},
        scoped::Members,
    },
};

#[derive(Default)]
pub(super) struct Directory(BTreeMap<NodeId, Names>);

impl Directory {
    pub(super) fn apply(&mut self, changes: Vec<Change>) {
        for Change { key, names, .. } in changes {
            match names {
                Some(names) => self.0.insert(key.node, names),
                None => self.0.remove(&key.node),
            };
        }
    }

    /// By id.
    pub(super) fn nodes(&self) -> impl Iterator<Item = (NodeId, &Names)> {
        self.0.iter().map(|(&node, names)| (node, names))
    }

    /// How many of these nodes are on each platform.
    pub(super) fn platforms(&self, members: &Members) -> BTreeMap<&str, u64> {
        let mut counts = BTreeMap::new();
        for (_, names) in self.nodes().filter(|&(node, _)| members.has(node)) {
            *counts.entry(&*names.platform).or_default() += 1;
        }
        counts
    }
}
