//! The routes under `/api/v1/queries`.

use std::time::Duration;

use axum::{Extension, Json, body::Body};
use dispatch_queries::{
    Cursor, Error, NewQuery, PageRequest, QueryFilter, QueryId, QueryStatus, SqlStore,
};
use serde::Deserialize;

use super::{
    creating::{self, Draft, Reply},
    describe::{self, Choice},
    guard,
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

/// Creates a query for the nodes that match now, and with `standing` for those that come to match.
#[utoipa::path(post, path = "/api/v1/queries", tag = "queries", params(KeyHeader),
    request_body = CreateQuery,
    responses(
        (status = 201, description = "The new query", body = CreatedQuery),
        (status = 409, description = "The count is not `expect_nodes`", body = Failure),
        (status = 422, description = "No node matches, a host is unknown, or the key is taken",
            body = Failure,
        ),
    ),
)]
pub(super) async fn create_query(
    api: Api,
    Extension(caller): Extension<Caller>,
    key: KeyHeader,
    body: Body,
) -> Result<Reply, Refusal> {
    let mut receiving = api.bodies.receive(body);
    let body = receiving.whole(limits::API_BYTES).await?;
    let mut request: CreateQuery = targets::request(&body)?;
    // A retry is the same request, whatever the count has become.
    let expected = request.expect_nodes.take();
    let key = key.naming(&request);
    let query = new_query(request.query, request.expires_in, request.created_by.as_deref())?;
    let query = with_record(query, request.name.as_deref(), &Choice::of_targets(&request.targets))?;
    permit(&caller, query.sql())?;

    let draft = async {
        let standing = request.standing.then(|| targets::target(&request.targets)).transpose()?;
        let (nodes, doubts) = match standing {
            Some(_) => targets::resolve_standing(&api, &request.targets).await?,
            None => targets::resolve(&api, &request.targets).await?,
        };
        targets::expect_nodes(expected, nodes.len())?;
        Ok(Draft { query, nodes, doubts, standing })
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

/// Keeps the results of a query that could carve, which name its files, for those who may carve.
pub(super) async fn permit_results(api: &Api, caller: &Caller, id: QueryId) -> Result<(), Refusal> {
    if caller.role == Role::Admin {
        return Ok(());
    }
    permit_carve(caller, api.store.status(id).await?.sql())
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

/// Adds what the query is called, and how its nodes were chosen.
pub(super) fn with_record(
    mut query: NewQuery,
    name: Option<&str>,
    choice: &Choice,
) -> Result<NewQuery, Error> {
    if let Some(name) = name {
        query = query.named(name);
    }
    query = query.targeted_as(choice.to_json());
    query.validate()?;
    Ok(query)
}

// Serde cannot both flatten `Paging` in and refuse a misspelt filter.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct QueryParameters {
    search: Option<String>,
    rerun_of: Option<String>,
    after: Option<String>,
    limit: Option<usize>,
}

/// Lists queries, newest first. A query must pass each filter that is given.
#[utoipa::path(get, path = "/api/v1/queries", tag = "queries",
    params(
        ("search" = Option<String>, Query, min_length = 1, max_length = 1024,
            description = "Only those with this in their name or SQL, in any letter case. \
                No character is a wildcard. It must not be blank."),
        ("rerun_of" = Option<String>, Query, format = "uuid",
            description = "Only the reruns of this query."),
        Paging,
    ),
    responses((status = 200, description = "A page of queries", body = List<Query>)),
)]
pub(super) async fn list_queries(
    api: Api,
    Extension(caller): Extension<Caller>,
    Parameters(given): Parameters<QueryParameters>,
) -> Result<Json<List<Query>>, Refusal> {
    let mut filter = QueryFilter::new();
    if let Some(text) = &given.search {
        filter = filter.containing(text);
    }
    if let Some(id) = &given.rerun_of {
        filter = filter.reruns_of(id.parse()?);
    }
    let request = Paging { after: given.after, limit: given.limit }.request()?;
    let store = &api.store;
    // That a carve matched a search would give its path away, a letter at a time.
    let (found, next) = if given.search.is_some() && caller.role < Role::Admin {
        page_of(store, &filter, request, |query| describe::may_read(&caller, query.sql())).await?
    } else {
        let page = store.find_queries(&filter, request).await?;
        let next = page.next();
        (page.into_items(), next)
    };
    let found: Vec<_> = found.iter().collect();
    Ok(list(describe::queries(&api, &caller, &found).await?, next))
}

/// A page in which nothing, not even its `next`, shows that a query was passed over.
async fn page_of(
    store: &SqlStore,
    filter: &QueryFilter,
    request: PageRequest,
    is_listed: impl Fn(&QueryStatus) -> bool,
) -> Result<(Vec<QueryStatus>, Option<Cursor>), Error> {
    let mut found: Vec<QueryStatus> = Vec::new();
    let mut page = store.find_queries(filter, request.clone()).await?;
    let room = page.items().len().max(1);
    loop {
        let next = page.next();
        for query in page.into_items().into_iter().filter(&is_listed) {
            if found.len() == room {
                let next = found.last().map(QueryStatus::cursor);
                return Ok((found, next));
            }
            found.push(query);
        }
        if next.is_none() {
            return Ok((found, None));
        }
        page = store.find_queries(filter, request.clone().after(next)).await?;
    }
}

/// Gives a query and its progress.
#[utoipa::path(get, path = "/api/v1/queries/{id}", tag = "queries", params(("id" = String, Path, format = "uuid")),
    responses((status = 200, description = "The query", body = Query)),
)]
pub(super) async fn get_query(
    api: Api,
    Extension(caller): Extension<Caller>,
    InPath(id): InPath<String>,
) -> Result<Json<Query>, Refusal> {
    let status = api.store.status(id.parse()?).await?;
    Ok(Json(describe::queries(&api, &caller, &[&status]).await?.remove(0)))
}

/// Stops offering a query, and keeps its results. One that has ended stays as it is.
#[utoipa::path(post, path = "/api/v1/queries/{id}/cancel", tag = "queries",
    params(("id" = String, Path, format = "uuid")),
    responses((status = 200, description = "The query", body = Query)),
)]
pub(super) async fn cancel_query(
    api: Api,
    Extension(caller): Extension<Caller>,
    InPath(id): InPath<String>,
) -> Result<Json<Query>, Refusal> {
    let id = id.parse()?;
    let store = &api.store;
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
    api: Api,
    InPath(id): InPath<String>,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<List<PendingNode>>, Refusal> {
    let page = api.store.unanswered(id.parse()?, paging.request()?).await?;
    let nodes = describe::named_nodes(&api, page.items()).await?;
    Ok(list(nodes, page.next()))
}
