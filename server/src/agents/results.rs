//! Judging the entries of a write, and storing them as results.
//!
//! An agent that is refused sends the same results again for ever, with its newer ones behind
//! them. So a result that can never be stored is acknowledged, and recorded as a failure.

use std::collections::BTreeMap;

use dispatch_queries::{Error, NodeId, Outcome, QueryId, Reported};
use futures_util::future::try_join_all;
use metrics::Counter;

use super::{
    details,
    state::Agents,
    write_body::{Dropped, Entry},
};
use crate::{http::json, limits, telemetry::throttled_warning};

pub(super) async fn report_all(
    agents: &Agents,
    node: NodeId,
    mut entries: BTreeMap<QueryId, Entry>,
) -> Result<(), Error> {
    details::take(agents, node, &mut entries);
    let reports = entries.into_iter().map(|(id, entry)| report(agents, node, id, entry));
    try_join_all(reports).await?.into_iter().for_each(|meter| meter.increment(1));
    Ok(())
}

/// Fails a query for a node that will never get a result through.
pub(super) async fn fail(
    agents: &Agents,
    node: NodeId,
    id: QueryId,
    cause: String,
) -> Result<(), Error> {
    throttled_warning!(%node, query = %id, cause, "failed a query that was holding a node up");
    let reported = agents.services.queries.report(node, id, Outcome::from_error(cause)).await?;
    if reported == Reported::Stored {
        agents.results.unusable.increment(1);
    }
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
