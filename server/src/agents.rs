//! Serving agents: the routes that osqueryd calls.

mod denial;
mod enroll;
mod holds;
mod meters;
mod newcomer;
mod notes;
mod offer;
mod overruns;
mod pace;
mod read;
mod splitter;
mod state;
mod write;

use std::sync::Arc;

pub(crate) use holds::HoldArgs;
pub(crate) use state::Agents;
use utoipa_axum::{router::OpenApiRouter, routes};

pub(crate) fn routes() -> OpenApiRouter<Arc<Agents>> {
    OpenApiRouter::default()
        .routes(routes!(enroll::enroll))
        .routes(routes!(read::read))
        .routes(routes!(write::write))
}
