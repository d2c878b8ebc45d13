//! `/osquery/write`: a node's results.
//!
//! An agent that is refused sends the same results again for ever, with its newer ones behind
//! them. So a result that can never be stored is acknowledged, and recorded as a failure.

use std::sync::Arc;

use axum::{body::Body, extract::State, http::HeaderMap, response::Response};
use dispatch_queries::{Error, NodeId, Outcome, QueryId, Reported};
use futures_util::future::try_join_all;
use metrics::Counter;

use super::{
    denial::{Denial, in_time},
    splitter::{Dropped, Entry, Splitter},
    state::Agents,
};
use crate::{
    http::{json, reply::json_text},
    shared::limits,
};

/// Stores a node's results, each once, and replies when they are committed.
#[utoipa::path(post, path = "/osquery/write", tag = "agents", security(()),
    request_body(
        content = Object,
        description = "`node_key`, and `queries`, `statuses` and `messages`, each by query id",
    ),
    responses(
        (status = 200, description = "An empty object, or `node_invalid`", body = Object),
    ),
)]
pub(super) async fn write(
    State(agents): State<Arc<Agents>>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    agents.writes.reply(store(&agents, &headers, body).await)
}

async fn store(agents: &Agents, headers: &HeaderMap, body: Body) -> Result<Response, Denial> {
    let mut receiving = agents.receive(headers, body).await;
    let mut splitter = Splitter::new(agents.bodies.capacity() / 4);
    while let Some(piece) = receiving.next().await? {
        splitter.feed(&piece)?;
        receiving.hold(splitter.held())?;
    }
    let write = splitter.finish()?;

    in_time(async {
        let node = agents.node(write.node_key.as_deref()).await?;
        let reports = write.entries.into_iter().map(|(id, entry)| report(agents, node, id, entry));
        try_join_all(reports).await?.into_iter().for_each(|meter| meter.increment(1));
        Ok(json_text("{}"))
    })
    .await
}

/// Returns the meter for what became of the entry.
async fn report(
    agents: &Agents,
    node: NodeId,
    id: QueryId,
    entry: Entry,
) -> Result<&Counter, Error> {
    let meters = &agents.results;
    let (outcome, meter) = match judge(entry) {
        Verdict::Answer(outcome) => (outcome, &meters.stored),
        Verdict::Unusable(cause) => (
            Outcome::from_error(format!("the server refused the result: {cause}")),
            &meters.unusable,
        ),
        Verdict::AskAgain => return Ok(&meters.deferred),
    };
    let reported = agents.services.queries.report(node, id, outcome).await?;
    Ok(if reported == Reported::Stored { meter } else { &meters.not_pending })
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Answer(Outcome),
    Unusable(String),
    /// Nothing is wrong with it, but this write does not carry it. The query stays pending.
    AskAgain,
}

fn judge(entry: Entry) -> Verdict {
    let status = entry.status.as_deref().map(json::scalar).filter(|status| status != "null");
    if let Some(status) = status.as_ref().filter(|status| status.trim().parse() != Ok(0.0)) {
        let message = entry.message.as_deref().and_then(json::string);
        return Verdict::Answer(match message.filter(|message| !message.trim().is_empty()) {
            Some(message) => Outcome::from_error(message),
            None => Outcome::from_error(format!("the query failed with status {status}")),
        });
    }
    let rows = match entry.rows {
        None if status.is_none() => return Verdict::AskAgain,
        Some(Err(Dropped::NoRoom)) => return Verdict::AskAgain,
        Some(Err(Dropped::TooLarge { bytes, limit })) => {
            return Verdict::Unusable(format!(
                "it is {bytes} bytes long, and the limit is {limit}"
            ));
        }
        Some(Err(Dropped::TooDeep)) => {
            return Verdict::Unusable(format!("it is nested more than {} deep", limits::NESTING));
        }
        Some(Ok(rows)) if !matches!(&rows[..], br#""""# | b"null") => String::from_utf8(rows)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()),
        Some(Ok(_)) | None => "[]".to_owned(),
    };
    Outcome::from_rows(rows)
        .map_or_else(|error| Verdict::Unusable(error.cause().to_string()), Verdict::Answer)
}
