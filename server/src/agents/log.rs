//! `/osquery/log`: a node's scheduled results and status messages.
//!
//! An agent that is refused sends the same lines again for ever, with its newer ones behind them.
//! So no line, whatever it holds, fails its request.

mod body;
mod encoding;
mod line;
mod spool;

use std::{mem, sync::Arc};

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use body::LogBody;
use encoding::Decoder;
use line::{Fate, Stamp};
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
        body::Receiving,
        reply::{Refusal, json_text},
    },
    logs::{AgentLogs, LogType},
    output::causes,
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
}

impl Limits {
    /// Only a request whose header has shown a node's key may use the disk.
    fn new(buffer: usize, is_known: bool) -> Self {
        Self { line: buffer / 16, total: if is_known { buffer * 4 } else { buffer / 4 } }
    }
}

async fn store(agents: &Agents, headers: &HeaderMap, body: Body) -> Result<Response, Denial> {
    let logs = agents.services.logs.as_ref().ok_or_else(|| Refusal::turned_off("--agent-logs"))?;
    let is_known = match in_time(agents.node(key_in(headers))).await {
        Err(outage @ Denial::Error(_)) => return Err(outage),
        node => node.is_ok(),
    };
    let mut receiving = agents.bodies.receive(body);
    let limits = Limits::new(agents.bodies.capacity(), is_known);

    // The type and the key may come last, so no line can be written until the body has ended.
    let mut decoder = Decoder::new(headers)?;
    let mut splitter = Splitter::new(LogBody::new(limits.line));
    let mut spool = Spool::default();
    let mut expanded = 0;
    while let Some(piece) = receiving.next().await? {
        let mut piece = &piece[..];
        while !piece.is_empty() {
            let turn = expanded / TURN_BYTES;
            let plain = decoder.next(&mut piece)?;
            expanded += plain.len();
            splitter.feed(plain)?;
            receiving.hold(splitter.held() + decoder.held())?;
            if is_known && splitter.sink().whole_lines() >= limits.line {
                spool.push(logs, splitter.sink().take_lines()).await.map_err(unwritten)?;
            }
            let kept = if decoder.expands() { expanded } else { spool.bytes() + splitter.held() };
            if kept > limits.total {
                return Err(too_large(limits.total).into());
            }
            if expanded / TURN_BYTES != turn {
                yield_now().await;
            }
        }
    }
    splitter.feed(&decoder.finish()?)?;
    let mut request = splitter.finish()?;

    let key = request.node_key.as_deref();
    let node = in_time(agents.node(key)).await?;
    let log_type =
        request.log_type.ok_or(Refusal::bad_request("log_type is not result or status"))?;
    let stamp = Stamp::new(node, key.unwrap_or_default(), logs.mixes_types().then_some(log_type));
    let mut output =
        Output { logs, log_type, stamp, limits, receiving, counts: LineCounts::default() };
    if spool.bytes() > 0 {
        spool.push(logs, mem::take(&mut request.lines)).await.map_err(unwritten)?;
    }
    while let Some(lines) = spool.pop().await.map_err(unwritten)? {
        output.write(&lines).await?;
    }
    output.write(&request.lines).await?;
    output.counts.too_long += request.too_long;
    agents.lines.add(output.counts);
    if let lines @ 1.. = output.counts.too_long {
        throttled_warning!(%node, lines, "dropped log lines that are over the limit");
    }
    Ok(json_text("{}"))
}

/// The lines of a request whose node is known, on their way to the disk.
struct Output<'a> {
    logs: &'a AgentLogs,
    log_type: LogType,
    stamp: Stamp<'a>,
    limits: Limits,
    receiving: Receiving<'a>,
    counts: LineCounts,
}

impl Output<'_> {
    async fn write(&mut self, lines: &[u8]) -> Result<(), Refusal> {
        let mut stamped = Vec::new();
        let mut left = lines.len();
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            let turn = left / TURN_BYTES;
            left -= line.len();
            match self.stamp.write(line, self.limits.line, &mut stamped) {
                Fate::Stored => self.counts.stored += 1,
                Fate::Unparsed => self.counts.unparsed += 1,
                Fate::TooLong => self.counts.too_long += 1,
            }
            let is_due = left == 0 || stamped.len() >= self.limits.line;
            if is_due || left / TURN_BYTES != turn {
                self.receiving.hold(lines.len() + stamped.len())?;
                yield_now().await;
            }
            if is_due && !stamped.is_empty() {
                self.logs
                    .append(self.log_type, mem::take(&mut stamped))
                    .await
                    .map_err(unwritten)?;
            }
        }
        Ok(())
    }
}

// The cause is for operators.
fn unwritten(error: anyhow::Error) -> Refusal {
    throttled_warning!(error = causes(&error), "cannot write the agents' logs");
    Refusal::unavailable("the logs cannot be written; try again")
}

fn too_large(limit: usize) -> Refusal {
    throttled_warning!(
        limit,
        "refused a request of logs as too large: raise --max-buffer-mib, or lower the agents' \
        logger_tls_max_lines"
    );
    let cause = format!("the lines are over the limit of {limit} bytes");
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause)
}
