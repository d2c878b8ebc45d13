//! Making an audit entry from a request and its reply, so that no handler has to.

use std::{mem, net::IpAddr, time::Duration};

use axum::{
    body::{Body, to_bytes},
    extract::Request,
    response::{IntoResponse, Response},
};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use tokio::time::timeout;

use super::{rules::Rule, state::Api};
use crate::{
    access::{Attempt, Caller, EntryId},
    http::{
        json::{self, Nesting},
        peer::Peer,
        reply::Refusal,
    },
    limits,
    output::text::printable,
    telemetry::throttled_warning,
    wire::Failure,
};

/// The largest body that is recorded of a caller who may not use the route.
const REFUSED_BYTES: usize = 64 << 10;
const ERROR_BYTES: usize = 1_000;
/// How long a reply that is ready waits for the trail.
const PATIENCE: Duration = Duration::from_secs(5);

/// Commits the entry of a request that is about to be acted on.
pub(super) async fn begin(
    api: &Api,
    rule: &Rule,
    caller: &Caller,
    request: &mut Request,
) -> Result<EntryId, Refusal> {
    let mut receiving = api.bodies.receive(mem::take(request.body_mut()));
    let body = match rule.fields {
        Some(_) => receiving.whole(limits::API_BYTES).await?,
        None => Vec::new(),
    };
    let attempt = attempt(api, rule, request, &body);
    *request.body_mut() = body.into();
    api.access.trail.begin(caller, &attempt).await.map_err(|error| {
        throttled_warning!(%error, "refused an API request: its audit entry cannot be stored");
        Refusal::unavailable(format!("nothing was done, as no audit entry can be stored: {error}"))
    })
}

/// Records a refusal by role, which stands whether or not that works.
pub(super) async fn refuse(
    api: &Api,
    rule: &Rule,
    caller: &Caller,
    mut request: Request,
    refusal: Refusal,
) -> Response {
    let body = api.bodies.receive(mem::take(request.body_mut())).whole(REFUSED_BYTES).await;
    let attempt = attempt(api, rule, &request, &body.unwrap_or_default());
    let Ok(Ok(entry)) = timeout(PATIENCE, api.access.trail.begin(caller, &attempt)).await else {
        let token_name = &caller.name;
        let action = attempt.action;
        throttled_warning!(token_name, action, "cannot store the audit entry of a refusal");
        return refusal.into_response();
    };
    end(api, Some(entry), refusal.into_response()).await
}

/// Adds how a request ended to its entry. If that fails, the reply is still the truth.
pub(super) async fn end(api: &Api, entry: Option<EntryId>, mut reply: Response) -> Response {
    let Some(entry) = entry else { return reply };
    let status = reply.status();
    let mut error = None;
    tracing::info!(entry, status = status.as_u16(), "audit outcome");
    // Only a failure's body is read. That of a success may be a token, or a file.
    if !status.is_success() {
        let body = to_bytes(mem::take(reply.body_mut()), usize::MAX).await.unwrap_or_default();
        if let Ok(failure) = serde_json::from_slice::<Failure>(&body) {
            let text = api.access.tokens.hide_in(&failure.error);
            error = Some(printable(&text[..text.floor_char_boundary(ERROR_BYTES)]));
        }
        *reply.body_mut() = Body::from(body);
    }
    let status = status.as_u16();
    let stored = timeout(PATIENCE, api.access.trail.end(entry, status, error.as_deref())).await;
    if !matches!(stored, Ok(Ok(()))) {
        tracing::warn!(entry, status, "cannot add a request's outcome to its audit entry");
    }
    reply
}

fn attempt<'a>(api: &Api, rule: &'a Rule, request: &Request, body: &[u8]) -> Attempt<'a> {
    let path = request.uri().path_and_query().map_or("", |path| path.as_str());
    Attempt {
        address: Peer::current().address(),
        forwarded_for: forwarded_for(request),
        action: &rule.action,
        method: request.method().to_string(),
        path: path_without_tokens(api, path),
        request: rule.fields.as_ref().and_then(|known| known_fields(api, known, body)),
    }
}

/// The last address is the one that the nearest proxy added.
fn forwarded_for(request: &Request) -> Option<IpAddr> {
    let header = request.headers().get_all("x-forwarded-for").iter().next_back()?;
    header.to_str().ok()?.rsplit(',').next()?.trim().parse().ok()
}

/// The body, written afresh so that any reader can parse it. `None` for one that no handler takes.
fn known_fields(api: &Api, known: &[String], body: &[u8]) -> Option<String> {
    let body = str::from_utf8(json::object(body).ok()?).ok()?;
    if Nesting::deepest(body) > limits::NESTING {
        return None;
    }
    let mut fields: Map<String, Value> = serde_json::from_str(body).ok()?;
    fields.retain(|name, _| known.contains(name));
    fields.values_mut().for_each(|value| hide_tokens(api, value));
    Some(Value::Object(fields).to_string())
}

fn hide_tokens(api: &Api, value: &mut Value) {
    match value {
        Value::String(text) => *text = api.access.tokens.hide_in(text),
        Value::Array(values) => values.iter_mut().for_each(|value| hide_tokens(api, value)),
        Value::Object(fields) => fields.values_mut().for_each(|value| hide_tokens(api, value)),
        _ => {}
    }
}

/// The path as it came, unless its escapes would keep a token in it from being found.
fn path_without_tokens(api: &Api, path: &str) -> String {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let safe = api.access.tokens.hide_in(&decoded);
    if safe == decoded { api.access.tokens.hide_in(path) } else { printable(&safe) }
}
