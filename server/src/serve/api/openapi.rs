//! The OpenAPI document, gathered from the handlers and the types that they use.

use axum::Json;
use utoipa::{
    OpenApi,
    openapi::{
        self, Content, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use super::{nodes, queries};
use crate::serve::{agents, health};

#[derive(OpenApi)]
#[openapi(
    info(title = "qdispatch"),
    security(("token" = [])),
    paths(
        queries::create_query,
        queries::list_queries,
        queries::get_query,
        queries::list_results,
        queries::list_pending,
        queries::cancel_query,
        nodes::list_nodes,
        nodes::get_node,
        nodes::remove_node,
        nodes::tag_node,
        nodes::untag_node,
        agents::enroll::enroll,
        agents::read::read,
        agents::write::write,
        health::health,
        get_openapi,
    )
)]
struct Document;

/// Gives this document.
#[utoipa::path(get, path = "/api/v1/openapi.json", tag = "openapi",
    responses((status = 200, description = "The OpenAPI document", body = Object)),
)]
pub(super) async fn get_openapi() -> Json<openapi::OpenApi> {
    let mut document = Document::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);

    // Every route fails in the same form.
    let content = Content::new(Some(Ref::from_schema_name("Failure")));
    let failure = ResponseBuilder::new().description("A failure");
    let failure = failure.content("application/json", content).build();
    for path in document.paths.paths.values_mut() {
        let operations = [&mut path.get, &mut path.post, &mut path.put, &mut path.delete];
        for operation in operations.into_iter().flatten() {
            operation.responses.responses.insert("default".into(), failure.clone().into());
        }
    }
    Json(document)
}
