//! The operators' API, under `/api/v1`.

mod audit;
mod carves;
mod config;
mod counts;
mod creating;
mod describe;
mod guard;
mod history;
mod idempotency;
mod node_names;
mod nodes;
mod openapi;
mod paging;
mod platforms;
mod queries;
mod recording;
mod refusals;
mod rerun;
mod results;
mod rules;
mod shared_names;
mod state;
mod stats;
mod tags;
mod targets;
mod tokens;
mod turns;

use std::sync::Arc;

use axum::{Router, middleware};
use rules::Rules;
use state::Shared;
use turns::Turns;
use utoipa::openapi::OpenApi;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    access::Access,
    carves::Carves,
    http::{body::Bodies, browser},
    limits,
    services::Services,
};

/// Each handler's `utoipa::path` gives its method and path, to the router and the document alike.
/// It also needs a line in `rules`. The router has no state: the guard gives each request an `Api`.
fn routes() -> OpenApiRouter {
    OpenApiRouter::default()
        .routes(routes!(queries::create_query))
        .routes(routes!(queries::list_queries))
        .routes(routes!(queries::get_query))
        .routes(routes!(results::list_results))
        .routes(routes!(counts::count_results))
        .routes(routes!(counts::list_value_holders))
        .routes(routes!(queries::list_pending))
        .routes(routes!(queries::cancel_query))
        .routes(routes!(rerun::rerun_query))
        .routes(routes!(targets::check_targets))
        .routes(routes!(nodes::list_nodes))
        .routes(routes!(nodes::get_node))
        .routes(routes!(history::list_node_queries))
        .routes(routes!(config::get_config))
        .routes(routes!(nodes::remove_node))
        .routes(routes!(nodes::tag_node))
        .routes(routes!(nodes::untag_node))
        .routes(routes!(carves::create_carve))
        .routes(routes!(carves::list_carves))
        .routes(routes!(carves::get_carve))
        .routes(routes!(carves::cancel_carve))
        .routes(routes!(carves::delete_carve))
        .routes(routes!(carves::list_carve_nodes))
        .routes(routes!(carves::get_archive))
        .routes(routes!(stats::get_stats))
        .routes(routes!(tokens::create_token))
        .routes(routes!(tokens::list_tokens))
        .routes(routes!(tokens::revoke_token))
        .routes(routes!(tokens::whoami))
        .routes(routes!(audit::list_audit))
        .routes(routes!(platforms::list_platforms))
        .routes(routes!(tags::list_tags))
        .routes(routes!(tags::change_tags))
        .routes(routes!(openapi::get_openapi))
}

/// The API behind its guard. Its OpenAPI document also describes `other_routes`.
pub(crate) fn router(
    services: Services,
    carves: Carves,
    access: Access,
    bodies: Arc<Bodies>,
    connections: usize,
    other_routes: OpenApi,
) -> Router {
    let (router, own_routes) = routes().split_for_parts();
    let mut document = openapi::document(own_routes.merge_from(other_routes));
    let rules = Rules::stated_in(&mut document);
    audit::list_actions_in(&mut document, &rules);
    let turns = Turns::new(limits::api_reads(bodies.capacity()), connections);
    let access = Arc::new(access);
    let shared = Arc::new(Shared { turns, services, carves, access, rules, bodies, document });
    router
        .route_layer(middleware::from_fn_with_state(shared, guard::guard))
        .route_layer(middleware::map_response(browser::as_data))
}
