//! Creating a query: once, however often a request with an `Idempotency-Key` is sent.

use axum::{Json, http::StatusCode};
use dispatch_queries::{
    ErrorKind, NewQuery, NodeId, QueryId, QueryState, Target, TargetState, tables::Tables,
};

use super::{
    describe,
    idempotency::{FirstUse, Key},
    state::Api,
};
use crate::{
    access::Caller,
    http::reply::Refusal,
    osquery_sql,
    wire::{CreatedQuery, Doubts, Query, access::tag_list},
};

pub(super) type Reply = (StatusCode, Json<CreatedQuery>);

/// What a request comes to, with the fleet as it is now.
pub(super) struct Draft {
    pub(super) query: NewQuery,
    pub(super) nodes: Vec<NodeId>,
    pub(super) doubts: Doubts,
    /// What later nodes must match, if the query is to stand.
    pub(super) standing: Option<Target>,
}

/// A retry never runs `draft`, so it gets its query back whatever has become of the fleet.
pub(super) async fn create(
    api: &Api,
    caller: &Caller,
    key: Option<Key>,
    draft: impl Future<Output = Result<Draft, Refusal>>,
) -> Result<Reply, Refusal> {
    let tables = Tables::of(&api.store);
    if let Some(key) = &key {
        let first = key.first_use(&mut tables.read().await?).await?;
        if let Some(first) = first {
            return replay(api, key, first).await;
        }
    }
    let Draft { query, nodes, mut doubts, standing } = draft.await?;
    osquery_sql::check(query.sql())?;
    doubts.warnings.extend(osquery_sql::doubt(query.sql()));
    if osquery_sql::starts_a_carve(query.sql()) {
        return Err(Refusal::bad_request(
            "the SQL names `carve`, so it could start an upload that the server would not keep: \
            use `qdispatch carve run`, or POST /api/v1/carves",
        ));
    }

    let id = QueryId::unique();
    let mut transaction = tables.begin().await?;
    if let Some(key) = &key
        && let Some(first) = key.claim_or_first_use(&mut transaction, id, &doubts).await?
    {
        transaction.commit().await?;
        return replay(api, key, first).await;
    }
    api.access.signature(caller, &query, &doubts).store(&mut transaction, id, nodes.len()).await?;
    let created = api.create_and_commit(transaction, id, &query, &nodes, standing.as_ref()).await?;
    let invalidated = created.invalidated();
    let created_by = query.creator();
    tracing::info!(query = %id, nodes = nodes.len(), created_by, invalidated, "created a query");
    let status = api.store.status(id).await.map_err(|error| {
        Refusal::unavailable(format!("query {id} was created, but cannot be read back: {error}"))
    })?;
    let token_name = Some(caller.name.clone());
    let team = tag_list(&api.scope);
    let query = Query { token_name, team, ..describe::query(&status, None) };
    Ok((StatusCode::CREATED, Json(CreatedQuery { query, doubts, replayed: false })))
}

pub(super) async fn replay(api: &Api, key: &Key, first: FirstUse) -> Result<Reply, Refusal> {
    let id = first.query;
    let refusal = |cause| Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, cause);
    if !key.repeats(&first) {
        return Err(refusal(format!(
            "this Idempotency-Key came with another request, which created query {id}"
        )));
    }
    let status = api.store.status(id).await.map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            refusal(format!("this Idempotency-Key created query {id}, which has been deleted"))
        }
        _ => error.into(),
    })?;
    // The first request may have been cut off between its commit and its invalidation.
    if status.state() == QueryState::Running {
        let targets = api.store.targets(id).await?;
        let waiting = targets.iter().filter(|target| target.state() == TargetState::Unanswered);
        let waiting: Vec<_> = waiting.map(|target| target.node()).collect();
        api.invalidate(&waiting).await;
    }
    tracing::info!(query = %id, "gave a retry the query that it had created");
    let query = Query { doubts: None, ..describe::query_with_origin(api, &status).await? };
    Ok((StatusCode::CREATED, Json(CreatedQuery { query, doubts: first.doubts, replayed: true })))
}
