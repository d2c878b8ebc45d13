//! The routes under `/api/v1/queries`.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{Json, body::Body, extract::State, http::StatusCode};
use dispatch_queries::{Error, NewQuery, NodeId, QueryState, QueryStatus};
use serde_json::value::RawValue;

use super::{
    paging::{Paging, list},
    refusals::{InPath, Parameters},
    state::Api,
    statements, targets,
};
use crate::{
    http::reply::Refusal,
    shared::{
        limits,
        wire::{
            CreateQuery, CreatedQuery, Failure, List, PendingNode, Query, QueryResult, Status,
            timestamp,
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
    body: Body,
) -> Result<(StatusCode, Json<CreatedQuery>), Refusal> {
    let mut receiving = api.bodies.receive(body);
    let body = receiving.whole(limits::API_BYTES).await?;
    let request: CreateQuery = targets::request(&body)?;
    let query = new_query(request.query, request.expires_in, request.created_by.as_deref())?;

    let (nodes, mut doubts) = targets::resolve(&api, &request.targets).await?;
    doubts.warnings.extend(statements::warning(query.sql()));
    let created = api.services.queries.create(query, &nodes).await?;
    let (id, invalidated) = (created.id(), created.invalidated());
    let created_by = request.created_by.as_deref();
    tracing::info!(query = %id, nodes = created.nodes(), created_by, invalidated, "created a query");
    let status = api.services.queries.store().status(id).await.map_err(|error| {
        Refusal::unavailable(format!("query {id} was created, but cannot be read back: {error}"))
    })?;
    Ok((StatusCode::CREATED, Json(CreatedQuery { query: Query::from(&status), doubts })))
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
    Ok(list(page.items().iter().map(Query::from).collect(), page.next()))
}

/// Gives a query and its progress.
#[utoipa::path(get, path = "/api/v1/queries/{id}", tag = "queries", params(("id" = String, Path, format = "uuid")),
    responses((status = 200, description = "The query", body = Query)),
)]
pub(super) async fn get_query(
    State(api): State<Arc<Api>>,
    InPath(id): InPath<String>,
) -> Result<Json<Query>, Refusal> {
    Ok(Json(Query::from(&api.services.queries.store().status(id.parse()?).await?)))
}

/// Stops offering a query, and keeps its results. One that has ended stays as it is.
#[utoipa::path(post, path = "/api/v1/queries/{id}/cancel", tag = "queries",
    params(("id" = String, Path, format = "uuid")),
    responses((status = 200, description = "The query", body = Query)),
)]
pub(super) async fn cancel_query(
    State(api): State<Arc<Api>>,
    InPath(id): InPath<String>,
) -> Result<Json<Query>, Refusal> {
    let status = api.services.queries.store().cancel(id.parse()?).await?;
    tracing::info!(query = %status.id(), status = %status.state(), "asked to cancel a query");
    Ok(Json(Query::from(&status)))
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

impl From<&QueryStatus> for Query {
    fn from(query: &QueryStatus) -> Self {
        Self {
            id: query.id().to_string(),
            query: query.sql().to_owned(),
            status: match query.state() {
                QueryState::Completed => Status::Completed,
                QueryState::Expired => Status::Expired,
                QueryState::Cancelled => Status::Cancelled,
                _ => Status::Running,
            },
            created_by: query.created_by().map(str::to_owned),
            created_at: timestamp(query.created_at()),
            expires_at: timestamp(query.expires_at()),
            expected: query.expected(),
            succeeded: query.succeeded(),
            failed: query.failed(),
        }
    }
}
