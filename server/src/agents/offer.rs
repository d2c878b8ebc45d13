//! The reply to a read that found work: as much of it as a slow link can fetch in time.

use std::sync::Arc;

use axum::{
    body::{Body, HttpBody},
    http::header::CONTENT_LENGTH,
    response::Response,
};
use dispatch_queries::{NodeId, PendingQuery, QueryId};
use http_body_util::BodyExt;
use serde::{Serialize, Serializer};

use super::{
    backlog::Backlog,
    denial::{Denial, in_time},
    overruns,
    pace::Pace,
    state::Agents,
    unanswered,
};
use crate::{http::reply::json_text, limits};

/// Offered under a recalled query's id. Its empty result takes the place of the one that is stuck.
const NO_ROWS: &str = "SELECT 1 WHERE 0";

#[derive(Serialize)]
struct Offer<'a> {
    #[serde(serialize_with = "by_id")]
    queries: &'a [(QueryId, &'a str)],
    #[serde(skip_serializing_if = "Option::is_none")]
    accelerate: Option<u32>,
}

fn by_id<S: Serializer>(queries: &[(QueryId, &str)], json: S) -> Result<S::Ok, S::Error> {
    json.collect_map(queries.iter().map(|(id, sql)| (id.to_string(), sql)))
}

pub(super) async fn reply(
    agents: &Arc<Agents>,
    node: NodeId,
    mut pending: Vec<PendingQuery>,
    accelerate: Option<u32>,
    has_header: bool,
) -> Result<Response, Denial> {
    let hopeless: Vec<_> = pending.extract_if(.., |query| query.is_hopeless()).collect();
    let backlog = Backlog::of(pending);
    let mut recalled = backlog.recalled().to_vec();
    in_time(async {
        overruns::forget(agents, node, &recalled).await?;
        Ok(unanswered::give_up(agents, node, &hopeless).await?)
    })
    .await?;
    // The agent may hold a result that it cannot send, with all its later ones behind it.
    recalled.extend(hopeless.iter().map(PendingQuery::id));

    let replacements = recalled.iter().map(|&id| (id, NO_ROWS));
    let queries = backlog.queries().iter().map(|query| (query.id(), query.sql()));
    let (queries, most_bytes) = first_few(replacements.chain(queries));
    let ids = || queries.iter().map(|&(id, _)| id);
    if !has_header && !queries.is_empty() {
        agents.senders.expect_write_without_header(node, ids().collect());
    }

    let offer = Offer { queries: &queries, accelerate };
    let written = || serde_json::to_vec(&offer).expect("strings are JSON").into();
    let given = &backlog.queries()[..queries.len().saturating_sub(recalled.len())];
    let note_offer = || agents.services.queries.store().note_offer(node, given);
    if most_bytes <= limits::UNMETERED_BYTES {
        note_offer();
        return Ok(json_text(written()));
    }
    let form = [accelerate.map_or(0, u128::from), recalled.len() as u128];
    let parts = form.into_iter().chain(ids().map(u128::from)).collect();
    let body = agents.bodies.shared_reply(parts, written)?;
    note_offer();
    Ok(match queries[..] {
        [(id, _)] => timed(body, Arc::clone(agents), node, id),
        _ => json_text(body),
    })
}

/// The queries for one reply, and a bound on their JSON if that is within the limit.
///
/// The first goes whatever its size. With every byte escaped it is 6 MiB, and agents take 8.
fn first_few<'a>(
    queries: impl Iterator<Item = (QueryId, &'a str)>,
) -> (Vec<(QueryId, &'a str)>, usize) {
    const ID_AND_PUNCTUATION: usize = 42;
    let escaped = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    let mut few = Vec::new();
    let mut total = 0;
    // No more than one write can answer.
    for (id, sql) in queries.take(limits::RESULTS_PER_WRITE) {
        let is_long = sql.len() > limits::OFFER_BYTES;
        let bytes = if is_long { sql.len() } else { sql.bytes().map(escaped).sum() };
        if !few.is_empty() && total + ID_AND_PUNCTUATION + bytes > limits::OFFER_BYTES {
            break;
        }
        total += ID_AND_PUNCTUATION + bytes;
        few.push((id, sql));
    }
    (few, total)
}

/// Watches one long query on its way, since all the node's others wait behind it.
fn timed(body: Body, agents: Arc<Agents>, node: NodeId, id: QueryId) -> Response {
    let length = body.size_hint().lower() as usize;
    let mut pace = Pace::new(Some(length));
    let mut reply = json_text(Body::new(body.map_frame(move |frame| {
        if let Some(overrun) = pace.advance(frame.data_ref().map_or(0, |bytes| bytes.len())) {
            tokio::spawn(overruns::of_query(Arc::clone(&agents), node, id, overrun));
        }
        frame
    })));
    reply.headers_mut().insert(CONTENT_LENGTH, length.into());
    reply
}

#[cfg(test)]
mod tests {
    use dispatch_queries::NewQuery;

    use super::*;

    /// How many of these are offered, and the length of the reply.
    fn offered(sql: &[&str]) -> (usize, usize) {
        let (queries, _) = first_few(sql.iter().map(|&sql| (QueryId::unique(), sql)));
        let offer = Offer { queries: &queries, accelerate: Some(60) };
        (queries.len(), serde_json::to_vec(&offer).unwrap().len())
    }

    #[test]
    fn a_reply_is_measured_as_json_and_none_jumps_the_queue() {
        let text = |unit: &str| unit.repeat(50_000);
        for (unit, fitting) in [("x", 5), ("\"", 2), ("\n", 2), ("é", 2)] {
            let (count, bytes) = offered(&[&*text(unit); 9]);
            assert!(count == fitting && bytes < limits::OFFER_BYTES, "{unit:?} {count} {bytes}");
        }
        assert_eq!(offered(&["1", &text("\x01"), "2"]).0, 1);
        assert_eq!(offered(&["1"; 1_001]).0, 1_000);

        let (count, bytes) = offered(&[&"\x01".repeat(NewQuery::MAX_SQL_BYTES), "1"]);
        assert!(count == 1 && bytes < 8 * limits::MIB);
    }
}
