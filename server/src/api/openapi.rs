//! The OpenAPI document, gathered from the handlers and the types that they use.

mod schemas;

use axum::Json;
use serde_json::{Value, json};
use utoipa::{
    OpenApi,
    openapi::{
        self,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use super::state::Api;
use crate::http::json::members;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "qdispatch",
        description = "Sends SQL to a fleet of osquery agents and gathers their answers. \
            A list refuses a query parameter that it does not know. \
            A route's `x-role` is the lowest role that may use it, and `x-audited` says whether \
            its use enters the audit trail.",
    ),
    security(("token" = [])),
)]
struct Heading;

/// Gives this document.
#[utoipa::path(get, path = "/api/v1/openapi.json", tag = "openapi",
    responses((status = 200, description = "The OpenAPI document", body = Object)),
)]
pub(super) async fn get_openapi(api: Api) -> Json<Value> {
    Json(api.document().clone())
}

/// Adds what holds for all of `routes`.
pub(super) fn document(routes: openapi::OpenApi) -> Value {
    let mut document = Heading::openapi().merge_from(routes);
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);

    let mut document = json!(document);
    for (path, operations) in members(&mut document["paths"]) {
        members(operations).for_each(|(_, operation)| add_failures(path, operation));
    }
    // A derive can say that a body is optional only by also allowing `null`.
    document["paths"]["/api/v1/queries/{id}/rerun"]["post"]["requestBody"]["required"] =
        false.into();
    schemas::complete(&mut document["components"]["schemas"]);
    document
}

/// Adds the failures that follow from what a route takes. A handler declares any of its own.
fn add_failures(path: &str, operation: &mut Value) {
    let has_body = operation.get("requestBody").is_some();
    let has_input = has_body || operation.get("parameters").is_some();
    let is_api = path.starts_with("/api/v1/");
    let failures = [
        ("400", has_input, "The request is malformed, or a value is past its limit"),
        ("401", is_api, "The token is wrong, missing, revoked or expired"),
        ("404", path.contains('{'), "What the path names does not exist"),
        ("413", has_body, "The body is too large"),
        ("503", is_api || has_body, "The database failed, or the server is overloaded"),
    ];
    let content = json!({"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}});
    let responses = &mut operation["responses"];
    for (status, can_happen, description) in failures {
        if can_happen && responses.get(status).is_none() {
            responses[status] = json!({"description": description, "content": content});
        }
    }
    responses["431"] = json!({"description": "The request line and headers are too large"});
}
