//! What an agent is told when it cannot have what it asked for.

use std::time::Duration;

use dispatch_queries::Error;
use tokio::time::timeout;

use crate::{http::reply::Refusal, limits, telemetry::throttled_warning};

/// Why an agent did not get what it asked for. It acts very differently on each.
pub(super) enum Denial {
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
        Refusal::outage("the database is unavailable; try again").into()
    }
}

/// Answers before the agent gives up, whatever the database does.
pub(super) fn in_time<T>(
    work: impl Future<Output = Result<T, Denial>>,
) -> impl Future<Output = Result<T, Denial>> {
    within(limits::AGENT_TIME, work)
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Denial>>,
) -> Result<T, Denial> {
    timeout(limit, work).await.unwrap_or_else(|_| {
        throttled_warning!("cannot serve an agent: the database did not answer in time");
        Err(Refusal::outage("the database did not answer in time; try again").into())
    })
}
