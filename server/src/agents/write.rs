//! `/osquery/write`: a node's results.

use std::{collections::BTreeMap, sync::Arc};

use axum::{body::Body, extract::State, http::HeaderMap, response::Response};
use dispatch_queries::{Error, NodeId, QueryId};

use super::{
    denial::{Denial, in_time},
    overruns,
    pace::Pace,
    results::report_all,
    splitter::Splitter,
    state::Agents,
    unanswered,
    write_body::{Entry, WriteBody},
};
use crate::http::{
    body::Kind,
    buffer::Charge,
    reply::{Refusal, json_text},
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
    let reply = agents.writes.reply(store(&agents, &headers, body).await);
    if reply.status().is_server_error() {
        unanswered::excuse_sender(&agents);
    }
    reply
}

async fn store(agents: &Arc<Agents>, headers: &HeaderMap, body: Body) -> Result<Response, Denial> {
    let most = agents.bodies.capacity() / 4;
    let mut receiving = agents.receive(headers, body).await.queued(Kind::Results, most);
    let mut splitter = Splitter::new(WriteBody::new(most));
    let mut pace = Pace::new(receiving.declared());
    while let Some(piece) = receiving.next().await? {
        splitter.feed(&piece)?;
        receiving.hold(splitter.held())?;
        let Some(overrun) = pace.advance(piece.len()) else { continue };
        // If the database fails, the write may as well go on.
        let verdict = Box::pin(in_time(overruns::of_write(agents, splitter.sink(), overrun))).await;
        if let Ok(Some(abandoned)) = verdict {
            let (rest, _) = receiving.into_parts();
            tokio::spawn(abandoned.drain(Arc::clone(agents), rest));
            return Ok(json_text("{}"));
        }
    }
    let write = splitter.finish()?;
    let (_, charge) = receiving.into_parts();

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
        agents.senders.has_written(node);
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
    // The write may have overrun before. A record that this fails to clear does no harm.
    _ = overruns::forget_all(&agents, node).await;
    Ok(())
}
