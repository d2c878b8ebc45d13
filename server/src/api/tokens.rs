//! The routes under `/api/v1/tokens`, and `/api/v1/whoami`.

use std::time::Duration;

use axum::{
    Extension, Json,
    body::Body,
    http::{StatusCode, header::CACHE_CONTROL},
    response::{IntoResponse, Response},
};
use dispatch_queries::{Scope, normalize_tag};
use secrecy::ExposeSecret;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    paging::Paging,
    refusals::{InPath, Parameters},
    state::Api,
};
use crate::{
    access::{Caller, Made, NewToken, TokenName},
    http::{json, reply::Refusal},
    limits,
    wire::{
        Failure, List,
        access::{CreateToken, CreatedToken, Identity, Token, tag_list},
        timestamp,
    },
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct Named {
    #[param(min_length = 1, max_length = 64, pattern = r"^\s*[A-Za-z0-9][A-Za-z0-9._@+-]*\s*$")]
    name: String,
}

// Serde cannot both flatten `Paging` in and refuse a misspelt filter.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TokenFilter {
    made_by: Option<String>,
    after: Option<String>,
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Revoking {
    /// Also revokes the tokens that `made_by` lists, even if this one has been revoked already.
    #[serde(default)]
    #[param(required = false)]
    cascade: bool,
}

/// Creates a token, which expires no later than the one that asks. Only its hash is kept, so no
/// later reply has it.
#[utoipa::path(post, path = "/api/v1/tokens", tag = "access", request_body = CreateToken,
    responses(
        (status = 201, description = "The new token", body = CreatedToken),
        (status = 409, description = "The name is taken", body = Failure),
    ),
)]
pub(super) async fn create_token(
    api: Api,
    Extension(caller): Extension<Caller>,
    body: Body,
) -> Result<Response, Refusal> {
    let mut receiving = api.bodies.receive(body);
    let body = receiving.whole(limits::API_BYTES).await?;
    let Json(request) = Json::<CreateToken>::from_bytes(json::object(&body)?)
        .map_err(|why| Refusal::bad_request(why.body_text()))?;
    let name = parse_name(&api, &request.name)?;
    let longest = limits::TOKEN_LIFETIME.as_secs();
    if request.expires_in.is_some_and(|seconds| !(1..=longest).contains(&seconds)) {
        return Err(Refusal::bad_request(format!(
            "expires_in must be from 1 to {longest} seconds"
        )));
    }
    let lifetime = request.expires_in.map(Duration::from_secs);
    let scope = scope_of_new(request.tag_list.as_deref(), &caller)?;
    let token = NewToken { name, role: request.role, scope, lifetime };
    let (about, secret) = match api.access.tokens.create(&token, &caller).await? {
        Made::Token(about, secret) => (about, secret),
        Made::NameTaken => {
            let name = token.name.as_str();
            let cause =
                format!("a token is called {name} already: revoke it, or take another name");
            return Err(Refusal::new(StatusCode::CONFLICT, cause));
        }
        Made::MakerRevoked => {
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, "the API token has been revoked"));
        }
    };
    let token = CreatedToken { token: secret.expose_secret().to_owned(), about };
    Ok((StatusCode::CREATED, [(CACHE_CONTROL, "no-store")], Json(token)).into_response())
}

/// A token reaches no further than its maker.
fn scope_of_new(tag_list: Option<&[String]>, maker: &Caller) -> Result<Scope, Refusal> {
    let Some(tags) = tag_list else { return Ok(maker.scope.clone()) };
    if !(1..=limits::TAGS_AT_ONCE).contains(&tags.len()) {
        let most = limits::TAGS_AT_ONCE;
        return Err(Refusal::bad_request(format!("tag_list must have from 1 to {most} tags")));
    }
    let tags = tags.iter().map(|tag| normalize_tag(tag)).collect::<Result<Vec<_>, _>>();
    let tags = tags.map_err(|error| Refusal::bad_request(format!("in tag_list: {error}")))?;
    let scope = Scope::tags(tags)?;
    if maker.scope.includes(&scope) {
        return Ok(scope);
    }
    let own = maker.scope.tag_list().unwrap_or_default().join(", ");
    let cause = format!("the token {} can give only its own tags: {own}", maker.name);
    Err(Refusal::new(StatusCode::FORBIDDEN, cause))
}

/// Lists the tokens that were made through the API and are not revoked, oldest first. A team sees
/// those that reach no further than it does.
#[utoipa::path(get, path = "/api/v1/tokens", tag = "access",
    params(
        ("made_by" = Option<String>, Query,
            description = "Only those that the token with this name made, directly or through others"),
        Paging,
    ),
    responses((status = 200, description = "A page of tokens", body = List<Token>)),
)]
pub(super) async fn list_tokens(
    api: Api,
    Parameters(TokenFilter { made_by, after, limit }): Parameters<TokenFilter>,
) -> Result<Json<List<Token>>, Refusal> {
    let range = Paging { after, limit }.by_number()?;
    let made_by = made_by.map(|name| name.trim().to_ascii_lowercase());
    let mut tokens = api.access.tokens.list(&api.scope, made_by.as_deref()).await?;
    tokens.retain(|&(number, _)| range.after.is_none_or(|after| number > after));
    let next = range.cut(&mut tokens, |(number, _)| *number);
    let items = tokens.into_iter().map(|(_, token)| token).collect();
    Ok(Json(List { items, next, unmatched: Vec::new() }))
}

/// Revokes a token: at once on this instance, and on every other within its `--max-staleness`.
/// It works on a full disk too.
#[utoipa::path(delete, path = "/api/v1/tokens/{name}", tag = "access", params(Named, Revoking),
    responses((status = 204, description = "The token is revoked, and its name is free")),
)]
pub(super) async fn revoke_token(
    api: Api,
    InPath(Named { name }): InPath<Named>,
    Parameters(Revoking { cascade }): Parameters<Revoking>,
) -> Result<StatusCode, Refusal> {
    let name = parse_name(&api, &name)?;
    let revoked = api.access.tokens.revoke(&api.scope, &name, cascade).await?;
    if !revoked.is_empty() {
        tracing::info!(?revoked, "revoked tokens");
        return Ok(StatusCode::NO_CONTENT);
    }
    Err(Refusal::new(StatusCode::NOT_FOUND, format!("no token is called {}", name.as_str())))
}

/// Gives the name and role of the token that asks.
#[utoipa::path(get, path = "/api/v1/whoami", tag = "access",
    responses((status = 200, description = "The token's name and role", body = Identity)),
)]
pub(super) async fn whoami(Extension(caller): Extension<Caller>) -> Json<Identity> {
    let Caller { name, role, scope, expires_at, .. } = caller;
    Json(Identity { name, role, tag_list: tag_list(&scope), expires_at: expires_at.map(timestamp) })
}

/// Every role sees names, so a token must never become one.
fn parse_name(api: &Api, text: &str) -> Result<TokenName, Refusal> {
    if api.access.tokens.is_token(text.trim()) {
        return Err(Refusal::bad_request("that is a token, where a token's name belongs"));
    }
    Ok(text.parse()?)
}
