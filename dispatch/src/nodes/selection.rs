use crate::{NodeId, names::fold};

/// A host, tag or platform in the form in which it is compared, and in which
/// [`Unmatched::value`] gives it: trimmed, in lower case, and with U+FFFD for a NUL.
pub fn normalize_name(name: &str) -> String {
    fold(name)
}

/// What a [`Target`](crate::Target) matches, and which of its values match nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    pub(super) nodes: Vec<NodeId>,
    pub(super) unmatched: Vec<Unmatched>,
    pub(super) unseen: Vec<NodeId>,
    pub(super) shared: Vec<SharedName>,
}

impl Selection {
    /// The enrolled nodes that match, in ascending order. There may be none.
    pub fn nodes(&self) -> &[NodeId] {
        &self.nodes
    }

    /// Each value that no enrolled node has, list by list.
    pub fn unmatched(&self) -> &[Unmatched] {
        &self.unmatched
    }

    /// The nodes that only [`Target::seen_within`](crate::Target::seen_within) left out, in
    /// ascending order.
    pub fn unseen(&self) -> &[NodeId] {
        &self.unseen
    }

    /// Each of the target's hosts that stands for several of [`nodes`](Self::nodes). Whoever gave
    /// it may have meant only one.
    pub fn shared_names(&self) -> &[SharedName] {
        &self.shared
    }
}

/// A name that several nodes have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedName {
    pub(super) value: String,
    pub(super) nodes: Vec<NodeId>,
}

impl SharedName {
    /// The name, trimmed and in lower case.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// Those of the target's nodes that have it, in ascending order.
    pub fn nodes(&self) -> &[NodeId] {
        &self.nodes
    }
}

/// A host, tag or platform that no enrolled node has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unmatched {
    pub(super) list: usize,
    pub(super) value: String,
    pub(super) nearest: Option<String>,
}

impl Unmatched {
    /// Which of the target's lists it is in: 0 for the first that was added, and in a search.
    pub fn list_index(&self) -> usize {
        self.list
    }

    /// The value, trimmed and in lower case.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// The most similar value that a node does have, or for a node's id, that node's name.
    ///
    /// `None` if nodes have no such values, and past the first 100 unmatched values of a list.
    /// In a large fleet that falls to as few as 3.
    pub fn nearest(&self) -> Option<&str> {
        self.nearest.as_deref()
    }
}
