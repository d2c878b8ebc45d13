//! Telling the operator which machine could not enrol.

use axum::http::HeaderMap;
use serde_json::{Value, json};

use crate::{http::peer::Peer, output::text::excerpt, telemetry::Throttle};

/// Why an enrolment was refused.
pub(super) enum Fault<'a> {
    NoSecret,
    WrongSecret,
    BadRequest(&'a str),
    Ours(&'a str),
}

/// What a machine with no key says of itself, none of which can be trusted.
#[derive(Default)]
pub(super) struct Newcomer {
    forwarded_for: Option<String>,
    host_identifier: Option<String>,
    hostname: Option<String>,
}

impl Newcomer {
    pub(super) fn new(headers: &HeaderMap) -> Self {
        let forwarded_for = headers.get("x-forwarded-for").and_then(|value| value.to_str().ok());
        Self { forwarded_for: forwarded_for.map(excerpt), ..Self::default() }
    }

    pub(super) fn claims(&mut self, host_identifier: Option<&str>, hostname: Option<&str>) {
        (self.host_identifier, self.hostname) =
            (host_identifier.map(excerpt), hostname.map(excerpt));
    }

    pub(super) fn claims_json(&self) -> Value {
        json!({"host_identifier": self.host_identifier, "hostname": self.hostname})
    }

    pub(super) fn refused(&self, fault: Fault) {
        // One for each fault, so that a common one does not hide the others.
        static THROTTLES: [Throttle; 4] = [const { Throttle::new() }; _];
        let (throttle, cause) = match fault {
            Fault::NoSecret => (
                &THROTTLES[0],
                "the agent sent no enrol secret; can it read its --enroll_secret_path?".into(),
            ),
            Fault::WrongSecret => (&THROTTLES[1], "the enrol secret is wrong".into()),
            Fault::BadRequest(cause) => (&THROTTLES[2], excerpt(cause)),
            Fault::Ours(cause) => (&THROTTLES[3], excerpt(cause)),
        };
        let Self { forwarded_for, host_identifier, hostname } = self;
        let peer = Peer::current().address();
        let message = format!("refused an enrolment: {cause}");
        if throttle.admits() {
            tracing::warn!(%peer, forwarded_for, host_identifier, hostname, "{message}");
        } else {
            tracing::debug!(%peer, forwarded_for, host_identifier, hostname, "{message}");
        }
    }
}
