//! A query's results: all of them, or only those with rows or with an error.

mod narrowed;

use std::{sync::Arc, time::SystemTime};

use axum::{Json, extract::State};
use dispatch_queries::{Error, NodeId, Outcome, extension::Tables};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    describe,
    paging::Paging,
    refusals::{InPath, Parameters},
    state::Api,
};
use crate::{
    http::reply::Refusal,
    wire::{Only, QueryResult, ResultPage, timestamp},
};

// Serde cannot both flatten `Paging` in and refuse a misspelt `only`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ResultFilter {
    only: Option<Only>,
    after: Option<String>,
    limit: Option<usize>,
}

/// A result, before its node is named.
struct Answer<'a> {
    cursor: String,
    node: NodeId,
    answered_at: SystemTime,
    outcome: &'a Outcome,
}

/// Lists a query's results, in the order they were stored. A page ends early after 8 MiB.
#[utoipa::path(get, path = "/api/v1/queries/{id}/results", tag = "queries",
    params(
        ("id" = String, Path, format = "uuid"),
        ("only" = inline(Option<Only>), Query, description = "Which to list. All by default."),
        Paging,
    ),
    responses((status = 200, description = "A page of results", body = ResultPage)),
)]
pub(super) async fn list_results(
    State(api): State<Arc<Api>>,
    InPath(id): InPath<String>,
    Parameters(ResultFilter { only, after, limit }): Parameters<ResultFilter>,
) -> Result<Json<ResultPage>, Refusal> {
    let (store, id, paging) = (api.services.queries.store(), id.parse()?, Paging { after, limit });
    let Some(only) = only else {
        let page = store.results(id, paging.request()?).await?;
        let answers = page.items().iter().map(|result| Answer {
            cursor: result.cursor().to_string(),
            node: result.node(),
            answered_at: result.answered_at(),
            outcome: result.outcome(),
        });
        let items = described(&api, answers.collect()).await?;
        let next = page.next().map(|cursor| cursor.to_string());
        return Ok(Json(ResultPage { items, next, read_to: None, contested: None }));
    };

    let range = paging.by_number()?;
    let (after, limit) = (range.after.unwrap_or(0), range.to_fetch() - 1);
    let page = narrowed::page(&Tables::of(store), id, only, after, limit).await?;
    let answers = page.results.iter().map(|result| Answer {
        cursor: result.ordinal.to_string(),
        node: result.node,
        answered_at: result.answered_at,
        outcome: &result.outcome,
    });
    let items = described(&api, answers.collect()).await?;
    let read_to = page.read_to.to_string();
    let next = page.has_more.then(|| read_to.clone());
    let nodes = describe::named_nodes(&api, &page.maybe_contested).await?;
    let contested = nodes.iter().filter(|(_, is_contested)| *is_contested).count() as u64;
    Ok(Json(ResultPage { items, next, read_to: Some(read_to), contested: Some(contested) }))
}

async fn described(api: &Api, answers: Vec<Answer<'_>>) -> Result<Vec<QueryResult>, Error> {
    let nodes: Vec<_> = answers.iter().map(|answer| answer.node).collect();
    let nodes = describe::named_nodes(api, &nodes).await?;
    let results = answers.into_iter().zip(nodes).map(|(answer, (node, contested))| {
        let rows = answer.outcome.rows().map(|rows| RawValue::from_string(rows.to_owned()));
        Ok(QueryResult {
            cursor: answer.cursor,
            node_id: node.node_id,
            host_identifier: node.host_identifier,
            hostname: node.hostname,
            answered_at: timestamp(answer.answered_at),
            rows: rows.transpose().map_err(Error::database)?,
            error: answer.outcome.error().map(str::to_owned),
            contested,
        })
    });
    results.collect()
}
