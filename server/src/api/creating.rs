//! Creating a query: once, however often a request with an `Idempotency-Key` is sent.

use axum::{Json, http::StatusCode};
use dispatch_queries::{
    ErrorKind, NewQuery, NodeId, QueryId, QueryState,
    extension::{Tables, unless_missing},
};

use super::{
    describe,
    idempotency::{FirstUse, Key},
    standings,
    state::Api,
};
use crate::{
    access::Caller,
    http::reply::Refusal,
    osquery_sql,
    wire::{CreatedQuery, Doubts, Query, TargetProblem},
};

pub(super) type Reply = (StatusCode, Json<CreatedQuery>);

/// What a request comes to, with the fleet as it is now.
pub(super) struct Draft {
    pub(super) query: NewQuery,
    pub(super) nodes: Vec<NodeId>,
    pub(super) doubts: Doubts,
}

/// A retry never runs `draft`, so it gets its query back whatever has become of the fleet.
pub(super) async fn create(
    api: &Api,
    caller: &Caller,
    mut key: Option<Key>,
    draft: impl Future<Output = Result<Draft, Refusal>>,
) -> Result<Reply, Refusal> {
    const NO_TABLE: &str = "no key can be kept until `qdispatch migrate` has made their table";
    let (queries, mut warning) = (&api.services.queries, None);
    let tables = Tables::of(queries.store());
    if let Some(given) = &key {
        let first = given.first_use(&mut tables.read().await?).await;
        match unless_missing(first)? {
            Some(Some(first)) => return replay(api, given, first).await,
            Some(None) => {}
            None => {
                warning = Some(format!("the Idempotency-Key was ignored: {NO_TABLE}"));
                key = None;
            }
        }
    }
    let Draft { query, nodes, mut doubts } = draft.await?;
    doubts.warnings.extend(osquery_sql::warning(query.sql()).into_iter().chain(warning));

    let (id, mut transaction) = (QueryId::unique(), tables.begin().await?);
    if let Some(key) = &key
        && !key.claim(&mut transaction, id, &doubts).await?
    {
        let first = key.first_use(&mut transaction).await?;
        transaction.commit().await?;
        let ran_out = || Refusal::unavailable("the Idempotency-Key has just run out: try again");
        return replay(api, key, first.ok_or_else(ran_out)?).await;
    }
    api.access.signature(caller, &query, &doubts).store(&mut transaction, id, nodes.len()).await?;
    transaction.commit_with_query(id, &query, &nodes).await?;
    let (invalidated, created_by) = (queries.invalidate(&nodes).await, query.creator());
    tracing::info!(query = %id, nodes = nodes.len(), created_by, invalidated, "created a query");
    let status = queries.store().status(id).await.map_err(|error| {
        Refusal::unavailable(format!("query {id} was created, but cannot be read back: {error}"))
    })?;
    let token_name = caller.entry.map(|_| caller.name.clone());
    let query = Query { token_name, ..describe::query(&status, None) };
    Ok((StatusCode::CREATED, Json(CreatedQuery { query, doubts, replayed: false })))
}

async fn replay(api: &Api, key: &Key, first: FirstUse) -> Result<Reply, Refusal> {
    let (queries, id) = (&api.services.queries, first.query);
    let refusal = |cause| Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, cause);
    if !key.repeats(&first) {
        return Err(refusal(format!(
            "this Idempotency-Key came with another request, which created query {id}"
        )));
    }
    let status = queries.store().status(id).await.map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            refusal(format!("this Idempotency-Key created query {id}, which has been deleted"))
        }
        _ => error.into(),
    })?;
    // The first request may have been cut off between its commit and its invalidation.
    if status.state() == QueryState::Running {
        let mut waiting = standings::of(api, id).await?;
        waiting.retain(|target| target.problem == Some(TargetProblem::Unanswered));
        queries.invalidate(&waiting.iter().map(|target| target.node).collect::<Vec<_>>()).await;
    }
    tracing::info!(query = %id, "gave a retry the query that it had created");
    let query = Query { doubts: None, ..describe::query_with_origin(api, &status).await? };
    Ok((StatusCode::CREATED, Json(CreatedQuery { query, doubts: first.doubts, replayed: true })))
}
