use std::time::{Duration, SystemTime};

use crate::{Error, ErrorKind, NodeId};

/// An enrolment is rapid if it comes this soon after the one before.
pub(super) const RAPID: Duration = Duration::from_secs(60 * 60);
/// This many rapid enrolments in a row point to machines that share an identifier.
pub(super) const CONTESTED_AFTER: u64 = 3;

/// A node, as it last enrolled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub(super) id: NodeId,
    pub(super) host_identifier: String,
    pub(super) hostname: String,
    pub(super) platform: String,
    pub(super) details: String,
    pub(super) tags: Vec<String>,
    pub(super) last_seen: SystemTime,
    pub(super) enrolled_at: SystemTime,
    pub(super) enrollments: u64,
    pub(super) contested: bool,
    pub(super) removed: bool,
}

impl Node {
    /// The node's id.
    pub fn id(&self) -> NodeId {
        self.id
    }

    /// The identifier that it first enrolled with.
    pub fn host_identifier(&self) -> &str {
        &self.host_identifier
    }

    /// The host's name, or `""` if it gave none.
    pub fn hostname(&self) -> &str {
        &self.hostname
    }

    /// The kind of system, or `""` if it gave none.
    pub fn platform(&self) -> &str {
        &self.platform
    }

    /// The rest of what it said, as the text of a JSON object.
    pub fn details(&self) -> &str {
        &self.details
    }

    /// Its tags, sorted.
    pub fn tags(&self) -> &[String] {
        &self.tags
    }

    /// When it last used its key. This can lag by one and a half times `last_seen_every`.
    pub fn last_seen(&self) -> SystemTime {
        self.last_seen
    }

    /// When it last enrolled.
    pub fn enrolled_at(&self) -> SystemTime {
        self.enrolled_at
    }

    /// How many times it has enrolled.
    pub fn enrollments(&self) -> u64 {
        self.enrollments
    }

    /// Whether cloned machines seem to share this identifier, and keep ending each other's keys.
    ///
    /// It takes three enrolments in a row that each came within an hour of the one before, and
    /// lasts until an hour passes without one.
    pub fn is_contested(&self) -> bool {
        self.contested
    }

    /// Whether it has been removed.
    pub fn is_removed(&self) -> bool {
        self.removed
    }
}

pub(super) fn no_such_node(node: NodeId) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no node {node}"))
}
