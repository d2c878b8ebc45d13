//! What stands before every route of the API.

use std::{panic::resume_unwind, sync::Arc};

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

use super::{
    recording::Recording,
    rules::{Audit, Rule},
    state::{Api, Shared},
    turns::{Purpose, Turn},
};
use crate::{
    access::{Caller, Verdict},
    http::{
        body::Kind,
        peer::{Client, Peer},
        reply::{Cause, Refusal},
        turned_away,
    },
    limits, telemetry,
    wire::access::Role,
};

const LATE: &str = "the database did not answer in time";

/// Checks the token before anything is read, applies the route's rule, and bounds the time that
/// the rest may take. It gives the handler an [`Api`], and the [`Caller`] as an extension.
pub(super) async fn guard(
    State(shared): State<Arc<Shared>>,
    request: Request,
    next: Next,
) -> Response {
    let route = request.extensions().get::<MatchedPath>().cloned();
    let mut token_name = None;
    let mut reply =
        serve(Arc::clone(&shared), request, next, &mut token_name).await.into_response();
    // Any other failure is an answer to what was asked, and may quote it.
    if let 401 | 403 | 413 | 429 | 503 = reply.status().as_u16()
        && let Some((route, Cause(cause))) = route.zip(reply.extensions().get())
    {
        let cause = shared.access.tokens.hide_in(cause);
        turned_away::note(route.as_str(), &cause, token_name.as_deref());
    }
    if reply.status() == StatusCode::UNAUTHORIZED {
        reply.headers_mut().insert(WWW_AUTHENTICATE, "Bearer".parse().expect("a valid header"));
    }
    telemetry::api_requests(reply.status().as_u16()).increment(1);
    reply
}

async fn serve(
    shared: Arc<Shared>,
    mut request: Request,
    next: Next,
    token_name: &mut Option<String>,
) -> Result<Response, Refusal> {
    let read_deadline = Instant::now() + limits::API_READ_TIME;
    let token = bearer_token(&request).unwrap_or_default();
    let caller = timeout_at(read_deadline, identify(&shared, token)).await;
    let caller = caller.map_err(|_| Refusal::unavailable(LATE))??;
    Peer::current().identify(Client::Token(caller.id.0));
    *token_name = Some(caller.name.clone());

    let path = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    let rule = shared.rules.of(request.method(), path).ok_or_else(|| {
        Refusal::new(StatusCode::FORBIDDEN, "this route has no rule, so no role may use it")
    })?;
    let is_stats = path == super::stats::PATH;
    request.extensions_mut().insert(Api::within(&shared, &caller.scope));
    // The figures must not queue behind reads that wait for a failing database.
    if is_stats {
        request.extensions_mut().insert(caller);
        return Ok(next.run(request).await);
    }

    let permitted = require(&caller, rule.role, "this");
    let (purpose, deadline) = match permitted.is_ok() && is_read(&request) {
        true => (Purpose::Read, read_deadline),
        false => (Purpose::Change, Instant::now() + limits::API_CHANGE_TIME),
    };
    let turn = timeout_at(deadline, shared.turns.take(&caller, purpose)).await;
    let turn = turn.map_err(|_| Refusal::unavailable("earlier requests are taking too long"))??;
    // A backlog must not outlast its token.
    let token = bearer_token(&request).unwrap_or_default();
    timeout_at(deadline, identify(&shared, token))
        .await
        .map_err(|_| Refusal::unavailable(LATE))??;
    if let Err(refusal) = permitted {
        return Ok(Recording::of(&shared, &rule, &caller, &request).refuse(request, refusal).await);
    }

    let is_recorded_first = rule.audit.is_recorded_first();
    let acting = act(shared, rule, caller, request, next, turn, deadline);
    if !is_recorded_first {
        return acting.await;
    }
    // In a task of its own, so that an entry gets its outcome even if the client hangs up.
    match tokio::spawn(Peer::current().scope(acting)).await {
        Ok(reply) => reply,
        Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
        Err(_) => Err(Refusal::unavailable("the server is stopping")),
    }
}

/// Runs the handler, with what the audit trail records before and after it.
async fn act(
    shared: Arc<Shared>,
    rule: Arc<Rule>,
    caller: Caller,
    mut request: Request,
    next: Next,
    _turn: Turn,
    deadline: Instant,
) -> Result<Response, Refusal> {
    let cause = match is_read(&request) {
        true => LATE,
        false => "the database did not answer, and may have made the change",
    };
    let _room = shared.bodies.preload(request.body_mut(), Kind::Api, limits::API_BYTES).await?;
    let mut recording = Recording::of(&shared, &rule, &caller, &request);
    let mut entry = None;
    if rule.audit.is_recorded_first() {
        let begun = timeout_at(deadline, recording.begin(&mut request)).await;
        entry = begun.map_err(|_| Refusal::unavailable(LATE))??;
    }
    request.extensions_mut().insert(Caller { entry, ..caller.clone() });

    let reply = timeout_at(deadline, next.run(request)).await;
    let reply = reply.unwrap_or_else(|_| Refusal::unavailable(cause).into_response());
    if rule.audit == Audit::Once && reply.status().is_success() {
        recording.read().await?;
        return Ok(reply);
    }
    Ok(recording.end(reply).await)
}

async fn identify(shared: &Shared, token: &str) -> Result<Caller, Refusal> {
    let cause = match shared.access.tokens.judge(token).await? {
        Verdict::Valid(caller) => return Ok(caller),
        Verdict::Expired => "the API token has expired",
        Verdict::Wrong => "the API token is wrong or missing: send Authorization: Bearer TOKEN",
    };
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

fn is_read(request: &Request) -> bool {
    matches!(*request.method(), Method::GET | Method::HEAD)
}

fn bearer_token(request: &Request) -> Option<&str> {
    let header = str::from_utf8(request.headers().get(AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, token) = header.split_once(' ')?;
    scheme.eq_ignore_ascii_case("Bearer").then_some(token)
}
