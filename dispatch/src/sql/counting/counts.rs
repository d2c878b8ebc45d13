//! What a count comes to.

use crate::{Cursor, NodeId};

/// How many nodes have each value of some columns, and how many nodes that leaves out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counts {
    pub(super) values: Vec<ValueCount>,
    pub(super) coverage: Coverage,
    pub(super) rows_not_counted: u64,
    pub(super) columns_seen: Vec<String>,
    pub(super) read_to: Cursor,
}

impl Counts {
    /// Those on the most nodes come first, then those in the most rows, then the first in text.
    pub fn values(&self) -> &[ValueCount] {
        &self.values
    }

    /// Which of the query's nodes the counts cover.
    pub fn coverage(&self) -> Coverage {
        self.coverage
    }

    /// How many rows are in no value's count, because they lack one of the columns or came after the
    /// limit on values.
    pub fn rows_not_counted(&self) -> u64 {
        self.rows_not_counted
    }

    /// Up to 100 columns of the first result that lacks one of those to count by. Empty if none does.
    pub fn columns_seen(&self) -> &[String] {
        &self.columns_seen
    }

    /// The cursor of the last result that was looked at.
    pub fn read_to(&self) -> Cursor {
        self.read_to
    }
}

/// One value, or one combination of values, and who has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueCount {
    pub(super) values: Vec<String>,
    pub(super) nodes: u64,
    pub(super) rows: u64,
    pub(super) first_nodes: Vec<NodeId>,
}

impl ValueCount {
    /// One for each column, in their order.
    pub fn values(&self) -> &[String] {
        &self.values
    }

    /// How many nodes have at least one such row.
    pub fn nodes(&self) -> u64 {
        self.nodes
    }

    /// How many such rows they have between them.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The first five of those nodes to answer. [`nodes_with_values`](crate::SqlStore::nodes_with_values)
    /// gives them all.
    pub fn first_nodes(&self) -> &[NodeId] {
        &self.first_nodes
    }
}

/// A query's nodes, each in exactly one of these counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coverage {
    /// They have rows, and every one is counted.
    pub counted: u64,
    /// They have not answered.
    pub unanswered: u64,
    /// They answered with an error.
    pub failed: u64,
    /// They answered with no rows.
    pub no_rows: u64,
    /// They have a row that lacks one of the columns. Their other rows are counted.
    pub no_column: u64,
    /// They have a row whose value came after the limit on values. Their other rows are counted.
    pub truncated: u64,
}
