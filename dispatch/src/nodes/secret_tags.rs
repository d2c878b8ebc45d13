//! The tags that a node has from its enrol secret, and what becomes of them when it enrols again.
//!
//! Whoever holds any secret can enrol under any identifier. So a node that comes back with another
//! group's secret keeps no tag that would open something.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{
    Enrollment, Error, NodeId,
    sql::{database::Connection, operations::nodes::StoredNode},
    tables::Statement,
};

/// Makes the statement that records a change.
pub(super) type Record = Box<dyn Fn(&SecretChange) -> Statement + Send + Sync>;

/// How a node's tags changed because it enrolled with another secret, or with one whose tags had
/// changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretChange {
    node: NodeId,
    added: Vec<String>,
    removed: Vec<String>,
}

impl SecretChange {
    /// The node.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// The tags that it gained, sorted.
    pub fn added(&self) -> &[String] {
        &self.added
    }

    /// The tags that it lost, sorted.
    pub fn removed(&self) -> &[String] {
        &self.removed
    }
}

/// A node's tags, and the secret that it last enrolled with.
#[derive(Clone, Default)]
struct Standing {
    held: BTreeSet<String>,
    /// `None` if it enrolled before these were stored.
    of_secret: Option<BTreeSet<String>>,
    secret_id: i64,
}

impl Standing {
    /// Returns whether the secret, or its tags, differ from the last.
    fn enroll(&mut self, enrollment: &Enrollment) -> bool {
        let own: BTreeSet<_> = enrollment.tags.iter().cloned().collect();
        let is_of_a_secret = |tag: &String| own.contains(tag) || enrollment.others.contains(tag);
        let likely = || self.held.iter().filter(|tag| is_of_a_secret(tag)).cloned().collect();
        let old = self.of_secret.take().unwrap_or_else(likely);
        let ids_are_known = self.secret_id != 0 && enrollment.secret_id != 0;
        let is_same_secret = ids_are_known.then_some(self.secret_id == enrollment.secret_id);
        let is_same_group = match is_same_secret {
            Some(true) => true,
            // As while one replaces another. Nothing says that two with no tags belong together.
            Some(false) => old == own && !own.is_empty(),
            None => old == own,
        };
        if !is_same_group {
            self.held.retain(|tag| !is_of_a_secret(tag) && !enrollment.guarded.contains(tag));
        }
        self.held.retain(|tag| !old.contains(tag));
        self.held.extend(own.iter().cloned());

        let differs = old != own || !is_same_group;
        self.of_secret = Some(own);
        self.secret_id = enrollment.secret_id;
        differs
    }
}

/// As it is stored.
pub(super) fn joined(tags: &[String]) -> String {
    tags.join("\n")
}

/// Gives each node the tags of its enrolments, as if those had come one after another. That is in
/// their own commit, so that nothing sees a node with the wrong ones.
///
/// `known` has the nodes as they were before, and `nodes` the node of each identifier.
pub(super) async fn settle(
    transaction: &mut Connection<'_>,
    enrollments: &[Enrollment],
    records: &[Option<Record>],
    nodes: &HashMap<String, NodeId>,
    known: &[StoredNode],
) -> Result<(), Error> {
    let before = standings(transaction, known).await?;
    let mut after = before.clone();
    for (enrollment, record) in enrollments.iter().zip(records) {
        let Some(&node) = nodes.get(&enrollment.host_identifier) else { continue };
        let is_new = !after.contains_key(&node);
        let standing = after.entry(node).or_default();
        let held = standing.held.clone();
        let is_change = standing.enroll(enrollment) && !is_new && held != standing.held;
        if let Some(record) = record.as_ref().filter(|_| is_change) {
            let added = standing.held.difference(&held).cloned().collect();
            let removed = held.difference(&standing.held).cloned().collect();
            transaction.execute(record(&SecretChange { node, added, removed })).await?;
        }
    }

    let none = BTreeSet::new();
    let mut gained = Vec::new();
    let mut lost = BTreeMap::<_, Vec<_>>::new();
    for (&node, Standing { held, .. }) in &after {
        let earlier = before.get(&node).map_or(&none, |standing| &standing.held);
        gained.extend(held.difference(earlier).map(|tag| (node, tag.as_str())));
        for tag in earlier.difference(held) {
            lost.entry(tag).or_default().push(node);
        }
    }
    for (tag, nodes) in lost {
        transaction.take_tag(&nodes, tag).await?;
    }
    if gained.is_empty() { Ok(()) } else { transaction.insert_tags(&gained).await }
}

async fn standings(
    transaction: &mut Connection<'_>,
    nodes: &[StoredNode],
) -> Result<BTreeMap<NodeId, Standing>, Error> {
    let mut standings = BTreeMap::new();
    for node in nodes {
        let of_secret =
            node.secret_tags.as_ref().map(|tags| tags.lines().map(Into::into).collect());
        let standing = Standing { held: BTreeSet::new(), of_secret, secret_id: node.secret_id };
        standings.insert(node.id, standing);
    }
    if !nodes.is_empty() {
        let ids: Vec<_> = standings.keys().copied().collect();
        for tag in transaction.tags_of(&ids).await? {
            standings.entry(tag.node).or_default().held.insert(tag.value);
        }
    }
    Ok(standings)
}
