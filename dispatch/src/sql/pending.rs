//! Reading open work, for check-ins and for repair.

use std::{collections::HashMap, sync::Arc};

use dispatch_cache_core::merge::RoundTrip;

use super::{
    database::{Connection, Database, Lane, TIMEOUT, overloaded},
    statement::sql,
};
use crate::{Error, NodeId, PendingQuery, Revision, task::within};

/// Reads the pending queries of many nodes at once.
pub(super) struct ReadPending(pub(super) Arc<Database>);

impl RoundTrip for ReadPending {
    type Request = NodeId;
    type Reply = Vec<PendingQuery>;
    type Error = Error;

    async fn run(&self, nodes: Vec<NodeId>) -> Result<Vec<Vec<PendingQuery>>, Error> {
        within(TIMEOUT, read_pending(&self.0, &nodes)).await
    }

    fn overloaded(&self) -> Error {
        overloaded()
    }
}

async fn read_pending(db: &Database, nodes: &[NodeId]) -> Result<Vec<Vec<PendingQuery>>, Error> {
    let mut connection = db.connection(Lane::CheckIn).await?;
    let open_links = sql!(
        "SELECT node_id, query_seq FROM dispatch_links
        WHERE node_id IN $1 AND expires_at > {now} ORDER BY node_id, query_seq",
        nodes
    );
    let mut links = HashMap::<NodeId, Vec<i64>>::new();
    for mut row in connection.fetch(open_links).await? {
        links.entry(row.get()?).or_default().push(row.get()?);
    }

    // Not a join, which would send a query's SQL once for each node.
    let mut queries = HashMap::<i64, PendingQuery>::new();
    if !links.is_empty() {
        let mut linked: Vec<i64> = links.values().flatten().copied().collect();
        linked.sort_unstable();
        linked.dedup();
        let texts =
            "SELECT seq, id, sql_text FROM dispatch_queries WHERE seq IN $1 AND cancelled = 0";
        for mut row in connection.fetch(sql!(texts, linked)).await? {
            queries.insert(row.get()?, PendingQuery::new(row.get()?, row.get::<String>()?));
        }
    }

    let pending = |node| links.get(node).into_iter().flatten().filter_map(|seq| queries.get(seq));
    Ok(nodes.iter().map(|node| pending(node).cloned().collect()).collect())
}

pub(super) async fn newest_revision(db: &Database) -> Result<Revision, Error> {
    let mut connection = db.connection(Lane::Repair).await?;
    let mut row = connection.one(sql!("SELECT revision FROM dispatch_state WHERE id = 1")).await?;
    row.get().map(Revision::new)
}

pub(super) async fn nodes(
    db: &Database,
    since: Revision,
    after: Option<NodeId>,
    limit: usize,
) -> Result<Vec<NodeId>, Error> {
    let mut connection = db.connection(Lane::Repair).await?;
    if since > Revision::ZERO {
        return linked_nodes(&mut connection, Batches::Since(since), after, limit).await;
    }
    let Some(from) = first_after(after).filter(|_| limit > 0) else { return Ok(Vec::new()) };
    // Hops from each waiting node to the next, so a node with many links costs no more than one.
    let waiting_nodes = sql!(
        "WITH RECURSIVE waiting(node_id, nth) AS (
            SELECT (SELECT node_id FROM dispatch_links
                WHERE node_id >= $1 AND expires_at > {now} ORDER BY node_id LIMIT 1), 1
            UNION ALL
            SELECT (SELECT link.node_id FROM dispatch_links link
                WHERE link.node_id > waiting.node_id AND link.expires_at > {now}
                ORDER BY link.node_id LIMIT 1), nth + 1
            FROM waiting WHERE node_id IS NOT NULL AND nth < $2)
        SELECT node_id FROM waiting WHERE node_id IS NOT NULL ORDER BY node_id",
        from,
        limit,
    );
    connection.column(waiting_nodes).await
}

#[derive(Clone, Copy)]
pub(super) enum Batches {
    Since(Revision),
    OfQuery(i64),
}

/// A page of the nodes that still have a link from these batches.
pub(super) async fn linked_nodes(
    connection: &mut Connection<'_>,
    batches: Batches,
    after: Option<NodeId>,
    limit: usize,
) -> Result<Vec<NodeId>, Error> {
    let Some(from) = first_after(after) else { return Ok(Vec::new()) };
    let (condition, value) = match batches {
        Batches::Since(revision) => ("batch.revision > $1", revision.get()),
        Batches::OfQuery(seq) => ("batch.query_seq = $1", seq),
    };
    let text = connection.database().driver.syntax().linked_nodes.replace("{batches}", condition);
    let mut nodes = connection.column(sql!(text, value, from, limit)).await?;
    nodes.dedup();
    Ok(nodes)
}

/// The least id of a page, as an inclusive bound: no exclusive one would admit `i64::MIN`.
pub(super) fn first_after(after: Option<NodeId>) -> Option<i64> {
    after.map_or(Some(i64::MIN), |node| node.get().checked_add(1))
}
