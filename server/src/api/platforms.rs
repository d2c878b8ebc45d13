//! `/api/v1/platforms`.

use axum::Json;

use super::state::Api;
use crate::{
    http::reply::Refusal,
    wire::{List, PlatformCount},
};

/// Lists the platforms that nodes are on, in alphabetical order, with how many are on each. There
/// is one page, and its counts add up to the fleet.
#[utoipa::path(get, path = "/api/v1/platforms", tag = "nodes",
    responses((status = 200, description = "Every platform", body = List<PlatformCount>)),
)]
pub(super) async fn list_platforms(api: Api) -> Result<Json<List<PlatformCount>>, Refusal> {
    let counts = api.nodes.platform_counts().await?;
    let items =
        counts.into_iter().map(|(platform, nodes)| PlatformCount { platform, nodes }).collect();
    Ok(Json(List { items, next: None, unmatched: Vec::new() }))
}
