//! The JSON of carves.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Doubts, NodeNames, Targets};

/// A carve to create, and the nodes that it is for.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CreateCarve {
    /// The file's full path on the nodes, in at most 4,096 bytes and with no comma.
    #[schema(min_length = 1, max_length = 4096, example = "/etc/hosts")]
    #[schema(pattern = r"^[\s\x85\uFEFF]*(/|[A-Za-z]:[/\\]|\\\\)[^,\x00]*$")]
    pub(crate) path: String,
    /// Whether `*` and `%` in the path match any part of a name, even a leading dot, and a
    /// final `**` all that lies below. Otherwise it is taken as written.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) glob: bool,
    #[serde(flatten)]
    pub(crate) targets: Targets,
    /// Refuses with 409 unless exactly so many nodes match, as when a check showed that count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) expect_nodes: Option<u64>,
    /// Acts on every node that has a name in `host_list`. Otherwise a name that several have is refused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) allow_shared_names: bool,
    /// The seconds for which to wait for nodes that have not answered. A day by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 31536000)]
    pub(crate) expires_in: Option<u64>,
    /// Who is asking, in at most 256 bytes of UTF-8. It is a label, and is not checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 256)]
    #[schema(pattern = r"^[\s\x85]*[^\s\x85\x00][^\x00]*$")]
    pub(crate) created_by: Option<String>,
    /// What to call the carve, in at most 256 bytes of UTF-8. Every role sees it, on its query.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 256)]
    #[schema(pattern = r"^[\s\x85]*[^\s\x85\x00][^\x00]*$")]
    pub(crate) name: Option<String>,
}

/// A new carve, and why it may not do what was meant.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct CreatedCarve {
    #[serde(flatten)]
    pub(crate) carve: Carve,
    #[serde(flatten)]
    pub(crate) doubts: Doubts,
    /// Whether an earlier request with the same `Idempotency-Key` created it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) replayed: bool,
}

/// A carve, and how many of its nodes are in each state.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Carve {
    /// Also the id of the query that asks the nodes.
    #[schema(format = "uuid")]
    pub(crate) id: String,
    pub(crate) path: String,
    pub(crate) glob: bool,
    pub(crate) name: Option<String>,
    /// The target's fields as they were given. Null if an earlier release made it, and for a team
    /// if it was made outside.
    pub(crate) target: Option<Targets>,
    pub(crate) status: CarveStatus,
    /// The host names, by id, of the first 20 nodes that `target` has by id.
    #[serde(default, skip_serializing_if = "NodeNames::is_empty")]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub(crate) node_names: NodeNames,
    /// Present if its maker reached only the nodes with one of these tags, which narrowed `target`.
    /// A team sees it only if it has all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) team: Option<Vec<String>>,
    /// The name of the token that made it.
    pub(crate) token_name: Option<String>,
    pub(crate) created_by: Option<String>,
    #[schema(format = DateTime)]
    pub(crate) created_at: String,
    #[schema(format = DateTime)]
    pub(crate) expires_at: String,
    /// How many nodes it targets.
    pub(crate) expected: u64,
    pub(crate) waiting: u64,
    pub(crate) uploading: u64,
    pub(crate) done: u64,
    pub(crate) no_such_file: u64,
    pub(crate) failed: u64,
    /// How many of those that are done have left out a match.
    pub(crate) incomplete: u64,
    /// Present if its maker was warned that it may not do what was meant. The reply to a create has
    /// the same fields at its top level instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) doubts: Option<Doubts>,
}

/// A carve runs for as long as any node is waiting or uploading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CarveStatus {
    Running,
    Completed,
    /// It was stopped before every node had finished.
    Cancelled,
}

impl fmt::Display for CarveStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How a carve stands on one node.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct CarveNode {
    pub(crate) node_id: i64,
    pub(crate) host_identifier: String,
    /// The name that the node had when the carve was made.
    pub(crate) hostname: String,
    /// It can be a few minutes behind.
    #[schema(format = DateTime)]
    pub(crate) last_seen: Option<String>,
    pub(crate) state: CarveState,
    /// The bytes in its archive, while it is uploading and once it is done.
    pub(crate) size: Option<u64>,
    /// How many of them have come.
    pub(crate) received: Option<u64>,
    /// Why it failed.
    pub(crate) error: Option<String>,
    /// Of its archive as it came, in hexadecimal, once it is done.
    pub(crate) sha256: Option<String>,
    /// The matches that it did not send, and the folders that may hide more: the first 16 KiB.
    pub(crate) left_out: Vec<LeftOut>,
    /// How many of those there are in all.
    pub(crate) left_out_count: u64,
}

/// A path that a node did not send.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct LeftOut {
    pub(crate) path: String,
    pub(crate) cause: String,
}

/// The last three are final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CarveState {
    Waiting,
    Uploading,
    Done,
    NoSuchFile,
    Failed,
}

impl fmt::Display for CarveState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSuchFile => f.write_str("no such file"),
            _ => self.serialize(f),
        }
    }
}

/// How an agent packed an archive, which only the first bytes show.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Packing {
    Tar,
    Zstd,
}

impl Packing {
    pub(crate) const ALL: [Self; 2] = [Self::Tar, Self::Zstd];

    pub(crate) fn of(first_bytes: &[u8]) -> Self {
        if first_bytes.starts_with(&[0x28, 0xb5, 0x2f, 0xfd]) { Self::Zstd } else { Self::Tar }
    }

    pub(crate) fn media_type(self) -> &'static str {
        match self {
            Self::Tar => "application/x-tar",
            Self::Zstd => "application/zstd",
        }
    }

    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Tar => "tar",
            Self::Zstd => "tar.zst",
        }
    }
}
