//! `/api/v1/nodes/{id}/config`.

use axum::{http::StatusCode, response::Response};

use super::{refusals::InPath, state::Api};
use crate::http::reply::{Refusal, json_text};

/// Gives the config that a node gets: this instance's last good files, merged by the node's tags.
#[utoipa::path(get, path = "/api/v1/nodes/{id}/config", tag = "nodes", params(("id" = i64, Path)),
    responses((status = 200, description = "The config, as an agent gets it", body = Object)),
)]
pub(super) async fn get_config(api: Api, InPath(id): InPath<i64>) -> Result<Response, Refusal> {
    let config = api.config().ok_or_else(|| Refusal::turned_off("--agent-config"))?;
    let found = api.nodes.find(&[id.into()]).await?;
    let missing = || Refusal::new(StatusCode::NOT_FOUND, format!("there is no node {id}"));
    let node = found.iter().find(|node| !node.is_removed()).ok_or_else(missing)?;
    let withheld = |cause| Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, format!("{cause}"));
    config.of_tags(node.tags()).map(json_text).map_err(withheld)
}
