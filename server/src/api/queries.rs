//! The routes under `/api/v1/queries`.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{Extension, Json, body::Body, extract::State, http::StatusCode};
use dispatch_queries::{
    Error, NewQuery, NodeId, QueryId, QueryState, QueryStatus, extension::Tables,
};
use serde_json::value::RawValue;

use super::{
    guard,
    paging::{Paging, list},
    refusals::{InPath, Parameters},
    state::Api,
    statements, targets,
};
use crate::{
    access::Caller,
    http::reply::Refusal,
    shared::{
        limits,
        wire::{
            CreateQuery, CreatedQuery, Failure, List, PendingNode, Query, QueryResult, Status,
            access::Role, timestamp,
        },
    },
};

/// Creates a query for the nodes that match now.
#[utoipa::path(post, path = "/api/v1/queries", tag = "queries", request_body = CreateQuery,
    responses(
        (status = 201, description = "The new query", body = CreatedQuery),
        (status = 422, description = "No node matches, or a host is unknown", body = Failure),
    ),
)]
pub(super) async fn create_query(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Caller>,
    body: Body,
) -> Result<(StatusCode, Json<CreatedQuery>), Refusal> {
    let mut receiving = api.bodies.receive(body);
    let body = receiving.whole(limits::API_BYTES).await?;
    let request: CreateQuery = targets::request(&body)?;
    let query = new_query(request.query, request.expires_in, request.created_by.as_deref())?;
    permit(&caller, query.sql())?;

    let (nodes, mut doubts) = targets::resolve(&api, &request.targets).await?;
    doubts.warnings.extend(statements::warning(query.sql()));
    let tables = Tables::of(api.services.queries.store());
    let (id, mut transaction) = (QueryId::unique(), tables.begin().await?);
    caller.sign(&mut transaction, id, &query, nodes.len()).await?;
    transaction.commit_with_query(id, &query, &nodes).await?;
    let invalidated = api.services.queries.invalidate(&nodes).await;
    let created_by = request.created_by.as_deref();
    tracing::info!(query = %id, nodes = nodes.len(), created_by, invalidated, "created a query");
    let status = api.services.queries.store().status(id).await.map_err(|error| {
        Refusal::unavailable(format!("query {id} was created, but cannot be read back: {error}"))
    })?;
    let query = described(&status, caller.entry.map(|_| caller.name));
    Ok((StatusCode::CREATED, Json(CreatedQuery { query, doubts })))
}

/// Keeps SQL that could carve for those who may carve.
pub(super) fn permit(caller: &Caller, sql: &str) -> Result<(), Refusal> {
    match statements::way_to_carve(sql) {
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
    let mut makers = api.access.trail.makers(&ids).await?;
    let queries = page.items().iter().map(|query| described(query, makers.remove(&query.id())));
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
    Ok(Json(with_maker(&api, &api.services.queries.store().status(id.parse()?).await?).await?))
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
    Ok(Json(with_maker(&api, &status).await?))
}

/// Lists a query's results, in the order they were stored. A page ends early after 8 MiB.
#[utoipa::path(get, path = "/api/v1/queries/{id}/results", tag = "queries",
    params(("id" = String, Path, format = "uuid"), Paging),
    responses((status = 200, description = "A page of results", body = List<QueryResult>)),
)]
pub(super) async fn list_results(
    State(api): State<Arc<Api>>,
    InPath(id): InPath<String>,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<List<QueryResult>>, Refusal> {
    let page = api.services.queries.store().results(id.parse()?, paging.request()?).await?;
    let nodes: Vec<_> = page.items().iter().map(|result| result.node()).collect();
    let nodes = named(&api, &nodes).await?;
    let results = page.items().iter().zip(nodes).map(|(result, (node, contested))| {
        let rows = result.outcome().rows().map(|rows| RawValue::from_string(rows.to_owned()));
        Ok(QueryResult {
            cursor: result.cursor().to_string(),
            node_id: node.node_id,
            host_identifier: node.host_identifier,
            hostname: node.hostname,
            answered_at: timestamp(result.answered_at()),
            rows: rows.transpose().map_err(Error::database)?,
            error: result.outcome().error().map(str::to_owned),
            contested,
        })
    });
    Ok(list(results.collect::<Result<_, Error>>()?, page.next()))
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

/// A query, with the name of the token that made it.
pub(super) async fn with_maker(api: &Api, query: &QueryStatus) -> Result<Query, Error> {
    Ok(described(query, api.access.trail.makers(&[query.id()]).await?.remove(&query.id())))
}

pub(super) fn described(query: &QueryStatus, token_name: Option<String>) -> Query {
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
    }
}
