//! Freeing a node whose link is too slow for a result or a query.
//!
//! osqueryd gives a request 16 s, and then starts it again, for ever. One overrun may be a passing
//! fault, so it is only recorded, where every instance sees it at the node's next check-in. At the
//! second, the query fails for that node.
//!
//! The agent must then be made to drop the result, and there are two ways. It discards all its
//! results at an acknowledgement, which we can send early, but it reads that only once it has sent
//! everything. And it sends only its latest result under each id, so the query is recalled: the next
//! read offers the same id with SQL that has no rows. Whatever the agent discards that is still
//! pending is offered again.

use std::{sync::Arc, time::Duration};

use axum::body::Body;
use dispatch_queries::{Error, NodeId, QueryId};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout};

use super::{
    backlog::Backlog,
    denial::{Denial, in_time},
    pace::Overrun,
    results,
    state::Agents,
    write_body::WriteBody,
};
use crate::{
    http::peer::{Client, Peer},
    limits,
};

/// A smaller result is not what holds a write up.
const HEAVY_BYTES: usize = 1_024;
/// For a client that has read an early acknowledgement to stop sending.
const TIME_TO_STOP: Duration = Duration::from_secs(2);

/// A result that is large enough to hold a write up, and how much of it has come.
#[derive(Clone, Copy)]
struct Heavy {
    id: QueryId,
    bytes: usize,
}

fn heaviest<'a>(results: impl IntoIterator<Item = &'a Heavy>) -> Option<Heavy> {
    results.into_iter().max_by_key(|result| result.bytes).copied()
}

/// A write that is not worth the wait, and is to be acknowledged as it stands.
pub(super) struct Abandoned {
    node: NodeId,
    queries: Vec<QueryId>,
    began: Instant,
}

/// Does what can be done about a write that will not arrive in time.
pub(super) async fn of_write(
    agents: &Agents,
    body: &mut WriteBody,
    overrun: Overrun,
) -> Result<Option<Abandoned>, Denial> {
    let sizes = body.sizes().into_iter().map(|(id, bytes)| Heavy { id, bytes });
    let heavy: Vec<_> = sizes.filter(|result| result.bytes >= HEAVY_BYTES).collect();
    let sender = match Peer::current().client() {
        Client::Node(node) => {
            results::report_all(agents, node, body.take_self_evident()).await?;
            Some(node)
        }
        // Good enough to fail a query by, but rows are never stored without a key.
        address => {
            heaviest(&heavy).and_then(|result| agents.senders.only_sender(address, result.id))
        }
    };
    let Some(node) = sender else { return Ok(None) };
    agents.overruns.increment(1);

    let backlog = read_backlog(agents, node).await?;
    let queries = heavy.iter().map(|result| result.id).collect();
    let abandoned = Abandoned { node, queries, began: overrun.began };
    let (wanted, unwanted): (Vec<Heavy>, Vec<Heavy>) =
        heavy.iter().partition(|result| backlog.is_pending(result.id));
    let much = overrun.moved / 4;

    // Without the results that can no longer count, the rest may fit.
    let unwanted_bytes: usize = unwanted.iter().map(|result| result.bytes).sum();
    if unwanted_bytes >= much {
        return Ok(Some(abandoned));
    }

    let overrun_before = backlog.overrun();
    if let Some(result) = heaviest(&wanted)
        && result.bytes >= much
        && overrun_before.contains(&result.id)
    {
        let fault = "the result is too large for the node to upload";
        fail(agents, node, result.id, fault, overrun).await?;
        // The agent is to discard all its results, so the others start afresh.
        forget(agents, node, &overrun_before).await?;
        return Ok(Some(abandoned));
    }

    record(agents, node, &backlog, &abandoned.queries).await?;
    Ok(None)
}

impl Abandoned {
    /// Reads the rest of the write. Unless the client shows that it has had the reply, its queries
    /// are then recalled.
    pub(super) async fn drain(self, agents: Arc<Agents>, mut rest: Body) {
        let drain = async { while let Some(Ok(_)) = rest.frame().await {} };
        let has_stopped = timeout(TIME_TO_STOP, drain).await.is_ok();
        // Any later, it may have stopped because its time was up.
        if has_stopped && self.began.elapsed() < limits::REQUEST_TIME {
            return;
        }
        _ = in_time(async {
            let backlog = read_backlog(&agents, self.node).await?;
            record(&agents, self.node, &backlog, &self.queries).await?;
            Ok(())
        })
        .await;
    }
}

/// Does what can be done about a query that will not reach the node in time.
pub(super) async fn of_query(agents: Arc<Agents>, node: NodeId, id: QueryId, overrun: Overrun) {
    agents.overruns.increment(1);
    _ = in_time(async {
        let backlog = read_backlog(&agents, node).await?;
        if backlog.overrun().contains(&id) {
            let fault = "the query is too long for the node to download";
            fail(&agents, node, id, fault, overrun).await?;
        } else if backlog.is_pending(id) {
            record(&agents, node, &backlog, &[id]).await?;
        }
        Ok(())
    })
    .await;
}

/// For a node whose large write has arrived after all.
pub(super) async fn forget_all(agents: &Agents, node: NodeId) -> Result<(), Error> {
    let backlog = read_backlog(agents, node).await?;
    forget(agents, node, &backlog.overrun()).await
}

pub(super) async fn forget(agents: &Agents, node: NodeId, ids: &[QueryId]) -> Result<(), Error> {
    agents.services.queries.forget_overrun(node, ids).await
}

async fn read_backlog(agents: &Agents, node: NodeId) -> Result<Backlog, Error> {
    let pending = agents.services.queries.store().outline(node).await?;
    Ok(Backlog::of(pending))
}

/// A client chooses the ids, so there are limits on how many are kept, and on how often.
async fn record(
    agents: &Agents,
    node: NodeId,
    backlog: &Backlog,
    ids: &[QueryId],
) -> Result<(), Error> {
    let known = backlog.overrun();
    let is_news = ids.iter().any(|id| !known.contains(id));
    let has_room = known.len() < limits::RESULTS_PER_WRITE;
    if is_news && has_room && agents.senders.admit_record(node) {
        agents.services.queries.record_overrun(node, ids).await?;
    }
    Ok(())
}

async fn fail(
    agents: &Agents,
    node: NodeId,
    id: QueryId,
    fault: &str,
    overrun: Overrun,
) -> Result<(), Error> {
    let bytes = match overrun.length {
        Some(length) => length.to_string(),
        None => format!("over {}", overrun.moved),
    };
    let kilobits = overrun.bits_per_second / 1e3;
    let cause = format!(
        "{fault} in the 16 s that osquery allows: its link was too slow twice, \
        at {kilobits:.0} kbit/s for {bytes} bytes"
    );
    results::fail(agents, node, id, cause).await
}
