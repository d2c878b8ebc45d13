//! Counting what agents are told, and what becomes of their results.

use axum::response::{IntoResponse, Response};
use metrics::Counter;

use super::denial::Denial;
use crate::{
    http::{peer::Peer, reply::json_text, turned_away},
    telemetry::{
        self,
        retries::{Agent, RETRIES},
    },
};

/// Handles are taken once, so that a check-in does not look one up.
pub(super) struct RouteMeters {
    route: &'static str,
    ok: Counter,
    node_invalid: Counter,
    error: Counter,
}

impl RouteMeters {
    pub(super) fn new(route: &'static str) -> Self {
        let meter = |outcome| telemetry::agent_requests(route, outcome);
        Self { route, ok: meter("ok"), node_invalid: meter("node_invalid"), error: meter("error") }
    }

    /// Counts the outcome, and logs a denial.
    pub(super) fn reply(&self, outcome: Result<Response, Denial>) -> Response {
        let cause = outcome.as_ref().err().map(|denial| match denial {
            Denial::NodeInvalid => "the node key is unknown or has ended, so the agent must enrol",
            Denial::Error(refusal) => refusal.cause(),
        });
        if let Some(cause) = cause {
            turned_away::note(self.route, cause, None);
        }
        self.reply_unlogged(outcome)
    }

    pub(super) fn reply_unlogged(&self, outcome: Result<Response, Denial>) -> Response {
        match &outcome {
            Ok(_) => RETRIES.succeeded(self.route, current_agent),
            Err(Denial::Error(refusal)) if refusal.is_outage() => {
                RETRIES.failed(self.route, current_agent());
            }
            Err(_) => {}
        }
        let (meter, reply) = match outcome {
            Ok(reply) => (&self.ok, reply),
            Err(Denial::NodeInvalid) => (&self.node_invalid, json_text(r#"{"node_invalid":true}"#)),
            Err(Denial::Error(refusal)) => (&self.error, refusal.into_response()),
        };
        meter.increment(1);
        reply
    }
}

fn current_agent() -> Agent {
    let peer = Peer::current();
    Agent { address: peer.address(), node: peer.client().node() }
}

pub(super) struct ResultMeters {
    pub(super) stored: Counter,
    pub(super) unusable: Counter,
    pub(super) not_pending: Counter,
    pub(super) deferred: Counter,
}

impl ResultMeters {
    pub(super) fn new() -> Self {
        let [stored, unusable, not_pending, deferred] =
            ["stored", "unusable", "not_pending", "deferred"].map(telemetry::results);
        Self { stored, unusable, not_pending, deferred }
    }
}

/// What became of one request's log lines.
#[derive(Clone, Copy, Default)]
pub(super) struct LineCounts {
    pub(super) stored: u64,
    pub(super) unparsed: u64,
    pub(super) too_long: u64,
}

/// Counts the log lines of acknowledged requests.
pub(super) struct LineMeters {
    stored: Counter,
    unparsed: Counter,
    too_long: Counter,
}

impl LineMeters {
    pub(super) fn new() -> Self {
        Self {
            stored: telemetry::log_lines("stored"),
            unparsed: telemetry::log_lines("unparsed"),
            too_long: telemetry::log_lines("too_long"),
        }
    }

    pub(super) fn add(&self, counts: LineCounts) {
        self.stored.increment(counts.stored);
        self.unparsed.increment(counts.unparsed);
        self.too_long.increment(counts.too_long);
    }
}
