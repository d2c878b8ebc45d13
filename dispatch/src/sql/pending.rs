//! Reading open work, for check-ins and for repair.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use dispatch_database::TIMEOUT;
use dispatch_merge::{Merger, RoundTrip};

use super::{
    database::{Connection, Database, Purpose, overloaded, shared_read_limit},
    operations::{
        links::OpenLink,
        queries::{QueryHead, Seq},
    },
    page::first_after,
    suspects,
};
use crate::{
    Error, NodeId, PendingQuery, QueryId, Revision,
    task::{READ_LIMIT, within},
};

/// Under a limit on each node, check-ins that share a read load about this much SQL between them.
const BYTES_AT_A_TIME: u64 = 4 << 20;

/// The most that a check-in returns. Its first query goes whatever its size.
#[derive(Clone, Copy, Debug)]
pub(super) struct NodeLimit {
    pub(super) queries: usize,
    pub(super) bytes: u64,
}

/// What a check-in asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// The queries to offer next.
    Offer,
    /// Every query, with no SQL.
    Outline,
}

pub(super) struct CheckIn {
    node: NodeId,
    scope: Scope,
    passed_over: Vec<QueryId>,
    /// How long its caller will wait.
    limit: Duration,
}

pub(super) async fn check_in(
    check_ins: &Merger<ReadPending>,
    node: NodeId,
    scope: Scope,
    passed_over: &[QueryId],
) -> Result<Vec<PendingQuery>, Error> {
    let limit = READ_LIMIT.try_get().unwrap_or(TIMEOUT);
    loop {
        let check_in = CheckIn { node, scope, passed_over: passed_over.to_vec(), limit };
        if let Some(pending) = check_ins.call(check_in).await? {
            return Ok(pending);
        }
    }
}

/// Reads the pending queries of many nodes at once.
pub(super) struct ReadPending {
    pub(super) db: Arc<Database>,
    pub(super) node_limit: Option<NodeLimit>,
}

impl RoundTrip for ReadPending {
    type Request = CheckIn;
    /// `None` if the others left no room for its SQL, and it must ask again.
    type Reply = Option<Vec<PendingQuery>>;
    type Error = Error;

    async fn run(&self, check_ins: Vec<CheckIn>) -> Result<Vec<Self::Reply>, Error> {
        let limit = shared_read_limit(check_ins.iter().map(|check_in| check_in.limit).max());
        within(limit, READ_LIMIT.scope(limit, self.read(&check_ins))).await
    }

    fn overloaded(&self) -> Error {
        overloaded()
    }
}

type Heads = HashMap<Seq, QueryHead>;

/// The links that each check-in is answered with, and the queries whose SQL that still needs.
struct Allotment<'a> {
    replies: Vec<Option<Vec<&'a OpenLink>>>,
    unloaded: BTreeSet<Seq>,
}

impl ReadPending {
    async fn read(&self, check_ins: &[CheckIn]) -> Result<Vec<Option<Vec<PendingQuery>>>, Error> {
        let nodes: Vec<_> = check_ins.iter().map(|check_in| check_in.node).collect();
        let mut connection = self.db.connection(Purpose::CheckIn).await?;
        let mut links = connection.open_links(&nodes).await?;
        links.sort_unstable_by_key(|link| (link.node, link.query));

        // Not a join, which would send a query's SQL once for each node. Short texts come at once,
        // so that most reads end here.
        let linked: BTreeSet<_> = links.iter().map(|link| link.query).collect();
        let share = |limit: NodeLimit| limit.bytes / linked.len().max(1) as u64;
        let mut heads = read_heads(&mut connection, &linked, self.node_limit.map(share)).await?;

        // A query that has ended meanwhile gives up its place, or its node might seem to have none.
        let mut allotment = self.allot(check_ins, &links, &heads);
        while !allotment.unloaded.is_empty() {
            let loaded = read_heads(&mut connection, &allotment.unloaded, None).await?;
            heads.retain(|query, _| !allotment.unloaded.contains(query));
            heads.extend(loaded.into_iter().filter(|(_, head)| head.sql.is_some()));
            allotment = self.allot(check_ins, &links, &heads);
        }

        let reply = |(check_in, links): (&CheckIn, Option<Vec<&OpenLink>>)| {
            let queries = links?.into_iter().map(|link| pending(link, &heads, check_in.scope));
            Some(queries.collect())
        };
        Ok(check_ins.iter().zip(allotment.replies).map(reply).collect())
    }

    fn allot<'a>(
        &self,
        check_ins: &[CheckIn],
        links: &'a [OpenLink],
        heads: &Heads,
    ) -> Allotment<'a> {
        let mut allotment = Allotment { replies: Vec::new(), unloaded: BTreeSet::new() };
        let mut counted = BTreeSet::new();
        let mut bytes = 0;
        for &CheckIn { node, scope, ref passed_over, .. } in check_ins {
            let from_first = &links[links.partition_point(|link| link.node < node)..];
            let own = from_first.iter().take_while(|link| link.node == node);
            let recalls = own.clone().filter(|link| link.recalled().is_some());
            let is_wanted = |head: &QueryHead| !passed_over.contains(&head.id);
            let mut queries: Vec<_> =
                own.filter(|link| heads.get(&link.query).is_some_and(is_wanted)).collect();
            if scope == Scope::Offer {
                queries = self.within_limit(suspects::next_offer(queries), heads);
                let is_full = self.node_limit.is_some() && bytes >= BYTES_AT_A_TIME;
                if is_full && queries.iter().any(|link| !counted.contains(&link.query)) {
                    allotment.replies.push(None);
                    continue;
                }
                for link in queries.iter().filter(|link| counted.insert(link.query)) {
                    let head = &heads[&link.query];
                    bytes += head.bytes;
                    allotment.unloaded.extend(head.sql.is_none().then_some(link.query));
                }
            }
            allotment.replies.push(Some(recalls.chain(queries).collect()));
        }
        allotment
    }

    fn within_limit<'a>(&self, mut links: Vec<&'a OpenLink>, heads: &Heads) -> Vec<&'a OpenLink> {
        let Some(limit) = self.node_limit else { return links };
        let mut bytes = 0;
        let fitting = links.iter().take(limit.queries).take_while(|link| {
            bytes += heads[&link.query].bytes;
            bytes <= limit.bytes
        });
        links.truncate(fitting.count().max(1));
        links
    }
}

async fn read_heads(
    connection: &mut Connection<'_>,
    queries: &BTreeSet<Seq>,
    longest: Option<u64>,
) -> Result<Heads, Error> {
    if queries.is_empty() {
        return Ok(Heads::new());
    }
    let queries = queries.iter().copied().collect();
    Ok(connection.query_heads(queries, longest.unwrap_or(u64::MAX)).await?.into_iter().collect())
}

fn pending(link: &OpenLink, heads: &Heads, scope: Scope) -> PendingQuery {
    if let Some(id) = link.recalled() {
        return PendingQuery::recall(id);
    }
    let head = &heads[&link.query];
    let sql = head.sql.clone().filter(|_| scope == Scope::Offer).unwrap_or_default();
    PendingQuery::new(head.id, sql)
        .with_overrun(link.overrun.is_some())
        .with_unanswered(link.unanswered.offers, suspects::is_hopeless(link.unanswered))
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
