//! `/healthz`. It is always 200: a balancer that dropped every instance during an outage would
//! answer with an empty 503 of its own, and agents would discard their results.

use axum::{Json, extract::State};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::shared::{health::Health, services::Services};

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
