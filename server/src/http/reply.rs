//! Replies. Each failure has an `error` in its body, because osqueryd ignores the status and takes
//! any other reply as leave to discard its results.

use std::{borrow::Cow, convert::Infallible, panic::AssertUnwindSafe};

use axum::{
    Extension, Json, Router,
    body::Body,
    http::{
        HeaderMap, HeaderValue, StatusCode, Uri,
        header::{CONTENT_TYPE, USER_AGENT},
    },
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;

use super::peer::Peer;
use crate::{
    output::text::excerpt,
    telemetry::{self, throttled_warning},
    wire,
};

#[derive(Debug)]
pub(crate) struct Refusal {
    status: StatusCode,
    cause: Cow<'static, str>,
    unmatched: Vec<wire::Unmatched>,
    nodes: Option<u64>,
    is_plain_text: bool,
    is_outage: bool,
}

impl Refusal {
    pub(crate) fn new(status: StatusCode, cause: impl Into<Cow<'static, str>>) -> Self {
        Self {
            status,
            cause: cause.into(),
            unmatched: Vec::new(),
            nodes: None,
            is_plain_text: false,
            is_outage: false,
        }
    }

    pub(crate) fn with_unmatched(self, unmatched: Vec<wire::Unmatched>) -> Self {
        Self { unmatched, ..self }
    }

    pub(crate) fn with_nodes(self, count: u64) -> Self {
        Self { nodes: Some(count), ..self }
    }

    /// For the routes on which osqueryd takes any JSON for a success.
    pub(crate) fn in_plain_text(self) -> Self {
        Self { is_plain_text: true, ..self }
    }

    pub(crate) fn bad_request(cause: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    /// For a passing fault.
    pub(crate) fn unavailable(cause: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    }

    /// For a fault of the database.
    pub(crate) fn outage(cause: &'static str) -> Self {
        Self { is_outage: true, ..Self::unavailable(cause) }
    }

    pub(crate) fn is_outage(&self) -> bool {
        self.is_outage
    }

    pub(crate) fn cause(&self) -> &str {
        &self.cause
    }

    /// The cause, if the request itself is at fault.
    pub(crate) fn clients_fault(&self) -> Option<&str> {
        self.status.is_client_error().then_some(&self.cause)
    }

    /// For a route that a flag turns on.
    pub(crate) fn turned_off(flag: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("this server was started without {flag}"))
    }

    pub(crate) fn not_an_object() -> Self {
        Self::bad_request("the body is not a JSON object")
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        if self.is_plain_text {
            // With these first letters it cannot be JSON, whatever the cause.
            return (self.status, format!("error: {}\n", self.cause)).into_response();
        }
        let cause = Extension(Cause(self.cause.clone()));
        let failure = wire::Failure {
            error: self.cause.into(),
            unmatched: self.unmatched,
            nodes: self.nodes,
        };
        (self.status, cause, Json(failure)).into_response()
    }
}

/// Among the extensions of a refusal in JSON, for whoever logs it.
#[derive(Clone)]
pub(crate) struct Cause(pub(crate) Cow<'static, str>);

/// A reply whose JSON is already written.
pub(crate) fn json_text(json: impl Into<Body>) -> Response {
    let mut reply = Response::new(json.into());
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}

/// Replaces axum's empty 404 and 405.
pub(crate) fn with_fallbacks(routes: Router) -> Router {
    routes.fallback(no_such_route).method_not_allowed_fallback(async || {
        Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
    })
}

async fn no_such_route(uri: Uri, headers: HeaderMap) -> Refusal {
    if headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"osquery/")) {
        let peer = Peer::current().address();
        let path = excerpt(uri.path());
        throttled_warning!(
            %peer,
            path,
            "an agent called a route that is not served: check its flags, --role and --agent-paths"
        );
    }
    Refusal::new(StatusCode::NOT_FOUND, "this server has no such route")
}

/// Turns a panic into a reply. A proxy would turn a dropped connection into an empty one.
pub(super) fn despite_panic(
    handler: impl Future<Output = Result<Response, Infallible>>,
) -> impl Future<Output = Result<Response, Infallible>> {
    AssertUnwindSafe(handler)
        .catch_unwind()
        .map(|outcome| outcome.unwrap_or_else(|_| Ok(panicked().into_response())))
}

/// Turns a panic into a refusal, for a route that gives its refusals a form of its own.
pub(crate) async fn unless_it_panics<T, E: From<Refusal>>(
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(panicked().into()))
}

fn panicked() -> Refusal {
    telemetry::panics().increment(1);
    tracing::error!("a request panicked");
    Refusal::unavailable("the server failed; try again")
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;

    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_an_error_that_agents_retry() {
        let Ok(reply) = despite_panic(async { panic!("a bug") }).await;
        assert_eq!(reply.status(), StatusCode::SERVICE_UNAVAILABLE);
        let body = reply.into_body().collect().await.unwrap().to_bytes();
        assert_eq!(body, r#"{"error":"the server failed; try again"}"#);
    }
}
