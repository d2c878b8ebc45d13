//! `/osquery/read`: a check-in. Nearly every request is an idle one of these, so it stays lean.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{Request, State},
    response::Response,
};
use dispatch_queries::{NodeId, PendingQuery};
use serde::Deserialize;
use serde_json::value::RawValue;
use url::form_urlencoded;
use utoipa::ToSchema;

use super::{
    denial::{Denial, in_time, within},
    details, offer,
    state::{Agents, key_in},
};
use crate::{
    http::{
        json, parking,
        peer::Peer,
        reply::{Refusal, json_text},
    },
    limits,
};

// `accelerate` has osqueryd poll every 5 s, whatever its interval, for so many seconds.
/// For an agent that polls: an operator who has asked one thing is likely to ask another.
const AFTER_A_QUERY: u32 = 60;
/// For an agent that expected to be held, and would otherwise be back in a second.
const WHEN_NOT_HELD: u32 = 5;

#[derive(Deserialize, ToSchema)]
struct CheckIn<'a> {
    #[serde(borrow)]
    #[schema(value_type = String)]
    node_key: Option<&'a RawValue>,
}

struct Found {
    node: NodeId,
    pending: Vec<PendingQuery>,
    accelerate: Option<u32>,
    /// Whether to ask for its details, if it has no work.
    is_due: bool,
}

/// Gives a node the oldest of the queries that it has yet to answer.
///
/// One that has none is asked for its details every `--refresh-details`.
#[utoipa::path(post, path = "/osquery/read", tag = "agents", security(()),
    params(("wait" = Option<f64>, Query, minimum = 0,
        description = "The seconds to wait for a query, if there is none. More than 14 counts as 14."
    )),
    request_body = CheckIn,
    responses((status = 200, body = Object,
        description = "`queries`, from id to SQL, and perhaps `accelerate`; or `node_invalid`",
    )),
)]
pub(super) async fn read(State(agents): State<Arc<Agents>>, request: Request) -> Response {
    match check_in(&agents, request).await {
        Ok(reply) if parking::is_later(&reply) => reply,
        outcome => agents.reads.reply(outcome),
    }
}

async fn check_in(agents: &Arc<Agents>, request: Request) -> Result<Response, Denial> {
    let wait = request.uri().query().map_or(Ok(Duration::ZERO), wait_in)?;
    let has_header = key_in(request.headers()).is_some();
    let body = agents.bodies.receive(request.into_body()).whole(limits::READ_BYTES).await?;
    let body = String::from_utf8_lossy(json::object(&body)?);
    let CheckIn { node_key } = json::fields(&body)?;
    let key = node_key.and_then(|key| json::string(key.get().as_bytes()));

    if !wait.is_zero() {
        let agents = Arc::clone(agents);
        let key = key.map(String::from);
        return Ok(parking::later(async move {
            agents.reads.reply(held_check_in(&agents, key.as_deref(), wait, has_header).await)
        }));
    }
    let (node, pending) = in_time(look(agents, key.as_deref())).await?;
    if !has_header {
        agents.older_agents.seen_here();
    }
    let is_due = agents.rota.turn(node, Duration::ZERO).is_some();
    if pending.is_empty() && !is_due {
        return Ok(json_text(r#"{"queries":{}}"#));
    }
    let accelerate = (!pending.is_empty()).then_some(AFTER_A_QUERY);
    let found = Found { node, pending, accelerate, is_due };
    // Boxed, here and below, so that a check-in that has nothing does not carry this state.
    Box::pin(answer(agents, found, wait, has_header)).await
}

async fn held_check_in(
    agents: &Arc<Agents>,
    key: Option<&str>,
    wait: Duration,
    has_header: bool,
) -> Result<Response, Denial> {
    let limit = (wait + limits::AGENT_TIME).min(limits::REQUEST_TIME);
    let found = within(limit, Box::pin(hold(agents, key, wait))).await?;
    if !has_header {
        agents.older_agents.seen_here();
    }
    Box::pin(answer(agents, found, wait, has_header)).await
}

async fn answer(
    agents: &Arc<Agents>,
    found: Found,
    wait: Duration,
    has_header: bool,
) -> Result<Response, Denial> {
    let Found { node, mut pending, mut accelerate, is_due } = found;
    let holding_back = async { Ok(agents.carves.hold_back(node, &mut pending).await?) };
    if in_time(holding_back).await? && pending.is_empty() {
        // A whole fleet may be waiting for its turn at a carve, and must not hurry back.
        accelerate = (!wait.is_zero()).then_some(WHEN_NOT_HELD);
    }
    if is_due && pending.is_empty() {
        return Ok(details::ask(agents, node, accelerate));
    }
    offer::reply(agents, node, pending, accelerate, has_header).await
}

async fn look(agents: &Agents, key: Option<&str>) -> Result<(NodeId, Vec<PendingQuery>), Denial> {
    let node = agents.node(key).await?;
    Ok((node, agents.services.queries.node_queries(node).await?))
}

/// Waits for work, if there is a place to wait in.
async fn hold(agents: &Agents, key: Option<&str>, wait: Duration) -> Result<Found, Denial> {
    let node = agents.node(key).await?;
    let queries = &agents.services.queries;
    let Some(_hold) = agents.holds.take(node) else {
        let pending = queries.node_queries(node).await?;
        let is_due = agents.rota.turn(node, Duration::ZERO).is_some();
        return Ok(Found { node, pending, accelerate: Some(WHEN_NOT_HELD), is_due });
    };
    let turn = agents.rota.turn(node, wait);
    let peer = Peer::current();
    let pending = tokio::select! {
        pending = queries.wait_for_work(node, turn.unwrap_or(wait)) => pending?,
        () = peer.server_stopping() => Box::pin(queries.node_queries(node)).await?,
    };
    // The key may have been ended meanwhile.
    let node = agents.node(key).await?;
    Ok(Found { node, pending, accelerate: None, is_due: turn.is_some() })
}

/// The `wait` of a query string, which may also hold a secret that is none of this route's concern.
fn wait_in(query: &str) -> Result<Duration, Refusal> {
    let Some((_, wait)) = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "wait")
    else {
        return Ok(Duration::ZERO);
    };
    let seconds = wait.trim().parse().ok().filter(|seconds: &f64| *seconds >= 0.0);
    let seconds =
        seconds.ok_or(Refusal::bad_request("wait must be a number of seconds, such as 12"))?;
    Ok(Duration::from_secs_f64(seconds.min(limits::HOLD_TIME.as_secs_f64())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_a_number_of_seconds_and_is_capped() {
        let millis = |query| wait_in(query).ok().map(|wait| wait.as_millis());
        let good = ["", "a=b", "wait=0", "wait=0.5", "a=b&wait=+12", "wait=16", "wait=1e999"];
        assert_eq!(good.map(millis), [0, 0, 0, 500, 12_000, 14_000, 14_000].map(Some));
        assert_eq!(["wait", "wait=-1", "wait=12s", "wait=NaN"].map(millis), [None; 4]);
    }
}
