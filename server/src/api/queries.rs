//! The routes under `/api/v1/queries`.

use std::{collections::HashMap, mem, sync::Arc, time::Duration};

use axum::{Extension, Json, body::Body, extract::State};
use dispatch_queries::{Error, NewQuery, NodeId, QueryState, QueryStatus};

use super::{
    creating::{self, Plan, Reply},
    guard,
    idempotency::KeyHeader,
    paging::{Paging, list},
    refusals::{InPath, Parameters},
    state::Api,
    targets,
};
use crate::{
    access::{Caller, Origin},
    http::reply::Refusal,
    limits, osquery_sql,
    wire::{
        CreateQuery, CreatedQuery, Failure, List, PendingNode, Query, Status, access::Role,
        timestamp,
    },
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
    let mut request: CreateQuery = targets::request(&body)?;
    let is_required = mem::take(&mut request.require_key);
    let key = key.naming(&request, is_required)?;
    let query = new_query(request.query, request.expires_in, request.created_by.as_deref())?;
    permit(&caller, query.sql())?;

    let plan = async {
        let (nodes, doubts) = targets::resolve(&api, &request.targets).await?;
        Ok(Plan { query, nodes, doubts })
    };
    creating::create(&api, &caller, key, plan).await
}

/// Keeps SQL that could carve for those who may carve.
pub(super) fn permit(caller: &Caller, sql: &str) -> Result<(), Refusal> {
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
    query.validate().map(|()| query)
}

/// Lists queries, newest first.
#[utoipa::path(get, path = "/api/v1/queries", tag = "queries", params(Paging),
    responses((status = 200, description = "A page of queries", body = List<Query>)),
)]
pub(super) async fn list_queries(
    State(api): State<Arc<Api>>,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<List<Query>>, Refusal> {
    let page = api.services.queries.store().queries(paging.request()?).await?;
    let ids: Vec<_> = page.items().iter().map(QueryStatus::id).collect();
    let mut origins = api.access.trail.origins(&ids).await?;
    let queries = page.items().iter().map(|query| described(query, origins.remove(&query.id())));
    Ok(list(queries.collect(), page.next()))
}

/// Gives a query and its progress.
#[utoipa::path(get, path = "/api/v1/queries/{id}", tag = "queries", params(("id" = String, Path, format = "uuid")),
    responses((status = 200, description = "The query", body = Query)),
)]
pub(super) async fn get_query(
    State(api): State<Arc<Api>>,
    InPath(id): InPath<String>,
) -> Result<Json<Query>, Refusal> {
    Ok(Json(with_origin(&api, &api.services.queries.store().status(id.parse()?).await?).await?))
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
    let (id, store) = (id.parse()?, api.services.queries.store());
    permit(&caller, store.status(id).await?.sql())?;
    let status = store.cancel(id).await?;
    tracing::info!(query = %status.id(), status = %status.state(), "asked to cancel a query");
    Ok(Json(with_origin(&api, &status).await?))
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
    let nodes = named(&api, page.items()).await?;
    Ok(list(nodes.into_iter().map(|(node, _)| node).collect(), page.next()))
}

/// The nodes with their names, in order, and whether each is contested. A program on the same
/// tables may target ids that never enrolled, and those have no name.
pub(super) async fn named(api: &Api, ids: &[NodeId]) -> Result<Vec<(PendingNode, bool)>, Error> {
    let nodes = api.services.nodes.find(ids).await?;
    let nodes: HashMap<_, _> = nodes.iter().map(|node| (node.id(), node)).collect();
    let name = |id: &NodeId| {
        let node = nodes.get(id);
        let named = PendingNode {
            node_id: id.get(),
            host_identifier: node.map_or("", |node| node.host_identifier()).to_owned(),
            hostname: node.map_or("", |node| node.hostname()).to_owned(),
        };
        (named, node.is_some_and(|node| node.is_contested()))
    };
    Ok(ids.iter().map(name).collect())
}

/// A query, with who made it and what they were warned of.
pub(super) async fn with_origin(api: &Api, query: &QueryStatus) -> Result<Query, Error> {
    Ok(described(query, api.access.trail.origins(&[query.id()]).await?.remove(&query.id())))
}

pub(super) fn described(query: &QueryStatus, origin: Option<Origin>) -> Query {
    let (token_name, doubts) = origin.map(|it| (it.token_name, it.doubts)).unzip();
    Query {
        id: query.id().to_string(),
        query: query.sql().to_owned(),
        status: match query.state() {
            QueryState::Completed => Status::Completed,
            QueryState::Expired => Status::Expired,
            QueryState::Cancelled => Status::Cancelled,
            _ => Status::Running,
        },
        created_by: query.created_by().map(str::to_owned),
        token_name,
        created_at: timestamp(query.created_at()),
        expires_at: timestamp(query.expires_at()),
        expected: query.expected(),
        succeeded: query.succeeded(),
        failed: query.failed(),
        doubts: doubts.flatten(),
    }
}
