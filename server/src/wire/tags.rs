//! Tags, and changing those of many nodes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Doubts, Targets};

/// A tag that is in use.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct TagCount {
    pub(crate) tag: String,
    /// How many nodes have it.
    pub(crate) nodes: u64,
}

/// Tags to give and to take off, and the nodes. Give `add`, `remove` or both. A tag is trimmed and
/// put in lower case, and may then have 128 bytes of UTF-8. The nodes times the tags may come to
/// 500,000.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ChangeTags {
    /// The tags to give.
    #[serde(default)]
    #[schema(max_items = 32)]
    pub(crate) add: Vec<String>,
    /// The tags to take off.
    #[serde(default)]
    #[schema(max_items = 32)]
    pub(crate) remove: Vec<String>,
    #[serde(flatten)]
    pub(crate) targets: Targets,
    /// Refuses with 409 unless exactly so many nodes match, as when a check showed that count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) expect_nodes: Option<u64>,
    /// Acts on every node that has a name in `host_list`. Otherwise a name that several have is refused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) allow_shared_names: bool,
    /// Goes on without the hosts that no node has, and names them in `unmatched`.
    #[serde(default)]
    pub(crate) skip_unknown_hosts: bool,
}

/// What a change of tags did, and why that may not be what was meant.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct ChangedTags {
    /// How many nodes the target matched.
    pub(crate) count: u64,
    /// Each tag that was given, with how many of them lacked it.
    pub(crate) added: Vec<TagChange>,
    /// Each tag that was taken off, with how many of them had it.
    pub(crate) removed: Vec<TagChange>,
    #[serde(flatten)]
    pub(crate) doubts: Doubts,
}

/// One tag of a change.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct TagChange {
    pub(crate) tag: String,
    /// How many nodes it changed.
    pub(crate) nodes: u64,
}
