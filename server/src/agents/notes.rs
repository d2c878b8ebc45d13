//! Notes: how every instance learns which queries a node's link was too slow for.
//!
//! A note is a query for that node alone, which the server makes and answers itself, and never
//! offers. It so comes with the node's next check-in on any instance, and costs idle ones nothing.

use std::collections::BTreeSet;

use dispatch_queries::{Error, NewQuery, NodeId, Outcome, PendingQuery, QueryId};
use futures_util::future::try_join_all;

use super::state::Agents;

/// SQL with no rows. An older server offers a note as it would any query, so a note is this too.
pub(super) const NOTHING: &str = "SELECT 1 WHERE 0";
const OPENING: &str = "SELECT 1 WHERE 0 -- The node's link was too slow for these queries:";
const MOST_FOR_A_NODE: usize = 8;

/// What is pending for a node, with the notes set apart.
pub(super) struct Backlog {
    queries: Vec<PendingQuery>,
    notes: Vec<Note>,
}

struct Note {
    id: QueryId,
    about: BTreeSet<QueryId>,
}

impl Backlog {
    pub(super) fn of(mut queries: Vec<PendingQuery>) -> Self {
        let notes = queries.extract_if(.., |query| query.sql().starts_with(OPENING)).map(|note| {
            let ids = note.sql()[OPENING.len()..].split(' ').filter_map(|id| id.parse().ok());
            Note { id: note.id(), about: ids.collect() }
        });
        let notes = notes.collect();
        Self { queries, notes }
    }

    pub(super) async fn read(agents: &Agents, node: NodeId) -> Result<Self, Error> {
        agents.services.queries.node_queries(node).await.map(Self::of)
    }

    /// Oldest first.
    pub(super) fn queries(&self) -> &[PendingQuery] {
        &self.queries
    }

    pub(super) fn is_pending(&self, id: QueryId) -> bool {
        self.queries.iter().any(|query| query.id() == id)
    }

    pub(super) fn is_noted(&self, id: QueryId) -> bool {
        self.notes.iter().any(|note| note.about.contains(&id))
    }

    /// The queries whose results the agent may still be sending, though they can no longer count.
    pub(super) fn unwanted(&self) -> BTreeSet<QueryId> {
        let noted = self.notes.iter().flat_map(|note| &note.about).copied();
        noted.filter(|&id| !self.is_pending(id)).collect()
    }

    /// Makes a note of these queries, unless there is one.
    pub(super) async fn note(
        &self,
        agents: &Agents,
        node: NodeId,
        ids: &[QueryId],
    ) -> Result<(), Error> {
        let is_needed = ids.iter().any(|&id| !self.is_noted(id));
        if is_needed && self.notes.len() < MOST_FOR_A_NODE && agents.overruns.may_note(node) {
            let sql = ids.iter().fold(OPENING.to_owned(), |sql, id| sql + " " + &id.to_string());
            let note = NewQuery::new(sql).created_by("qdispatch");
            agents.services.queries.create(note, &[node]).await?;
        }
        Ok(())
    }

    /// For when the agent has discarded all its results.
    pub(super) async fn close_notes(&self, agents: &Agents, node: NodeId) -> Result<(), Error> {
        close(agents, node, self.notes.iter()).await
    }

    /// Closes those that are about no pending query.
    pub(super) async fn close_spent_notes(
        &self,
        agents: &Agents,
        node: NodeId,
    ) -> Result<(), Error> {
        let is_spent = |note: &&Note| !note.about.iter().any(|&id| self.is_pending(id));
        close(agents, node, self.notes.iter().filter(is_spent).collect::<Vec<_>>()).await
    }
}

async fn close(
    agents: &Agents,
    node: NodeId,
    notes: impl IntoIterator<Item = &Note>,
) -> Result<(), Error> {
    let (queries, no_rows) = (&agents.services.queries, Outcome::from_rows("[]")?);
    let reports = notes.into_iter().map(|note| queries.report(node, note.id, no_rows.clone()));
    try_join_all(reports).await.map(drop)
}
