use std::time::{Duration, SystemTime};

use crate::{Error, ErrorKind, NodeId, sql::operations::nodes::StoredNode};

/// An enrolment is rapid if it comes this soon after the one before.
pub(super) const RAPID: Duration = Duration::from_secs(60 * 60);
/// This many rapid enrolments in a row point to machines that share an identifier.
pub(super) const CONTESTED_AFTER: u64 = 3;

impl StoredNode {
    pub(super) fn is_contested(&self) -> bool {
        self.keeps_enrolling() || self.now < self.contested_until
    }

    pub(super) fn keeps_enrolling(&self) -> bool {
        self.rapid_enrollments >= CONTESTED_AFTER && self.now < self.enrolled_at + RAPID
    }
}

/// A node, as it last described itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub(super) id: NodeId,
    pub(super) host_identifier: String,
    pub(super) hostname: String,
    pub(super) platform: String,
    pub(super) details: String,
    pub(super) details_read_at: SystemTime,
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

    /// When it last sent its details, at an enrolment or [since](crate::NodeRegistry::refresh_details).
    ///
    /// They were right at that time. A later reading that changed nothing shows at once in the
    /// registry that took it, and in the others with the next write of
    /// [`last_seen`](Self::last_seen).
    pub fn details_read_at(&self) -> SystemTime {
        self.details_read_at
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

    /// Whether several machines seem to be this one node, so that only one answers each query.
    ///
    /// - Clones that share an identifier keep ending each other's keys. That shows after three
    ///   enrolments in a row, each within an hour of the one before, and lasts until an hour
    ///   passes without one.
    /// - Clones that share a key take turns to [send details](crate::NodeRegistry::refresh_details).
    ///   That lasts until about three [periods](crate::NodeRegistryBuilder::details_every) pass
    ///   without it.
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
