//! The library's errors and axum's rejections, as replies that name their cause in JSON.

use axum::{
    extract::{FromRequestParts, Path, Query},
    http::{StatusCode, request::Parts},
};
use dispatch_queries::{Error, ErrorKind};
use serde::de::DeserializeOwned;

use crate::{http::reply::Refusal, telemetry::throttled_warning};

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidQuery | ErrorKind::InvalidInput => StatusCode::BAD_REQUEST,
            ErrorKind::NoTargets => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::OutOfScope => StatusCode::FORBIDDEN,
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
pub(super) struct InPath<T>(pub(super) T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for InPath<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(value)| Self(value)).map_err(|why| Refusal::bad_request(why.body_text()))
    }
}

/// [`Query`], refused in JSON.
pub(super) struct Parameters<T>(pub(super) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let query = Query::try_from_uri(&parts.uri);
        query.map(|Query(value)| Self(value)).map_err(|why| Refusal::bad_request(why.body_text()))
    }
}
