//! Serving agents: the routes that osqueryd calls.

mod backlog;
mod carve;
mod config;
mod denial;
mod details;
mod enroll;
mod holds;
mod log;
mod meters;
mod newcomer;
mod offer;
mod older_agents;
mod overruns;
mod pace;
mod paths;
mod read;
mod results;
mod rota;
mod senders;
mod splitter;
mod state;
mod unanswered;
mod write;
mod write_body;

use std::sync::Arc;

pub(crate) use holds::HoldArgs;
pub(crate) use paths::with_paths_of;
pub(crate) use state::Agents;
use utoipa_axum::{router::OpenApiRouter, routes};

pub(crate) fn routes() -> OpenApiRouter<Arc<Agents>> {
    OpenApiRouter::default()
        .routes(routes!(enroll::enroll))
        .routes(routes!(config::config))
        .routes(routes!(log::log))
        .routes(routes!(read::read))
        .routes(routes!(write::write))
        .routes(routes!(carve::start))
        .routes(routes!(carve::block))
}
