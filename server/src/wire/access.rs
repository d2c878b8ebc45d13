//! Tokens and the audit trail, as JSON.

use std::fmt;

use dispatch_queries::Scope;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::NodeNames;

/// What a token may do. Each role may do all that those before it may.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    /// Sees nodes, queries and results
    Read,
    /// Also creates and cancels queries
    Run,
    /// Also carves, changes nodes and tags, manages tokens and reads the audit trail
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

pub(crate) fn tag_list(scope: &Scope) -> Option<Vec<String>> {
    scope.tag_list().map(<[String]>::to_vec)
}

/// A token to create.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CreateToken {
    /// Who or what it is for. It is trimmed and put in lower case.
    #[schema(min_length = 1, max_length = 64, pattern = r"^\s*[A-Za-z0-9][A-Za-z0-9._@+-]*\s*$")]
    pub(crate) name: String,
    pub(crate) role: Role,
    /// Holds it to the nodes that have one of these tags, which must be among its maker's. By
    /// default it reaches what its maker does.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 1, max_items = 32)]
    pub(crate) tag_list: Option<Vec<String>>,
    /// The seconds for which it works. At the most, and by default, it lasts as long as its maker.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 315360000)]
    pub(crate) expires_in: Option<u64>,
}

/// A new token, with its secret.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct CreatedToken {
    /// What to send after `Bearer`. It is never shown again.
    pub(crate) token: String,
    #[serde(flatten)]
    pub(crate) about: Token,
}

/// A token that was made through the API.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Token {
    pub(crate) name: String,
    pub(crate) role: Role,
    /// It sees and reaches only the nodes with one of these tags. Null for every node.
    pub(crate) tag_list: Option<Vec<String>>,
    /// The name of the token that made it.
    pub(crate) created_by: String,
    #[schema(format = DateTime)]
    pub(crate) created_at: String,
    #[schema(format = DateTime)]
    pub(crate) expires_at: Option<String>,
    pub(crate) expired: bool,
}

/// The token that a request came with.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Identity {
    /// Those from the server's flags and files are `server:1`, `server:2` and so on.
    pub(crate) name: String,
    pub(crate) role: Role,
    /// Present if it sees and reaches only the nodes with one of these tags.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tag_list: Option<Vec<String>>,
    #[schema(format = DateTime)]
    pub(crate) expires_at: Option<String>,
}

/// A request to change something, to read results, a config or a file, or one that was refused.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct AuditEntry {
    pub(crate) id: i64,
    #[schema(format = DateTime)]
    pub(crate) at: String,
    pub(crate) token_name: String,
    pub(crate) role: Role,
    /// The tags that the token was held to, if any.
    pub(crate) tag_list: Option<Vec<String>>,
    /// Where the connection came from.
    pub(crate) address: String,
    /// The last 8 addresses in `X-Forwarded-For`, with `, ` between them. Believe only those that
    /// your proxies added, at the end.
    pub(crate) forwarded_for: Option<String>,
    /// The route's `operationId`.
    pub(crate) action: String,
    pub(crate) method: String,
    pub(crate) path: String,
    /// Those of the body's fields that the route knows. If it changed nothing, each is cut short
    /// after 1,000 bytes.
    #[schema(value_type = Option<Object>)]
    pub(crate) request: Option<Box<RawValue>>,
    pub(crate) outcome: AuditOutcome,
    /// The HTTP status of the reply, if that was recorded.
    pub(crate) status: Option<u16>,
    pub(crate) error: Option<String>,
    /// The query or carve that the request made.
    #[schema(format = "uuid")]
    pub(crate) query_id: Option<String>,
    /// That query's SQL.
    pub(crate) sql: Option<String>,
    /// How many nodes that query is for.
    pub(crate) nodes: Option<u64>,
    /// The query or carve whose id is in `path`, if the trail still has the entry that made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) about: Option<AuditSubject>,
    /// The host names, by id, of the first 20 nodes that `path` or `request` has by id.
    #[serde(default, skip_serializing_if = "NodeNames::is_empty")]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub(crate) node_names: NodeNames,
    /// How many later requests of this token failed with the same action and status, and got no
    /// entry because it had had 25 in a day.
    pub(crate) repeats: u64,
    /// When the last of those came.
    #[schema(format = DateTime)]
    pub(crate) repeated_at: Option<String>,
}

/// An earlier query or carve that a request was about.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct AuditSubject {
    /// The first 1,000 characters of its SQL.
    pub(crate) sql: String,
    /// A carve's path.
    pub(crate) file: Option<String>,
}

/// What came of a request: it was `done`, `refused` for its role, or `failed` and changed nothing.
/// It is `unknown` while under way, and if a fault cut it short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum AuditOutcome {
    Done,
    Refused,
    Failed,
    Unknown,
}

impl fmt::Display for AuditOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
