//! Freeing a node whose link is too slow for a result or a query.
//!
//! osqueryd gives a request 16 s, and then starts it again, for ever. One overrun may be a passing
//! fault, so it is only [noted](super::notes). At the second, the query fails for that node.
//!
//! The agent must then be made to drop the result, and there are two ways. It discards all its
//! results at an acknowledgement, which we can send early, but it reads that only once it has sent
//! everything. And it sends only its latest result under each id, so the next read offers the same
//! id with SQL that has no rows. Whatever it discards that is still pending is offered again.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::body::Body;
use dispatch_queries::{Error, NodeId, Outcome, QueryId, Reported};
use http_body_util::BodyExt;
use metrics::Counter;
use tokio::time::{Instant, timeout};

use super::{
    denial::{Denial, in_time},
    notes::Backlog,
    pace::Overrun,
    state::Agents,
    write,
    write_body::WriteBody,
};
use crate::{
    http::peer::{Client, Peer},
    limits,
    telemetry::{self, throttled_warning},
};

/// A smaller result is not what holds a write up.
const HEAVY_BYTES: usize = 1_024;
/// An agent's overruns are further apart, so only a client that floods us with them meets this.
const BETWEEN_NOTES: Duration = Duration::from_secs(10);
/// For a client that has read an early acknowledgement to stop sending.
const TIME_TO_STOP: Duration = Duration::from_secs(2);

pub(super) struct Overruns {
    /// The address of each node that sends no header, and what it was offered, until it writes.
    without_header: Mutex<HashMap<NodeId, (Client, Vec<QueryId>)>>,
    lately_noted: Mutex<HashMap<NodeId, Instant>>,
    meter: Counter,
}

impl Overruns {
    pub(super) fn new() -> Self {
        let meter = telemetry::overruns();
        Self { without_header: Mutex::default(), lately_noted: Mutex::default(), meter }
    }

    pub(super) fn expect_write_without_header(&self, node: NodeId, offered: Vec<QueryId>) {
        lock(&self.without_header).insert(node, (Peer::current().stranger(), offered));
    }

    pub(super) fn has_written(&self, node: NodeId) {
        lock(&self.without_header).remove(&node);
    }

    /// The one node that can be sending this result from this address. Its key comes too late.
    fn only_sender(&self, address: Client, id: QueryId) -> Option<NodeId> {
        let expected = lock(&self.without_header);
        let mut senders =
            expected.iter().filter(|(_, (at, ids))| *at == address && ids.contains(&id));
        let (&node, _) = senders.next()?;
        senders.next().is_none().then_some(node)
    }

    pub(super) fn may_note(&self, node: NodeId) -> bool {
        let mut noted = lock(&self.lately_noted);
        noted.retain(|_, at| at.elapsed() < BETWEEN_NOTES);
        !noted.contains_key(&node) && noted.insert(node, Instant::now()).is_none()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A write that is not worth the wait, and is to be acknowledged as it stands.
pub(super) struct Abandoned {
    node: NodeId,
    heavy: Vec<QueryId>,
    began: Instant,
}

/// Does what can be done about a write that will not arrive in time.
pub(super) async fn of_write(
    agents: &Agents,
    body: &mut WriteBody,
    overrun: Overrun,
) -> Result<Option<Abandoned>, Denial> {
    let mut sizes = body.sizes();
    sizes.retain(|_, bytes| *bytes >= HEAVY_BYTES);
    let node = match Peer::current().client() {
        Client::Node(node) => {
            write::report_all(agents, node, body.take_self_evident()).await?;
            Some(node)
        }
        // Good enough to fail a query by, but rows are never stored without a key.
        address => (sizes.iter().max_by_key(|(_, bytes)| **bytes))
            .and_then(|(&largest, _)| agents.overruns.only_sender(address, largest)),
    };
    let Some(node) = node else { return Ok(None) };
    agents.overruns.meter.increment(1);

    let (backlog, heavy) = (Backlog::read(agents, node).await?, sizes.keys().copied().collect());
    let (wanted, unwanted): (Vec<_>, Vec<_>) =
        sizes.into_iter().partition(|&(id, _)| backlog.is_pending(id));
    let abandoned = Abandoned { node, heavy, began: overrun.began };
    let takes_much = |bytes: usize| bytes >= overrun.moved / 4;
    // Without those, the rest may fit.
    if takes_much(unwanted.iter().map(|(_, bytes)| bytes).sum()) {
        return Ok(Some(abandoned));
    }
    match wanted.into_iter().max_by_key(|&(_, bytes)| bytes) {
        Some((id, bytes)) if takes_much(bytes) && backlog.is_noted(id) => {
            fail(agents, node, id, "the result is too large for the node to upload", overrun)
                .await?;
            backlog.close_notes(agents, node).await?;
            Ok(Some(abandoned))
        }
        _ => Ok(backlog.note(agents, node, &abandoned.heavy).await.map(|()| None)?),
    }
}

impl Abandoned {
    /// Leaves a note for the next read, unless the client shows that it has had the reply.
    pub(super) async fn see_off(self, agents: Arc<Agents>, mut rest: Body) {
        let drain = async { while let Some(Ok(_)) = rest.frame().await {} };
        let has_stopped = timeout(TIME_TO_STOP, drain).await.is_ok();
        // Any later, it may have stopped because its time was up.
        if !(has_stopped && self.began.elapsed() < limits::REQUEST_TIME) {
            _ = in_time(async {
                let backlog = Backlog::read(&agents, self.node).await?;
                Ok(backlog.note(&agents, self.node, &self.heavy).await?)
            })
            .await;
        }
    }
}

/// The same for a query that will not reach the node in time.
pub(super) async fn of_query(agents: Arc<Agents>, node: NodeId, id: QueryId, overrun: Overrun) {
    agents.overruns.meter.increment(1);
    _ = in_time(async {
        let backlog = Backlog::read(&agents, node).await?;
        if !backlog.is_noted(id) {
            return Ok(backlog.note(&agents, node, &[id]).await?);
        }
        fail(&agents, node, id, "the query is too long for the node to download", overrun).await?;
        Ok(Backlog::read(&agents, node).await?.close_spent_notes(&agents, node).await?)
    })
    .await;
}

async fn fail(
    agents: &Agents,
    node: NodeId,
    id: QueryId,
    fault: &str,
    Overrun { moved, length, bits_per_second, .. }: Overrun,
) -> Result<(), Error> {
    let bytes = length.map_or_else(|| format!("over {moved}"), |length| length.to_string());
    let cause = format!(
        "{fault} in the 16 s that osquery allows: its link was too slow twice, \
        at {:.0} kbit/s for {bytes} bytes",
        bits_per_second / 1e3
    );
    throttled_warning!(%node, query = %id, cause, "failed a query that was holding a node up");
    let reported = agents.services.queries.report(node, id, Outcome::from_error(cause)).await?;
    agents.results.unusable.increment((reported == Reported::Stored).into());
    Ok(())
}
