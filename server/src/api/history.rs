//! The queries that one node was asked.

use axum::{Extension, Json};
use dispatch_queries::{AskedQuery, Error, ErrorKind, Outcome};
use serde::de::IgnoredAny;

use super::{
    describe,
    paging::{Paging, list},
    refusals::{InPath, Parameters},
    state::Api,
};
use crate::{
    access::Caller,
    http::reply::Refusal,
    wire::{List, NodeOutcome, NodeQuery, Query, Status, timestamp},
};

/// Lists the queries that were for a node, newest first, each with its outcome there. A removed
/// node keeps its history.
#[utoipa::path(get, path = "/api/v1/nodes/{id}/queries", tag = "nodes",
    params(("id" = i64, Path), Paging),
    responses((status = 200, description = "A page of queries", body = List<NodeQuery>)),
)]
pub(super) async fn list_node_queries(
    api: Api,
    Extension(caller): Extension<Caller>,
    InPath(id): InPath<i64>,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<List<NodeQuery>>, Refusal> {
    let request = paging.request()?;
    if api.nodes.find(&[id.into()]).await?.is_empty() {
        return Err(Error::new(ErrorKind::NotFound, format!("there is no node {id}")).into());
    }
    let page = api.store.node_history(id.into(), request).await?;
    let statuses: Vec<_> = page.items().iter().map(AskedQuery::query).collect();
    let queries = describe::queries(&api, &caller, &statuses).await?;
    let items = queries
        .into_iter()
        .zip(page.items())
        .map(|(query, asked)| described(&caller, query, asked));
    Ok(list(items.collect::<Result<_, _>>()?, page.next()))
}

fn described(caller: &Caller, query: Query, asked: &AskedQuery) -> Result<NodeQuery, Error> {
    let rows = asked.outcome().and_then(Outcome::rows).map(serde_json::from_str::<Vec<IgnoredAny>>);
    let row_count = rows.transpose().map_err(Error::database)?.map(|rows| rows.len() as u64);
    let outcome = match asked.outcome() {
        Some(_) if row_count.is_some() => NodeOutcome::Succeeded,
        Some(_) => NodeOutcome::Failed,
        None if query.status == Status::Running => NodeOutcome::Pending,
        None => NodeOutcome::Unanswered,
    };
    let error = asked.outcome().and_then(Outcome::error);
    let may_read = describe::may_read(caller, asked.query().sql());
    Ok(NodeQuery {
        query,
        outcome,
        answered_at: asked.answered_at().map(timestamp),
        row_count: row_count.filter(|_| may_read),
        error: error.filter(|_| may_read).map(str::to_owned),
    })
}
