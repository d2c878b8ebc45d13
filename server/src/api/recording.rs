//! Making an audit entry from a request and its reply, so that no handler has to.

mod body;
mod forwarded;

use std::{mem, time::Duration};

use axum::{
    body::{Body, to_bytes},
    extract::Request,
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use dispatch_queries::QueryId;
use percent_encoding::percent_decode_str;
use tokio::time::timeout;

use super::{
    rules::{Audit, Rule},
    state::Shared,
};
use crate::{
    access::{Attempt, Begun, Caller, EntryId, Failed, Room},
    http::{peer::Peer, reply::Refusal},
    limits,
    output::text::printable,
    telemetry::throttled_warning,
    wire::{Failure, access::Role},
};

/// The largest body that is read of a caller who may not use the route.
const REFUSED_BYTES: usize = 64 << 10;
/// Of a path, and of an error.
const TEXT_BYTES: usize = 1_000;
/// How long a reply that is ready waits for the trail.
const PATIENCE: Duration = Duration::from_secs(5);

/// One request's way into the trail.
pub(super) struct Recording<'a> {
    shared: &'a Shared,
    rule: &'a Rule,
    caller: &'a Caller,
    /// With long fields of its body cut short.
    attempt: Attempt<'a>,
    entry: Option<EntryId>,
}

impl<'a> Recording<'a> {
    pub(super) fn of(
        shared: &'a Shared,
        rule: &'a Rule,
        caller: &'a Caller,
        request: &Request,
    ) -> Self {
        let path = request.uri().path_and_query().map_or("", |path| path.as_str());
        let mut path = path_without_tokens(shared, path);
        path.truncate(path.floor_char_boundary(TEXT_BYTES));
        let attempt = Attempt {
            address: Peer::current().address(),
            forwarded_for: forwarded::addresses(request.headers()),
            action: &rule.action,
            method: request.method().to_string(),
            path,
            request: None,
        };
        Self { shared, rule, caller, attempt, entry: None }
    }

    /// Commits the entry of a request that is about to be acted on.
    pub(super) async fn begin(&mut self, request: &mut Request) -> Result<Option<Begun>, Refusal> {
        let mut receiving = self.shared.bodies.receive(mem::take(request.body_mut()));
        let body = match self.rule.fields {
            Some(_) => receiving.whole(limits::API_BYTES).await?,
            None => Vec::new(),
        };
        let whole = self.take_in(&body);
        *request.body_mut() = body.into();

        // Lower roles change nothing with a body but by making a query, which completes the entry.
        let is_for_admin = self.rule.role == Role::Admin;
        let mut attempt = self.attempt.clone();
        if is_for_admin {
            attempt.request.clone_from(&whole);
        }
        let is_deletion = is_for_admin && request.method() == Method::DELETE;
        let room = if is_deletion { Room::Last } else { Room::Ordinary };
        match self.shared.access.trail.begin(self.caller, &attempt, room).await {
            Ok(id) => {
                self.entry = Some(id);
                Ok(Some(Begun { id, request: whole.map(Into::into) }))
            }
            Err(_) if self.rule.audit == Audit::IfPossible => {
                self.log_instead();
                Ok(None)
            }
            Err(error) => Err(no_entry(&error.to_string())),
        }
    }

    /// Records a refusal by role, which stands whether or not that works.
    pub(super) async fn refuse(mut self, request: Request, refusal: Refusal) -> Response {
        let body = self.shared.bodies.receive(request.into_body()).whole(REFUSED_BYTES).await;
        self.take_in(&body.unwrap_or_default());
        self.end(refusal.into_response()).await
    }

    /// Records a read that has succeeded, before its reply is sent.
    pub(super) async fn read(self) -> Result<(), Refusal> {
        let subject = format!("{} {}", Peer::current().network(), subject(&self.attempt.path));
        let recorded = self.shared.access.trail.read(self.caller, &self.attempt, &subject);
        let cause = match timeout(PATIENCE, recorded).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the database did not answer in time".to_owned(),
        };
        if self.rule.role == Role::Admin {
            return Err(no_entry(&cause));
        }
        // Whoever has a full disk must be able to save results, before deleting them.
        self.log_instead();
        Ok(())
    }

    /// Records how a request ended. If that fails, the reply is still the truth.
    pub(super) async fn end(self, mut reply: Response) -> Response {
        let status = reply.status();
        if self.entry.is_none() && status != StatusCode::FORBIDDEN {
            return reply;
        }
        // Only a failure's body is read. That of a success may be a token, or a file.
        let error = if status.is_success() { None } else { self.error_of(&mut reply).await };
        let trail = &self.shared.access.trail;
        let storing = async {
            match self.entry.filter(|_| !status.is_client_error()) {
                Some(entry) => trail.end(entry, status.as_u16(), error.as_deref()).await,
                None => {
                    let failed = Failed { entry: self.entry, status: status.as_u16(), error };
                    trail.fail(self.caller, &self.attempt, &failed).await
                }
            }
        };
        if !matches!(timeout(PATIENCE, storing).await, Ok(Ok(()))) {
            throttled_warning!(
                entry = self.entry,
                token_name = self.caller.name,
                action = self.attempt.action,
                status = status.as_u16(),
                "cannot store a request's outcome in the audit trail"
            );
        }
        reply
    }

    /// Keeps the start of each of the body's fields, and returns them whole.
    fn take_in(&mut self, body: &[u8]) -> Option<String> {
        let known = self.rule.fields.as_ref()?;
        let fields = body::known_fields(&self.shared.access.tokens, known, body)?;
        let whole = fields.to_string();
        self.attempt.request = Some(body::shortened(fields).to_string());
        Some(whole)
    }

    async fn error_of(&self, reply: &mut Response) -> Option<String> {
        let body = to_bytes(mem::take(reply.body_mut()), usize::MAX).await.unwrap_or_default();
        let failure = serde_json::from_slice::<Failure>(&body);
        *reply.body_mut() = Body::from(body);
        let text = self.shared.access.tokens.hide_in(&failure.ok()?.error);
        Some(printable(&text[..text.floor_char_boundary(TEXT_BYTES)]))
    }

    fn log_instead(&self) {
        let Attempt { address, action, path, .. } = &self.attempt;
        let token_name = &self.caller.name;
        tracing::warn!(token_name, %address, action, path, "audit, with no entry stored");
    }
}

fn no_entry(cause: &str) -> Refusal {
    throttled_warning!(error = cause, "refused an API request: its audit entry cannot be stored");
    Refusal::unavailable(format!("nothing was done, as no audit entry can be stored: {cause}"))
}

/// The path as it came, unless its escapes would keep a token in it from being found.
fn path_without_tokens(shared: &Shared, path: &str) -> String {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let safe = shared.access.tokens.hide_in(&decoded);
    if safe == decoded { shared.access.tokens.hide_in(path) } else { printable(&safe) }
}

/// The ids in a path, however they were spelled.
fn subject(path: &str) -> String {
    let route = path.split('?').next().unwrap_or_default();
    let id = |part: &str| {
        let part = percent_decode_str(part).decode_utf8_lossy();
        let query = part.parse::<QueryId>().map(|id| id.to_string());
        query.or_else(|_| part.parse::<i64>().map(|id| id.to_string())).ok()
    };
    route.split('/').filter_map(id).collect::<Vec<_>>().join(" ")
}
