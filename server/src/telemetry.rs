//! The server's own metrics, and warnings that cannot fill the log. The library adds its own.

pub(crate) mod overload;
pub(crate) mod retries;
pub(crate) mod totals;

use std::time::{Duration, Instant};

use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};
use parking_lot::Mutex;

/// Lets one call through every ten seconds.
pub(crate) struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub(crate) fn admits(&self) -> bool {
        let Some(mut last) = self.0.try_lock() else { return false };
        if last.is_some_and(|last| last.elapsed() < Duration::from_secs(10)) {
            return false;
        }
        *last = Some(Instant::now());
        true
    }
}

/// A warning that clients can cause at will, and so must not be able to fill the log with.
macro_rules! throttled_warning {
    ($($event:tt)+) => {{
        use $crate::telemetry::Throttle;
        static THROTTLE: Throttle = Throttle::new();
        if THROTTLE.admits() {
            tracing::warn!($($event)+);
        }
    }};
}
pub(crate) use throttled_warning;

pub(crate) fn agent_requests(route: &'static str, outcome: &'static str) -> Counter {
    const NAME: &str = "dispatch_agent_requests_total";
    describe_counter!(NAME, "Requests from agents, by what they were told");
    counter!(NAME, "route" => route, "outcome" => outcome)
}

pub(crate) fn results(outcome: &'static str) -> Counter {
    const NAME: &str = "dispatch_results_total";
    describe_counter!(NAME, "Results in acknowledged writes, by what became of them");
    counter!(NAME, "outcome" => outcome)
}

pub(crate) fn log_lines(outcome: &'static str) -> Counter {
    const NAME: &str = "dispatch_log_lines_total";
    describe_counter!(NAME, "Agents' log lines in acknowledged requests, by what became of them");
    counter!(NAME, "outcome" => outcome)
}

pub(crate) fn dropped_log_lines() -> Counter {
    const NAME: &str = "dispatch_dropped_log_lines_total";
    describe_counter!(NAME, "Lines of the server's own log that standard error did not take");
    counter!(NAME)
}

pub(crate) fn carve_bytes() -> Gauge {
    const NAME: &str = "dispatch_carve_bytes";
    describe_gauge!(NAME, "The part of --carve-storage-mib that is in use, read once a minute");
    gauge!(NAME)
}

pub(crate) fn api_requests(status: u16) -> Counter {
    const NAME: &str = "dispatch_api_requests_total";
    describe_counter!(NAME, "API requests, by HTTP status");
    counter!(NAME, "status" => status.to_string())
}

pub(crate) fn failed_handshakes(cause: &'static str) -> Counter {
    const NAME: &str = "dispatch_failed_handshakes_total";
    describe_counter!(NAME, "TLS handshakes that a client began and that failed, by cause");
    counter!(NAME, "cause" => cause)
}

pub(crate) fn certificate_seconds_left() -> Gauge {
    const NAME: &str = "dispatch_certificate_seconds_left";
    describe_gauge!(NAME, "Until the server's certificate or a CA in its chain expires");
    gauge!(NAME)
}

pub(crate) fn unhealthy(part: &'static str) -> Gauge {
    const NAME: &str = "dispatch_unhealthy";
    describe_gauge!(NAME, "1 while this part of /healthz is not ok, and otherwise 0");
    gauge!(NAME, "part" => part)
}

pub(crate) fn panics() -> Counter {
    const NAME: &str = "dispatch_panics_total";
    describe_counter!(NAME, "Requests that a bug ended");
    counter!(NAME)
}

pub(crate) fn buffered_bytes() -> Gauge {
    const NAME: &str = "dispatch_buffered_bytes";
    describe_gauge!(NAME, "The part of --max-buffer-mib that is in use");
    gauge!(NAME)
}

/// The reads that are being held, and those that asked to be and were not.
pub(crate) fn hold_meters() -> (Gauge, Counter) {
    const HELD: &str = "dispatch_held_reads";
    const REFUSED: &str = "dispatch_refused_holds_total";
    describe_gauge!(HELD, "Reads that are waiting for their node to have work");
    describe_counter!(REFUSED, "Reads answered at once because --max-held-reads was reached");
    (gauge!(HELD), counter!(REFUSED))
}

pub(crate) fn overruns() -> Counter {
    const NAME: &str = "dispatch_overruns_total";
    describe_counter!(NAME, "Writes and queries that a node's link was too slow to carry in time");
    counter!(NAME)
}

pub(crate) fn evicted_transfers() -> Counter {
    const NAME: &str = "dispatch_evicted_transfers_total";
    describe_counter!(NAME, "Bodies and replies cut off to make room in --max-buffer-mib");
    counter!(NAME)
}

pub(crate) fn evicted_connections(listener: &'static str) -> Counter {
    const NAME: &str = "dispatch_evicted_connections_total";
    describe_counter!(NAME, "Quiet connections closed to make room for new ones");
    counter!(NAME, "listener" => listener)
}

/// The open connections, and those refused.
pub(crate) fn connection_meters(listener: &'static str) -> (Gauge, Counter) {
    const OPEN: &str = "dispatch_open_connections";
    const REFUSED: &str = "dispatch_refused_connections_total";
    describe_gauge!(OPEN, "Connections that are open");
    describe_counter!(REFUSED, "New connections closed because no room could be made");
    (gauge!(OPEN, "listener" => listener), counter!(REFUSED, "listener" => listener))
}
