use std::{fmt, time::SystemTime};

use crate::{Cursor, Error, ErrorKind, NodeId, Outcome, QueryId, Scope};

/// Where a query stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum QueryState {
    /// Some targets have yet to answer, and still get it at each check-in. A standing query also runs
    /// while none has.
    Running,
    /// Every target has answered. Adding nodes before it expires makes it run again. A standing query
    /// gets here only when its time has run out.
    Completed,
    /// Its time ran out before every target answered, or before it had any.
    Expired,
    /// It was cancelled while it was running.
    Cancelled,
}

impl fmt::Display for QueryState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Expired => "expired",
            Self::Cancelled => "cancelled",
        })
    }
}

/// A query and its progress.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueryStatus {
    pub(crate) seq: i64,
    pub(crate) id: QueryId,
    pub(crate) name: Option<String>,
    pub(crate) sql: String,
    pub(crate) target: Option<String>,
    pub(crate) rerun_of: Option<QueryId>,
    pub(crate) reruns: Vec<QueryId>,
    pub(crate) is_standing: bool,
    pub(crate) made_within: Scope,
    pub(crate) reaches_outside: bool,
    pub(crate) state: QueryState,
    pub(crate) created_by: Option<String>,
    pub(crate) created_at: SystemTime,
    pub(crate) expires_at: SystemTime,
    pub(crate) expected: u64,
    pub(crate) succeeded: u64,
    pub(crate) failed: u64,
}

impl QueryStatus {
    /// The query's id.
    pub fn id(&self) -> QueryId {
        self.id
    }

    /// This query's place in any listing of queries.
    pub fn cursor(&self) -> Cursor {
        Cursor(self.seq)
    }

    /// The SQL that nodes run.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// What it was [named](crate::NewQuery::named), if anything.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// How its nodes were chosen, as the JSON that was [given](crate::NewQuery::targeted_as).
    pub fn target(&self) -> Option<&str> {
        self.target.as_deref()
    }

    /// The query that it repeats, which may since have been purged.
    pub fn rerun_of(&self) -> Option<QueryId> {
        self.rerun_of
    }

    /// The newest 20 of the queries that repeat it, newest first.
    /// [`QueryFilter::reruns_of`](crate::QueryFilter::reruns_of) finds them all.
    pub fn reruns(&self) -> &[QueryId] {
        &self.reruns
    }

    /// Whether it also goes to the nodes that come to match its target.
    pub fn is_standing(&self) -> bool {
        self.is_standing
    }

    /// Whether it was made outside the [scope](crate::SqlStore::within) that it was read in, and has
    /// targets there or may yet get some.
    pub fn reaches_outside(&self) -> bool {
        self.reaches_outside
    }

    /// Where it stands.
    pub fn state(&self) -> QueryState {
        self.state
    }

    /// Who asked, if that was given.
    pub fn created_by(&self) -> Option<&str> {
        self.created_by.as_deref()
    }

    /// When it was created. Like every stored time, this is on the database's clock.
    pub fn created_at(&self) -> SystemTime {
        self.created_at
    }

    /// When it stops being offered, at the latest.
    pub fn expires_at(&self) -> SystemTime {
        self.expires_at
    }

    /// How many nodes it targets.
    pub fn expected(&self) -> u64 {
        self.expected
    }

    /// How many have a result: those that succeeded, and those that failed.
    pub fn answered(&self) -> u64 {
        self.succeeded + self.failed
    }

    /// How many answered with no error, whether or not with any row.
    pub fn succeeded(&self) -> u64 {
        self.succeeded
    }

    /// How many answered with an error.
    pub fn failed(&self) -> u64 {
        self.failed
    }
}

/// One node's answer to a query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueryResult {
    pub(crate) cursor: Cursor,
    pub(crate) node: NodeId,
    pub(crate) answered_at: SystemTime,
    pub(crate) outcome: Outcome,
}

impl QueryResult {
    /// The node that answered.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// When the answer was stored.
    pub fn answered_at(&self) -> SystemTime {
        self.answered_at
    }

    /// The rows, or the error.
    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    /// This result's place in the listing. Asking for the results after the last one seen
    /// follows a running query without missing or repeating any.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }
}

/// One of the nodes that a query is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueryTarget {
    pub(crate) node: NodeId,
    pub(crate) state: TargetState,
    pub(crate) is_removed: bool,
}

impl QueryTarget {
    /// The node.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// What it has answered.
    pub fn state(&self) -> TargetState {
        self.state
    }

    /// Whether it has been removed from the node registry, and so can be asked nothing more.
    pub fn is_removed(&self) -> bool {
        self.is_removed
    }
}

/// What a query's target has answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TargetState {
    /// Nothing, whether or not the query is still running.
    Unanswered,
    /// Rows.
    Succeeded,
    /// An error.
    Failed,
}

pub(super) fn no_such_query(id: QueryId) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no query {id}"))
}
