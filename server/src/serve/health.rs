//! `/healthz`. It is always 200: a balancer that dropped every instance during an outage would
//! answer with an empty 503 of its own, and agents would discard their results.

use std::time::Duration;

use axum::{Json, extract::State};
use tokio::time::sleep;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    services::{Services, health::Health},
    telemetry,
};

pub(super) fn routes() -> OpenApiRouter<Services> {
    OpenApiRouter::default().routes(routes!(health))
}

/// Reports the server's health, without calling the cache or the database.
#[utoipa::path(get, path = "/healthz", tag = "health", security(()), responses(
    (status = 200, description = "The server is up, even if it is degraded", body = Health),
))]
async fn health(State(services): State<Services>) -> Json<Health> {
    Json(Health::of(&services))
}

/// Keeps a metric for each part, so that alerts need no probe of the route.
pub(super) async fn export(services: Services) {
    loop {
        for (part, is_well) in Health::of(&services).parts() {
            telemetry::unhealthy(part).set(u8::from(!is_well));
        }
        sleep(Duration::from_secs(1)).await;
    }
}
