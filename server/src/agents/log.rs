//! `/osquery/log`: a node's scheduled results and status messages.
//!
//! An agent that is refused sends the same lines again for ever, with its newer ones behind them.
//! So no line, whatever it holds, fails its request.

mod body;
mod encoding;
mod line;
mod output;
mod spool;

use std::sync::Arc;

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use body::{LogBody, Request};
use encoding::{Decoder, GZIP_BYTES};
use line::Stamp;
use output::{Output, unwritten};
use spool::Spool;
use tokio::task::yield_now;

use super::{
    denial::{Denial, in_time},
    meters::LineCounts,
    splitter::Splitter,
    state::{Agents, key_in},
};
use crate::{
    http::{
        body::{Kind, Receiving},
        reply::{Refusal, json_text},
    },
    limits::UNMETERED_BYTES,
    logs::AgentLogs,
    telemetry::throttled_warning,
    wire::Failure,
};

/// How much a request works through before it lets check-ins have the thread.
const TURN_BYTES: usize = 32 << 10;

/// Writes a node's log lines, and replies when they are on the disk.
#[utoipa::path(post, path = "/osquery/log", tag = "agents", security(()),
    request_body(content = Object, description = "`node_key`, `log_type` and `data`; may be gzip"),
    responses(
        (status = 200, description = "An empty object, or `node_invalid`", body = Object),
        (status = 404, description = "The server has no `--agent-logs`", body = Failure),
    ),
)]
pub(super) async fn log(
    State(agents): State<Arc<Agents>>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    agents.logs.reply(store(&agents, &headers, body).await)
}

/// One request's limits, which follow `--max-buffer-mib`.
#[derive(Clone, Copy)]
struct Limits {
    /// Of one line, and of the lines that are written or spooled at a time.
    line: usize,
    /// Of what it expands to, and of the lines that it keeps.
    total: usize,
    /// A request whose header has shown a node's key may use the disk. Others must borrow it.
    may_spool: bool,
}

impl Limits {
    fn new(buffer: usize, may_spool: bool) -> Self {
        let total = if may_spool { buffer * 4 } else { buffer / 4 };
        Self { line: buffer / 16, total, may_spool }
    }

    /// The memory for a request that expands to this length. Its lines grow as they are stamped.
    fn memory_for(self, length: usize) -> usize {
        let kept = length.min(if self.may_spool { self.line } else { self.total });
        kept + kept / 8 + GZIP_BYTES
    }
}

async fn store(agents: &Agents, headers: &HeaderMap, body: Body) -> Result<Response, Denial> {
    let logs = agents.services.logs.as_ref().ok_or_else(|| Refusal::turned_off("--agent-logs"))?;
    let is_known = match in_time(agents.node(key_in(headers))).await {
        Err(outage @ Denial::Error(_)) => return Err(outage),
        node => node.is_ok(),
    };
    let limits = Limits::new(agents.bodies.capacity(), is_known);
    let decoder = Decoder::new(headers)?;
    let mut receiving = agents.bodies.receive(body);
    let mut length = receiving.declared().filter(|_| !decoder.expands());

    // Only its end tells how much work a gzipped body is, and a slow link then holds little memory.
    let mut gzipped = None;
    if decoder.expands() && receiving.declared().is_some_and(|bytes| bytes <= limits.line) {
        let first = gzipped.insert(receiving.queued(Kind::Gzip, limits.line));
        let gzip = first.whole(limits.line).await?;
        length = Some(encoding::stated_length(&gzip).max(gzip.len()));
        receiving = first.again(gzip);
    }
    let memory = limits.memory_for(length.unwrap_or(limits.line));
    let mut receiving = receiving.queued_for(Kind::Logs, memory);
    if length > Some(UNMETERED_BYTES) {
        receiving.admit().await?;
    }
    let (request, mut spool) = split(agents, logs, &mut receiving, decoder, limits).await?;
    drop(gzipped);

    let key = request.node_key.as_deref();
    let node = in_time(agents.node(key)).await?;
    let log_type =
        request.log_type.ok_or(Refusal::bad_request("log_type is not result or status"))?;
    let mixed_type = logs.mixes_types().then_some(log_type);
    let mut output = Output {
        delivery: logs.begin(node, log_type),
        lane: &agents.log_lanes[mixed_type.map_or(log_type as usize, |_| 0)],
        stamp: Stamp::new(node, key.unwrap_or_default(), mixed_type),
        limit: limits.line,
        receiving,
        counts: LineCounts { too_long: request.too_long, ..LineCounts::default() },
        runs_so_far: 0,
    };
    if spool.bytes() == 0 {
        output.write(request.runs).await?;
    } else {
        spool.push(logs, request.runs).await.map_err(unwritten)?;
    }
    while let Some(runs) = spool.pop().await.map_err(unwritten)? {
        output.write(runs).await?;
    }
    output.delivery.acknowledge();
    agents.lines.add(output.counts);
    if let lines @ 1.. = output.counts.too_long {
        throttled_warning!(%node, lines, "dropped log lines that are over the limit");
    }
    Ok(json_text("{}"))
}

/// The type and the key may come last, so no line can be written until the body has ended.
async fn split(
    agents: &Agents,
    logs: &Arc<AgentLogs>,
    receiving: &mut Receiving<'_>,
    mut decoder: Decoder,
    mut limits: Limits,
) -> Result<(Request, Spool), Refusal> {
    let mut splitter = Splitter::new(LogBody::new(limits.line));
    let mut spool = Spool::default();
    let mut expanded = 0;
    while let Some(piece) = receiving.next().await? {
        let mut piece = &piece[..];
        while !piece.is_empty() {
            let turn = expanded / TURN_BYTES;
            let plain = decoder.next(&mut piece)?;
            expanded += plain.len();
            if expanded > UNMETERED_BYTES {
                receiving.admit().await?;
            }
            splitter.feed(plain)?;
            receiving.hold(splitter.held() + decoder.held())?;
            if limits.may_spool && splitter.sink().in_whole_runs() >= limits.line {
                spool.push(logs, splitter.sink().take_runs()).await.map_err(unwritten)?;
            }
            let kept = if decoder.expands() { expanded } else { spool.bytes() + splitter.held() };
            if kept > limits.total && !limits.may_spool {
                spool.loan = agents.older_agents.lend_disk()?;
                limits = Limits::new(agents.bodies.capacity(), spool.loan.is_some());
            }
            if kept > limits.total {
                return Err(too_large(limits.total));
            }
            if expanded / TURN_BYTES != turn {
                yield_now().await;
            }
        }
    }
    splitter.feed(&decoder.finish()?)?;
    Ok((splitter.finish()?, spool))
}

fn too_large(limit: usize) -> Refusal {
    let cause = format!(
        "the lines are over the limit of {limit} bytes: raise --max-buffer-mib, or lower the \
        agent's logger_tls_max_lines"
    );
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause)
}
