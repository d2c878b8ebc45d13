//! Queries and their results.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{Doubts, NodeNames, Targets};

/// A query to create, and the nodes that it is for.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CreateQuery {
    /// The SQL for the nodes to run, in at most 1 MiB of UTF-8. It must have a statement, and only
    /// one may return rows.
    #[schema(min_length = 1, max_length = 1048576)]
    #[schema(pattern = r"^[\s\x85]*[^\s\x85\x00][^\x00]*$")]
    pub(crate) query: String,
    #[serde(flatten)]
    pub(crate) targets: Targets,
    /// Refuses with 409 unless exactly so many nodes match, as when a check showed that count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) expect_nodes: Option<u64>,
    /// The seconds for which to offer the query. A day by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 31536000)]
    pub(crate) expires_in: Option<u64>,
    /// Who is asking, in at most 256 bytes of UTF-8. It is a label, and is not checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 256)]
    #[schema(pattern = r"^[\s\x85]*[^\s\x85\x00][^\x00]*$")]
    pub(crate) created_by: Option<String>,
    /// What to call the query, in at most 256 bytes of UTF-8. It need not be unique.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 256)]
    #[schema(pattern = r"^[\s\x85]*[^\s\x85\x00][^\x00]*$")]
    pub(crate) name: Option<String>,
    /// Also sends it to each node that comes to match before it expires or is cancelled. It then
    /// runs until that time, and may start with no node, or name a host that has yet to enrol.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) standing: bool,
}

/// Which of an earlier query's targets to ask again.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RerunQuery {
    /// Only the targets in one of these states. All of them by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 1)]
    pub(crate) on: Option<Vec<TargetProblem>>,
    /// Refuses with 409 unless exactly so many nodes would be asked. Removed ones would not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) expect_nodes: Option<u64>,
    /// The seconds for which to offer the query. By default, as many as for the earlier one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 31536000)]
    pub(crate) expires_in: Option<u64>,
    /// Who is asking, in at most 256 bytes of UTF-8. It is a label, and is not checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 256)]
    #[schema(pattern = r"^[\s\x85]*[^\s\x85\x00][^\x00]*$")]
    pub(crate) created_by: Option<String>,
    /// What to call the query, in at most 256 bytes of UTF-8. By default, what the earlier one is.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 256)]
    #[schema(pattern = r"^[\s\x85]*[^\s\x85\x00][^\x00]*$")]
    pub(crate) name: Option<String>,
}

/// Why a query has no rows from a target: it answered with an error, or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum TargetProblem {
    Failed,
    Unanswered,
}

impl fmt::Display for TargetProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A new query, and why it may not do what was meant.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct CreatedQuery {
    #[serde(flatten)]
    pub(crate) query: Query,
    #[serde(flatten)]
    pub(crate) doubts: Doubts,
    /// Present if an earlier request with the same `Idempotency-Key` created the query.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) replayed: bool,
}

/// A query and its progress.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Query {
    #[schema(format = "uuid")]
    pub(crate) id: String,
    /// The SQL that the nodes run.
    pub(crate) query: String,
    pub(crate) name: Option<String>,
    pub(crate) status: Status,
    /// The target's fields as they were given, or for a rerun those of the first query. Null if the
    /// program that made it did not record them, and for a team if it was made outside.
    pub(crate) target: Option<Targets>,
    /// The host names, by id, of the first 20 nodes that `target` has by id.
    #[serde(default, skip_serializing_if = "NodeNames::is_empty")]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub(crate) node_names: NodeNames,
    /// Present if its maker reached only the nodes with one of these tags, which narrowed `target`.
    /// A team sees it only if it has all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) team: Option<Vec<String>>,
    /// Whether it also goes to each node that comes to match, so that `expected` can grow.
    pub(crate) standing: bool,
    /// The query that this one repeats. Its counts are then only of the nodes that were asked again.
    #[schema(format = "uuid")]
    pub(crate) rerun_of: Option<String>,
    /// The `on` of the rerun that made it, if it had one.
    pub(crate) rerun_on: Option<Vec<TargetProblem>>,
    /// The ids of the newest 20 queries that repeat this one. The list's `rerun_of` finds them all.
    pub(crate) reruns: Vec<String>,
    /// The label that its client gave, which is not checked.
    pub(crate) created_by: Option<String>,
    /// The name of the token that made it. Null if a program that keeps no audit trail did.
    pub(crate) token_name: Option<String>,
    #[schema(format = DateTime)]
    pub(crate) created_at: String,
    #[schema(format = DateTime)]
    pub(crate) expires_at: String,
    /// How many nodes it targets.
    pub(crate) expected: u64,
    /// How many have a result: those that succeeded, and those that failed.
    pub(crate) answered: u64,
    /// How many answered with no error, whether or not with any row.
    pub(crate) succeeded: u64,
    /// How many answered with an error.
    pub(crate) failed: u64,
    /// Present if its maker was warned that it may not do what was meant. The reply to a create has
    /// the same fields at its top level instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) doubts: Option<Doubts>,
}

/// Where a query stands. Only a running one is offered to nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    Running,
    Completed,
    Expired,
    Cancelled,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One node's answer: `rows` or `error`, and the other is null.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct QueryResult {
    /// Pass the last one seen as `after`, to follow a running query without repeats.
    pub(crate) cursor: String,
    pub(crate) node_id: i64,
    pub(crate) host_identifier: String,
    /// The name that the node had when it answered.
    pub(crate) hostname: String,
    #[schema(format = DateTime)]
    pub(crate) answered_at: String,
    /// The rows, as the node sent them.
    #[schema(value_type = Option<Vec<Object>>)]
    pub(crate) rows: Option<Box<RawValue>>,
    pub(crate) error: Option<String>,
    /// Present if the node was `contested` then, or is now. Only one of its machines has answered.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) contested: bool,
}

/// The results that have at least one row, or those that are errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Only {
    Rows,
    Failed,
}

/// One page of a query's results.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct ResultPage {
    pub(crate) items: Vec<QueryResult>,
    /// The `after` for the following page, or null on the last.
    pub(crate) next: Option<String>,
    /// With `only`: the cursor of the last result that was looked at. Pass it as `after` to follow
    /// a running query, so that those that were passed over are not read again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) read_to: Option<String>,
    /// With `only`: how many of the results that were looked at, listed or not, are `contested`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) contested: Option<u64>,
}

/// A target that has not answered.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct PendingNode {
    pub(crate) node_id: i64,
    pub(crate) host_identifier: String,
    pub(crate) hostname: String,
    /// It can be a few minutes behind. Null for an id that never enrolled.
    #[schema(format = DateTime)]
    pub(crate) last_seen: Option<String>,
}
