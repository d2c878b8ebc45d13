//! Counts over a query's results.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Which values come first: those on the most nodes, or those on the fewest.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Order {
    #[default]
    Common,
    Rare,
}

/// How many nodes have each value of some columns, among the results so far.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Counts {
    /// The columns that it counts by.
    pub(crate) columns: Vec<String>,
    pub(crate) items: Vec<ValueCount>,
    /// How many values were counted. It is more than the items if `limit` cut those short.
    pub(crate) distinct: u64,
    /// How many nodes the query targets: those that are `counted`, and those `not_covered`.
    pub(crate) expected: u64,
    /// How many nodes have rows that are all counted.
    pub(crate) counted: u64,
    pub(crate) not_covered: NotCovered,
    /// How many rows are in no value's count. They are on the nodes under `no_column` and `truncated`.
    pub(crate) rows_not_counted: u64,
    /// How many of the results are `contested`, and so may stand for several machines.
    pub(crate) contested: u64,
    /// Up to 100 columns of the first result that lacks one of those to count by.
    pub(crate) columns_seen: Vec<String>,
}

/// One value, or one combination of values, and who has it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct ValueCount {
    /// One for each column. Null counts as the empty text, and any other value but a string as its JSON.
    pub(crate) values: Vec<String>,
    /// How many nodes have at least one such row.
    pub(crate) nodes: u64,
    /// How many such rows they have between them.
    pub(crate) rows: u64,
    /// The first five of those nodes to answer.
    pub(crate) node_ids: Vec<i64>,
}

/// The nodes that a count does not cover, each under one cause.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct NotCovered {
    /// They have not answered.
    pub(crate) unanswered: u64,
    /// They answered with an error.
    pub(crate) failed: u64,
    /// They answered with no rows.
    pub(crate) no_rows: u64,
    /// They have a row that lacks one of the columns. Their other rows are counted.
    pub(crate) no_column: u64,
    /// They have a row whose value came after the first 100,000 distinct values, or the first 16 MiB
    /// of them. Their other rows are counted.
    pub(crate) truncated: u64,
}

/// A node that has a value.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct ValueHolder {
    pub(crate) node_id: i64,
    pub(crate) host_identifier: String,
    pub(crate) hostname: String,
    /// How many of its rows have it.
    pub(crate) rows: u64,
    /// Present if its result is `contested`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) contested: bool,
}
