//! `/osquery/write`: a node's results.
//!
//! An agent that is refused sends the same results again for ever, with its newer ones behind
//! them. So a result that can never be stored is acknowledged, and recorded as a failure.

use std::{collections::BTreeMap, sync::Arc};

use axum::{body::Body, extract::State, http::HeaderMap, response::Response};
use dispatch_queries::{Error, NodeId, Outcome, QueryId, Reported};
use futures_util::future::try_join_all;
use metrics::Counter;

use super::{
    denial::{Denial, in_time},
    notes::Backlog,
    overruns,
    pace::Pace,
    splitter::Splitter,
    state::Agents,
    write_body::{Dropped, Entry, WriteBody},
};
use crate::{
    http::{
        buffer::Charge,
        json,
        reply::{Refusal, json_text},
    },
    limits,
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

async fn store(agents: &Arc<Agents>, headers: &HeaderMap, body: Body) -> Result<Response, Denial> {
    let mut receiving = agents.receive(headers, body).await;
    let mut splitter = Splitter::new(WriteBody::new(agents.bodies.capacity() / 4));
    let mut pace = Pace::new(receiving.declared());
    while let Some(piece) = receiving.next().await? {
        splitter.feed(&piece)?;
        receiving.hold(splitter.held())?;
        let Some(overrun) = pace.advance(piece.len()) else { continue };
        // If the database fails, the write may as well go on.
        let verdict = Box::pin(in_time(overruns::of_write(agents, splitter.sink(), overrun))).await;
        if let Ok(Some(abandoned)) = verdict {
            let (rest, _) = receiving.into_parts();
            tokio::spawn(abandoned.see_off(Arc::clone(agents), rest));
            return Ok(json_text("{}"));
        }
    }
    let (write, (_, charge)) = (splitter.finish()?, receiving.into_parts());

    in_time(async {
        let node = agents.node(write.node_key.as_deref()).await?;
        match charge {
            None => report_all(agents, node, write.entries).await?,
            Some(charge) => {
                let task =
                    tokio::spawn(report_large(Arc::clone(agents), node, write.entries, charge));
                task.await.map_err(|_| Refusal::unavailable("the server failed; try again"))??;
            }
        }
        agents.overruns.has_written(node);
        Ok(json_text("{}"))
    })
    .await
}

/// Results stay in the store's queue when their request ends, so a task keeps their charge.
async fn report_large(
    agents: Arc<Agents>,
    node: NodeId,
    entries: BTreeMap<QueryId, Entry>,
    charge: Charge,
) -> Result<(), Error> {
    report_all(&agents, node, entries).await?;
    drop(charge);
    // The write may have overrun before. A note that this fails to close does no harm.
    if let Ok(backlog) = Backlog::read(&agents, node).await {
        _ = backlog.close_notes(&agents, node).await;
    }
    Ok(())
}

pub(super) async fn report_all(
    agents: &Agents,
    node: NodeId,
    entries: BTreeMap<QueryId, Entry>,
) -> Result<(), Error> {
    let reports = entries.into_iter().map(|(id, entry)| report(agents, node, id, entry));
    try_join_all(reports).await?.into_iter().for_each(|meter| meter.increment(1));
    Ok(())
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

fn has_no_rows(entry: &Entry) -> bool {
    let is_empty = |rows: &Vec<u8>| {
        matches!(&rows[..], br#""""# | b"null") || serde_json::from_slice::<[(); 0]>(rows).is_ok()
    };
    entry.rows.as_ref().is_none_or(|rows| rows.as_ref().is_ok_and(is_empty))
}

fn judge(entry: Entry) -> Verdict {
    let status = entry.status.as_deref().map(json::scalar).filter(|status| status != "null");
    let message = entry.message.as_deref().and_then(json::string);
    let message = message.filter(|message| !message.trim().is_empty());
    if let Some(status) = status.as_ref().filter(|status| status.trim().parse() != Ok(0.0)) {
        return Verdict::Answer(match message {
            Some(message) => Outcome::from_error(message),
            None => Outcome::from_error(format!("the query failed with status {status}")),
        });
    }
    // Whatever the status, no rows and a complaint is not "nothing was found".
    let complaint = message.filter(|message| !message.trim().eq_ignore_ascii_case("ok"));
    if let Some(complaint) = complaint.filter(|_| has_no_rows(&entry)) {
        return Verdict::Answer(Outcome::from_error(complaint));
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
