//! What stands before every route of the API.

use std::sync::Arc;

use axum::{
    extract::{MatchedPath, Request, State},
    http::{
        Method, StatusCode,
        header::{AUTHORIZATION, WWW_AUTHENTICATE},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use tokio::time::{Instant, timeout_at};

use super::{recording, rules::Audit, state::Api};
use crate::{
    access::{Caller, Verdict},
    http::{
        peer::{Client, Peer},
        reply::Refusal,
    },
    limits,
    telemetry::{self, throttled_warning},
    wire::access::Role,
};

const LATE: &str = "the database did not answer in time";

/// Checks the token before anything is read, applies the route's rule, and bounds the time that
/// the rest may take. A handler finds the [`Caller`] among the request's extensions.
pub(super) async fn guard(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let mut reply = serve(&api, request, next).await.into_response();
    if reply.status() == StatusCode::UNAUTHORIZED {
        reply.headers_mut().insert(WWW_AUTHENTICATE, "Bearer".parse().expect("a valid header"));
    }
    telemetry::api_requests(reply.status().as_u16()).increment(1);
    reply
}

async fn serve(api: &Api, mut request: Request, next: Next) -> Result<Response, Refusal> {
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    let (limit, cause) = if is_read {
        (limits::API_READ_TIME, LATE)
    } else {
        (limits::API_CHANGE_TIME, "the database did not answer, and may have made the change")
    };
    let started = Instant::now();
    let late = |_| Refusal::unavailable(LATE);
    let deadline = started + limit;
    let token = bearer_token(&request).unwrap_or_default();
    let caller = timeout_at(started + limits::API_READ_TIME, identify(api, token));
    let mut caller = caller.await.map_err(late)??;
    Peer::current().identify(Client::Operator);

    let path = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    let rule = api.rules.of(request.method(), path).ok_or_else(|| {
        Refusal::new(StatusCode::FORBIDDEN, "this route has no rule, so no role may use it")
    })?;
    if let Err(refusal) = require(&caller, rule.role, "this") {
        return Ok(recording::refuse(api, rule, &caller, request, refusal).await);
    }
    if rule.audit == Audit::Always {
        let entry = timeout_at(deadline, recording::begin(api, rule, &caller, &mut request));
        caller.entry = Some(entry.await.map_err(late)??);
    }

    let entry = caller.entry;
    request.extensions_mut().insert(caller);
    let reply = timeout_at(deadline, async {
        // The figures must not queue behind reads that wait for a failing database.
        let needs_turn = is_read && request.uri().path() != super::stats::PATH;
        let _turn = if needs_turn { api.reads.acquire().await.ok() } else { None };
        next.run(request).await
    });
    let reply = reply.await.unwrap_or_else(|_| Refusal::unavailable(cause).into_response());
    Ok(recording::end(api, entry, reply).await)
}

async fn identify(api: &Api, token: &str) -> Result<Caller, Refusal> {
    let cause = match api.access.tokens.judge(token).await? {
        Verdict::Valid(caller) => return Ok(caller),
        Verdict::Expired => "the API token has expired",
        Verdict::Wrong => "the API token is wrong or missing: send Authorization: Bearer TOKEN",
    };
    let peer = Peer::current().address();
    throttled_warning!(%peer, "refused an API request: the token is wrong or missing");
    Err(Refusal::new(StatusCode::UNAUTHORIZED, cause))
}

/// Refuses a caller whose role is below the one that `what` needs.
pub(super) fn require(caller: &Caller, needed: Role, what: &str) -> Result<(), Refusal> {
    let Caller { name, role, .. } = caller;
    if *role >= needed {
        return Ok(());
    }
    let cause = format!("{what} needs the role {needed}, and the token {name} has the role {role}");
    Err(Refusal::new(StatusCode::FORBIDDEN, cause))
}

fn bearer_token(request: &Request) -> Option<&str> {
    let header = str::from_utf8(request.headers().get(AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, token) = header.split_once(' ')?;
    scheme.eq_ignore_ascii_case("Bearer").then_some(token)
}
