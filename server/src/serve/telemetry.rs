//! The log, and the server's own metrics. The library adds its own.

use std::{
    future::pending,
    io,
    net::SocketAddr,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::Result;
use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::task::JoinHandle;
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::{Listener, reply};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

pub(super) fn start_logs(format: LogFormat, level: Level) {
    // Below a warning, other crates could log what passes through them.
    let ours = [("qdispatch", level), ("dispatch_", level)];
    let filter = Targets::new().with_default(level.min(Level::WARN)).with_targets(ours);
    let lines = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}

/// Lets one call through every ten seconds.
pub(super) struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub(super) const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub(super) fn admits(&self) -> bool {
        let Ok(mut last) = self.0.try_lock() else { return false };
        last.take_if(|last| last.elapsed() >= Duration::from_secs(10));
        last.is_none() && last.replace(Instant::now()).is_none()
    }
}

/// A warning that clients can cause at will, and so must not be able to fill the log with.
macro_rules! throttled_warning {
    ($($event:tt)+) => {{
        use $crate::serve::telemetry::Throttle;
        static THROTTLE: Throttle = Throttle::new();
        if THROTTLE.admits() {
            tracing::warn!($($event)+);
        }
    }};
}
pub(super) use throttled_warning;

/// Starts recording metrics, and serving them.
pub(super) fn start_metrics(address: SocketAddr) -> Result<JoinHandle<()>> {
    let recorder = PrometheusBuilder::new().install_recorder()?;
    // A series must start at zero for an alert to see its first rise.
    panics().absolute(0);
    let render = async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], recorder.render());
    let routes = reply::with_fallbacks(Router::new().route("/metrics", get(render)));
    let listener = Listener::bind(address, 64)?.named("metrics");
    tracing::info!(address = %listener.address(), "serving metrics");
    Ok(tokio::spawn(listener.serve(routes, None, Duration::from_secs(10), pending())))
}

pub(super) fn agent_requests(route: &'static str, outcome: &'static str) -> Counter {
    const NAME: &str = "dispatch_agent_requests_total";
    describe_counter!(NAME, "Requests from agents, by what they were told");
    counter!(NAME, "route" => route, "outcome" => outcome)
}

pub(super) fn results(outcome: &'static str) -> Counter {
    const NAME: &str = "dispatch_results_total";
    describe_counter!(NAME, "Results in acknowledged writes, by what became of them");
    counter!(NAME, "outcome" => outcome)
}

pub(super) fn api_requests(status: u16) -> Counter {
    const NAME: &str = "dispatch_api_requests_total";
    describe_counter!(NAME, "API requests, by HTTP status");
    counter!(NAME, "status" => status.to_string())
}

pub(super) fn panics() -> Counter {
    const NAME: &str = "dispatch_panics_total";
    describe_counter!(NAME, "Requests that a bug ended");
    counter!(NAME)
}

pub(super) fn buffered_bytes() -> Gauge {
    const NAME: &str = "dispatch_buffered_bytes";
    describe_gauge!(NAME, "The part of --max-buffer-mib that is in use");
    gauge!(NAME)
}

/// The open connections, and those refused.
pub(super) fn connection_meters(listener: &'static str) -> (Gauge, Counter) {
    const OPEN: &str = "dispatch_open_connections";
    const REFUSED: &str = "dispatch_refused_connections_total";
    describe_gauge!(OPEN, "Connections that are open");
    describe_counter!(REFUSED, "Connections closed at once because too many were open");
    (gauge!(OPEN, "listener" => listener), counter!(REFUSED, "listener" => listener))
}
