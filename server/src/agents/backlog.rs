//! What a check-in finds for a node, with what is known of its overruns.

use dispatch_queries::{PendingQuery, QueryId};

pub(super) struct Backlog {
    queries: Vec<PendingQuery>,
    recalled: Vec<QueryId>,
}

impl Backlog {
    pub(super) fn of(mut queries: Vec<PendingQuery>) -> Self {
        let recalls = queries.extract_if(.., |query| query.is_recall());
        let recalled = recalls.map(|recall| recall.id()).collect();
        Self { queries, recalled }
    }

    /// Those that wait for the node, oldest first.
    pub(super) fn queries(&self) -> &[PendingQuery] {
        &self.queries
    }

    /// The queries whose results the agent may still be sending, though they can no longer count.
    pub(super) fn recalled(&self) -> &[QueryId] {
        &self.recalled
    }

    /// Every query that the node has overrun on, whether it still waits or was recalled.
    pub(super) fn overrun(&self) -> Vec<QueryId> {
        let marked = self.queries.iter().filter(|query| query.has_overrun());
        marked.map(PendingQuery::id).chain(self.recalled.iter().copied()).collect()
    }

    pub(super) fn is_pending(&self, id: QueryId) -> bool {
        self.queries.iter().any(|query| query.id() == id)
    }
}
