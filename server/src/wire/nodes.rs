//! Nodes, and what each was asked.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::queries::Query;

/// An enrolled node.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Node {
    pub(crate) id: i64,
    pub(crate) host_identifier: String,
    /// Empty if the node gave none.
    pub(crate) hostname: String,
    /// Empty if the node gave none.
    pub(crate) platform: String,
    pub(crate) tags: Vec<String>,
    /// It is written in batches, so it can be a few minutes behind.
    #[schema(format = DateTime)]
    pub(crate) last_seen: String,
    #[schema(format = DateTime)]
    pub(crate) enrolled_at: String,
    /// How many times it has enrolled.
    pub(crate) enrollments: u64,
    /// Whether clones seem to share its identifier or its key, so that one answers for all.
    pub(crate) contested: bool,
    /// Present if it has been removed, which only `include_removed` shows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) removed: bool,
    /// When it last sent its details, which were right then. A later reading that changed nothing
    /// shows at once on the instance that took it, and on the others within 5 minutes.
    #[schema(format = DateTime)]
    pub(crate) details_read_at: String,
    /// The `host_details` of its latest enrolment, with `system_info`, `os_version` and
    /// `osquery_info` as they were last read.
    #[schema(value_type = Object)]
    pub(crate) details: Box<RawValue>,
}

/// A platform that is in use.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct PlatformCount {
    /// Empty for the nodes that gave none.
    pub(crate) platform: String,
    /// How many nodes are on it.
    pub(crate) nodes: u64,
}

/// A query that a node was asked, and what came of it there.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct NodeQuery {
    #[serde(flatten)]
    pub(crate) query: Query,
    pub(crate) outcome: NodeOutcome,
    /// Null unless the node has answered.
    #[schema(format = DateTime)]
    pub(crate) answered_at: Option<String>,
    /// How many rows the node gave. Null unless it succeeded.
    pub(crate) row_count: Option<u64>,
    /// Null unless it failed. For a carve, only `admin` gets this and `row_count`.
    pub(crate) error: Option<String>,
}

/// A node with no answer is `pending` while the query runs, and `unanswered` once it has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum NodeOutcome {
    Succeeded,
    Failed,
    Pending,
    Unanswered,
}

impl fmt::Display for NodeOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
