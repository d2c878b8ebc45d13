//! Freeing a node from a query that it is given and never answers.
//!
//! If osqueryd's worker dies between running a query and sending its rows, the agent keeps no note of
//! it. But it never reads while it runs a query, so each new read shows that the last offer came to
//! nothing. The store counts those offers, and finds the query that is to blame.

use dispatch_queries::{Error, NodeId, PendingQuery};
use futures_util::future::try_join_all;

use super::{results, state::Agents};
use crate::http::peer::{Client, Peer};

/// Fails queries that are hopeless.
pub(super) async fn give_up(
    agents: &Agents,
    node: NodeId,
    queries: &[PendingQuery],
) -> Result<(), Error> {
    let failures = queries.iter().map(|query| {
        let cause = format!(
            "the node was given this query {} times, twice alone, and never answered. Most \
            likely it needs too much memory or CPU, so that osquery's watchdog kills the worker; \
            or its result is too large to reach the server. Ask for fewer rows or columns",
            query.unanswered_offers()
        );
        results::fail(agents, node, query.id(), cause)
    });
    try_join_all(failures).await.map(drop)
}

/// For a write that we had to turn away, which is no fault of its queries.
pub(super) fn excuse_sender(agents: &Agents) {
    let store = agents.services.queries.store();
    match Peer::current().client() {
        Client::Node(node) => store.excuse(node),
        address => agents.senders.newly_refused(address).for_each(|node| store.excuse(node)),
    }
}
