//! Reading open work, for check-ins and for repair.

use std::{collections::HashMap, sync::Arc, time::Duration};

use dispatch_database::TIMEOUT;
use dispatch_merge::RoundTrip;

use super::{
    database::{Database, Purpose, overloaded, shared_read_limit},
    operations::links::OpenLink,
    page::first_after,
};
use crate::{
    Error, NodeId, PendingQuery, Revision,
    task::{READ_LIMIT, within},
};

pub(super) struct CheckIn {
    node: NodeId,
    /// How long its caller will wait.
    limit: Duration,
}

impl CheckIn {
    pub(super) fn new(node: NodeId) -> Self {
        Self { node, limit: READ_LIMIT.try_get().unwrap_or(TIMEOUT) }
    }
}

/// Reads the pending queries of many nodes at once.
pub(super) struct ReadPending(pub(super) Arc<Database>);

impl RoundTrip for ReadPending {
    type Request = CheckIn;
    type Reply = Vec<PendingQuery>;
    type Error = Error;

    async fn run(&self, check_ins: Vec<CheckIn>) -> Result<Vec<Vec<PendingQuery>>, Error> {
        let nodes: Vec<_> = check_ins.iter().map(|check_in| check_in.node).collect();
        let limit = shared_read_limit(check_ins.iter().map(|check_in| check_in.limit).max());
        within(limit, READ_LIMIT.scope(limit, read_pending(&self.0, &nodes))).await
    }

    fn overloaded(&self) -> Error {
        overloaded()
    }
}

async fn read_pending(db: &Database, nodes: &[NodeId]) -> Result<Vec<Vec<PendingQuery>>, Error> {
    let mut connection = db.connection(Purpose::CheckIn).await?;
    let mut links = connection.open_links(nodes).await?;
    links.sort_unstable_by_key(|link| (link.node, link.query));

    // Not a join, which would send a query's SQL once for each node.
    let mut linked: Vec<_> = links.iter().map(|link| link.query).collect();
    linked.sort_unstable();
    linked.dedup();
    let mut queries = HashMap::new();
    if !linked.is_empty() {
        queries.extend(connection.offered_queries(linked).await?);
    }

    let pending_query = |link: &OpenLink| match link.recalled() {
        Some(id) => Some(PendingQuery::recall(id)),
        None => Some(queries.get(&link.query)?.with_overrun(link.overrun.is_some())),
    };
    let pending = |&node: &NodeId| {
        let from_first = &links[links.partition_point(|link| link.node < node)..];
        let own = from_first.iter().take_while(|link| link.node == node);
        own.filter_map(pending_query).collect()
    };
    Ok(nodes.iter().map(pending).collect())
}

pub(super) async fn nodes(
    db: &Database,
    since: Revision,
    after: Option<NodeId>,
    limit: usize,
) -> Result<Vec<NodeId>, Error> {
    let Some(from) = first_after(after).filter(|_| limit > 0) else { return Ok(Vec::new()) };
    let mut connection = db.connection(Purpose::Repair).await?;
    if since <= Revision::ZERO {
        return connection.waiting_nodes(from, limit).await;
    }
    let mut nodes = connection.nodes_linked_since(since, from, limit).await?;
    nodes.dedup();
    Ok(nodes)
}
