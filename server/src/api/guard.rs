//! What stands before every route of the API.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{
        Method, StatusCode,
        header::{AUTHORIZATION, WWW_AUTHENTICATE},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use tokio::time::timeout;

use super::state::Api;
use crate::{
    http::{
        peer::{Client, Peer},
        reply::Refusal,
    },
    shared::{
        limits,
        telemetry::{self, throttled_warning},
    },
};

/// Checks the token before anything is read, and bounds the time that the rest may take.
pub(super) async fn guard(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let reply = if !bearer_token(&request).is_some_and(|token| api.tokens.includes(token)) {
        throttled_warning!("refused an API request: the token is wrong or missing");
        let cause = "the API token is wrong or missing: send Authorization: Bearer TOKEN";
        ([(WWW_AUTHENTICATE, "Bearer")], Refusal::new(StatusCode::UNAUTHORIZED, cause))
            .into_response()
    } else {
        Peer::current().identify(Client::Operator);
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        let (limit, cause) = if is_read {
            (limits::API_READ_TIME, "the database did not answer in time")
        } else {
            (limits::API_CHANGE_TIME, "the database did not answer, and may have made the change")
        };
        let reply = timeout(limit, async {
            // The figures must not queue behind reads that wait for a failing database.
            let needs_turn = is_read && request.uri().path() != super::stats::PATH;
            let _turn = if needs_turn { api.reads.acquire().await.ok() } else { None };
            next.run(request).await
        })
        .await;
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
