//! The routes under `/api/v1/queries`.

use std::{sync::Arc, time::Duration};

use axum::{Extension, Json, body::Body, extract::State};
use dispatch_queries::{Error, NewQuery, QueryStatus};

use super::{
    creating::{self, Draft, Reply},
    describe, guard,
    idempotency::KeyHeader,
    paging::{Paging, list},
    refusals::{InPath, Parameters},
    state::Api,
    targets,
};
use crate::{
    access::Caller,
    http::reply::Refusal,
    limits, osquery_sql,
    wire::{CreateQuery, CreatedQuery, Failure, List, PendingNode, Query, access::Role},
};

/// Creates a query for the nodes that match now.
#[utoipa::path(post, path = "/api/v1/queries", tag = "queries", params(KeyHeader),
    request_body = CreateQuery,
    responses(
        (status = 201, description = "The new query", body = CreatedQuery),
        (status = 422, description = "No node matches, a host is unknown, or the key is taken",
            body = Failure,
        ),
    ),
)]
pub(super) async fn create_query(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Caller>,
    key: KeyHeader,
    body: Body,
) -> Result<Reply, Refusal> {
    let mut receiving = api.bodies.receive(body);
    let body = receiving.whole(limits::API_BYTES).await?;
    let request: CreateQuery = targets::request(&body)?;
    let key = key.naming(&request);
    let query = new_query(request.query, request.expires_in, request.created_by.as_deref())?;
    permit(&caller, query.sql())?;

    let draft = async {
        let (nodes, doubts) = targets::resolve(&api, &request.targets).await?;
        Ok(Draft { query, nodes, doubts })
    };
    creating::create(&api, &caller, key, draft).await
}

/// Keeps SQL that could carve, or change what others' queries find, for `admin` to send.
pub(super) fn permit(caller: &Caller, sql: &str) -> Result<(), Refusal> {
    permit_carve(caller, sql)?;
    match osquery_sql::way_to_change(sql) {
        Some(word) => guard::require(caller, Role::Admin, &format!("SQL that has `{word}`")),
        None => Ok(()),
    }
}

/// Keeps a query that could carve for those who may carve.
pub(super) fn permit_carve(caller: &Caller, sql: &str) -> Result<(), Refusal> {
    match osquery_sql::way_to_carve(sql) {
        Some(name) => guard::require(caller, Role::Admin, &format!("SQL that names `{name}`")),
        None => Ok(()),
    }
}

/// A query from a request's fields, checked before its targets are looked up.
pub(super) fn new_query(
    sql: String,
    expires_in: Option<u64>,
    created_by: Option<&str>,
) -> Result<NewQuery, Error> {
    let mut query = NewQuery::new(sql);
    if let Some(seconds) = expires_in {
        query = query.expires_in(Duration::from_secs(seconds));
    }
    if let Some(creator) = created_by {
        query = query.created_by(creator);
    }
    query.validate()?;
    Ok(query)
}

/// Lists queries, newest first.
#[utoipa::path(get, path = "/api/v1/queries", tag = "queries", params(Paging),
    responses((status = 200, description = "A page of queries", body = List<Query>)),
)]
pub(super) async fn list_queries(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Caller>,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<List<Query>>, Refusal> {
    let page = api.services.queries.store().queries(paging.request()?).await?;
    let ids: Vec<_> = page.items().iter().map(QueryStatus::id).collect();
    let mut origins = api.access.trail.origins(&ids).await?;
    let queries =
        page.items().iter().map(|query| describe::query(query, origins.remove(&query.id())));
    Ok(list(queries.map(|query| describe::shown_to(&caller, query)).collect(), page.next()))
}

/// Gives a query and its progress.
#[utoipa::path(get, path = "/api/v1/queries/{id}", tag = "queries", params(("id" = String, Path, format = "uuid")),
    responses((status = 200, description = "The query", body = Query)),
)]
pub(super) async fn get_query(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Caller>,
    InPath(id): InPath<String>,
) -> Result<Json<Query>, Refusal> {
    let status = api.services.queries.store().status(id.parse()?).await?;
    Ok(Json(describe::shown_to(&caller, describe::query_with_origin(&api, &status).await?)))
}

/// Stops offering a query, and keeps its results. One that has ended stays as it is.
#[utoipa::path(post, path = "/api/v1/queries/{id}/cancel", tag = "queries",
    params(("id" = String, Path, format = "uuid")),
    responses((status = 200, description = "The query", body = Query)),
)]
pub(super) async fn cancel_query(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Caller>,
    InPath(id): InPath<String>,
) -> Result<Json<Query>, Refusal> {
    let id = id.parse()?;
    let store = api.services.queries.store();
    permit_carve(&caller, store.status(id).await?.sql())?;
    api.carves.cancel_if_any(id).await?;
    let status = store.cancel(id).await?;
    tracing::info!(query = %status.id(), status = %status.state(), "asked to cancel a query");
    Ok(Json(describe::query_with_origin(&api, &status).await?))
}

/// Lists the targets that have not answered a query, even if it has ended.
#[utoipa::path(get, path = "/api/v1/queries/{id}/pending", tag = "queries",
    params(("id" = String, Path, format = "uuid"), Paging),
    responses((status = 200, description = "A page of nodes", body = List<PendingNode>)),
)]
pub(super) async fn list_pending(
    State(api): State<Arc<Api>>,
    InPath(id): InPath<String>,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<List<PendingNode>>, Refusal> {
    let page = api.services.queries.store().unanswered(id.parse()?, paging.request()?).await?;
    let nodes = describe::named_nodes(&api, page.items()).await?;
    Ok(list(nodes, page.next()))
}
