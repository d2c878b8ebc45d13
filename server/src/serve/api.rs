//! The API under `/api/v1`: what every route of it shares.

mod nodes;
mod openapi;
mod queries;

use std::{sync::Arc, time::SystemTime};

use axum::{
    Router,
    extract::{FromRequestParts, Path, Query, Request, State},
    http::{
        Method, StatusCode,
        header::{AUTHORIZATION, WWW_AUTHENTICATE},
        request::Parts,
    },
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post, put},
};
use dispatch_queries::{Cursor, Error, ErrorKind, PageRequest};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::timeout;
use utoipa::IntoParams;

use super::{
    Bodies, Fleet,
    credentials::Accepted,
    limits,
    reply::Refusal,
    telemetry::{self, throttled_warning},
};
use crate::wire::List;

struct Api {
    fleet: Fleet,
    tokens: Accepted,
    bodies: Arc<Bodies>,
}

pub(super) fn routes(fleet: Fleet, tokens: Accepted, bodies: Arc<Bodies>) -> Router {
    let api = Arc::new(Api { fleet, tokens, bodies });
    Router::new()
        .route("/api/v1/queries", post(queries::create_query).get(queries::list_queries))
        .route("/api/v1/queries/{id}", get(queries::get_query))
        .route("/api/v1/queries/{id}/results", get(queries::list_results))
        .route("/api/v1/queries/{id}/pending", get(queries::list_pending))
        .route("/api/v1/queries/{id}/cancel", post(queries::cancel_query))
        .route("/api/v1/nodes", get(nodes::list_nodes))
        .route("/api/v1/nodes/{id}", get(nodes::get_node).delete(nodes::remove_node))
        .route("/api/v1/nodes/{id}/tags/{tag}", put(nodes::tag_node).delete(nodes::untag_node))
        .route("/api/v1/openapi.json", get(openapi::get_openapi))
        .route_layer(middleware::from_fn_with_state(Arc::clone(&api), guard))
        .with_state(api)
}

/// Checks the token before anything is read, and bounds the time that the rest may take.
async fn guard(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let reply = if !bearer_token(&request).is_some_and(|token| api.tokens.includes(token)) {
        throttled_warning!("refused an API request: the token is wrong or missing");
        let cause = "the API token is wrong or missing: send Authorization: Bearer TOKEN";
        ([(WWW_AUTHENTICATE, "Bearer")], Refusal::new(StatusCode::UNAUTHORIZED, cause))
            .into_response()
    } else {
        let (limit, cause) = if request.method() == Method::GET {
            (limits::API_READ_TIME, "the database did not answer in time")
        } else {
            (limits::API_CHANGE_TIME, "the database did not answer, and may have made the change")
        };
        let reply = timeout(limit, next.run(request)).await;
        reply.unwrap_or_else(|_| Refusal::unavailable(cause).into_response())
    };
    telemetry::api_requests(reply.status().as_u16()).increment(1);
    reply
}

fn bearer_token(request: &Request) -> Option<&str> {
    let header = str::from_utf8(request.headers().get(AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, token) = header.split_once(' ')?;
    scheme.eq_ignore_ascii_case("Bearer").then_some(token)
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidQuery | ErrorKind::InvalidInput => StatusCode::BAD_REQUEST,
            ErrorKind::NoTargets => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            _ => {
                throttled_warning!(%error, "cannot serve an API request");
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        Self::new(status, error.to_string())
    }
}

/// [`Path`], refused in JSON.
struct InPath<T>(T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for InPath<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(value)| Self(value)).map_err(|why| Refusal::bad_request(why.body_text()))
    }
}

/// [`Query`], refused in JSON.
struct Parameters<T>(T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let query = Query::try_from_uri(&parts.uri);
        query.map(|Query(value)| Self(value)).map_err(|why| Refusal::bad_request(why.body_text()))
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Paging {
    /// The `next` of the page before.
    after: Option<String>,
    /// The most items to return. 100 by default.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
}

impl Paging {
    fn request(&self) -> Result<PageRequest, Error> {
        let after = self.after.as_deref().filter(|after| !after.is_empty());
        let request = PageRequest::new().after(after.map(str::parse).transpose()?);
        Ok(match self.limit {
            Some(limit) => request.limit(limit),
            None => request,
        })
    }
}

fn list<T>(items: Vec<T>, next: Option<Cursor>) -> axum::Json<List<T>> {
    axum::Json(List { items, next: next.map(|cursor| cursor.to_string()) })
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}
