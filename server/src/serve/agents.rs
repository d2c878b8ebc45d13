//! The three routes that osqueryd calls.

pub(super) mod enroll;
pub(super) mod read;
mod splitter;
pub(super) mod write;

use std::sync::Arc;

use axum::{
    Router,
    response::{IntoResponse, Response},
    routing::post,
};
use dispatch_queries::{Error, NodeId};
use metrics::Counter;
use tokio::time::timeout;

use super::{
    Bodies, Fleet,
    credentials::Accepted,
    limits,
    reply::{Refusal, json_text},
    telemetry::{self, throttled_warning},
};

struct Agents {
    fleet: Fleet,
    enroll_secrets: Accepted,
    bodies: Arc<Bodies>,
    enrolls: RouteMeters,
    reads: RouteMeters,
    writes: RouteMeters,
    results: write::ResultMeters,
}

pub(super) fn routes(fleet: Fleet, enroll_secrets: Accepted, bodies: Arc<Bodies>) -> Router {
    let [enrolls, reads, writes] = ["enroll", "read", "write"].map(RouteMeters::new);
    let results = write::ResultMeters::new();
    Router::new()
        .route("/osquery/enroll", post(enroll::enroll))
        .route("/osquery/read", post(read::read))
        .route("/osquery/write", post(write::write))
        .with_state(Arc::new(Agents {
            fleet,
            enroll_secrets,
            bodies,
            enrolls,
            reads,
            writes,
            results,
        }))
}

impl Agents {
    async fn node(&self, key: Option<&str>) -> Result<NodeId, Denial> {
        let key = key.ok_or(Denial::NodeInvalid)?;
        self.fleet.nodes.authenticate(key).await?.ok_or(Denial::NodeInvalid)
    }
}

/// Why an agent did not get what it asked for. It acts very differently on each.
enum Denial {
    /// It deletes its key and enrols again, so this is never the answer to an outage.
    NodeInvalid,
    /// It keeps its results and tries again.
    Error(Refusal),
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        Self::Error(refusal)
    }
}

impl From<Error> for Denial {
    // The cause is for operators: the caller may not even hold a key.
    fn from(error: Error) -> Self {
        throttled_warning!(%error, "cannot serve an agent");
        Refusal::unavailable("the database is unavailable; try again").into()
    }
}

/// Answers before the agent gives up, whatever the database does.
async fn in_time<T>(work: impl Future<Output = Result<T, Denial>>) -> Result<T, Denial> {
    timeout(limits::AGENT_TIME, work).await.unwrap_or_else(|_| {
        throttled_warning!("cannot serve an agent: the database did not answer in time");
        Err(Refusal::unavailable("the database did not answer in time; try again").into())
    })
}

/// Handles are taken once, so that a check-in does not look one up.
struct RouteMeters {
    ok: Counter,
    node_invalid: Counter,
    error: Counter,
}

impl RouteMeters {
    fn new(route: &'static str) -> Self {
        let meter = |outcome| telemetry::agent_requests(route, outcome);
        Self { ok: meter("ok"), node_invalid: meter("node_invalid"), error: meter("error") }
    }

    fn reply(&self, outcome: Result<Response, Denial>) -> Response {
        let (meter, reply) = match outcome {
            Ok(reply) => (&self.ok, reply),
            Err(Denial::NodeInvalid) => (&self.node_invalid, json_text(r#"{"node_invalid":true}"#)),
            Err(Denial::Error(refusal)) => (&self.error, refusal.into_response()),
        };
        meter.increment(1);
        reply
    }
}
