//! `/metrics`, on a listener of its own.

use std::{future::pending, net::SocketAddr, time::Duration};

use anyhow::{Result, anyhow};
use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use metrics_exporter_prometheus::PrometheusBuilder;
use metrics_util::layers::FanoutBuilder;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    http::{connections::Listener, reply},
    telemetry,
    telemetry::totals::TOTALS,
};

/// Starts keeping the API's totals. With an address, it also records every metric, and serves them
/// until the handle is dropped.
pub(super) fn start(address: Option<SocketAddr>) -> Result<Option<AbortOnDropHandle<()>>> {
    let taken = || anyhow!("another recorder of metrics is installed");
    let Some(address) = address else {
        metrics::set_global_recorder(&*TOTALS).map_err(|_| taken())?;
        return Ok(None);
    };
    let prometheus = PrometheusBuilder::new().build_recorder();
    let recorder = prometheus.handle();
    let both = FanoutBuilder::default().add_recorder(prometheus).add_recorder(&*TOTALS);
    metrics::set_global_recorder(both.build()).map_err(|_| taken())?;
    // A series must start at zero for an alert to see its first rise.
    telemetry::panics().absolute(0);
    telemetry::dropped_log_lines().increment(0);
    for status in [401, 503] {
        telemetry::api_requests(status).absolute(0);
    }
    let render = async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], recorder.render());
    let routes = reply::with_fallbacks(Router::new().route("/metrics", get(render)));
    let listener = Listener::bind("metrics", address, 64)?;
    tracing::info!(address = %listener.address(), "serving metrics");
    let serving = listener.serve(routes, None, Duration::from_secs(10), pending());
    Ok(Some(AbortOnDropHandle::new(tokio::spawn(serving))))
}
