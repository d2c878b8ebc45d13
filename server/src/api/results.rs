//! A query's results: all of them, or only those with rows or with an error.

use axum::{Extension, Json};
use dispatch_queries::{Error, ResultFilter};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    describe,
    paging::Paging,
    queries::permit_results,
    refusals::{InPath, Parameters},
    state::Api,
};
use crate::{
    access::Caller,
    http::reply::Refusal,
    wire::{Only, QueryResult, ResultPage, timestamp},
};

// Serde cannot both flatten `Paging` in and refuse a misspelt `only`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ResultParameters {
    only: Option<Only>,
    after: Option<String>,
    limit: Option<usize>,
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
    api: Api,
    Extension(caller): Extension<Caller>,
    InPath(id): InPath<String>,
    Parameters(ResultParameters { only, after, limit }): Parameters<ResultParameters>,
) -> Result<Json<ResultPage>, Refusal> {
    let id = id.parse()?;
    let paging = Paging { after, limit };
    let store = &api.store;
    permit_results(&api, &caller, id).await?;
    let filter = match only {
        Some(Only::Rows) => ResultFilter::WithRows,
        Some(Only::Failed) => ResultFilter::Failed,
        None => {
            let page = store.results(id, paging.request()?).await?;
            let items = described(&api, page.items()).await?;
            let next = page.next().map(|cursor| cursor.to_string());
            return Ok(Json(ResultPage { items, next, read_to: None, contested: None }));
        }
    };

    let found = store.filtered_results(id, filter, paging.request()?).await?;
    let registry = &api.nodes;
    let contested = registry.contested_among_results(id, paging.cursor()?, found.read_to()).await?;
    Ok(Json(ResultPage {
        items: described(&api, found.page().items()).await?,
        next: found.page().next().map(|cursor| cursor.to_string()),
        read_to: Some(found.read_to().to_string()),
        contested: Some(contested.len() as u64),
    }))
}

async fn described(
    api: &Api,
    answers: &[dispatch_queries::QueryResult],
) -> Result<Vec<QueryResult>, Error> {
    let moments: Vec<_> = answers.iter().map(|it| (it.node(), it.answered_at())).collect();
    let nodes = api.nodes.find_as_of(&moments).await?;
    let results = answers.iter().zip(nodes).map(|(answer, node)| {
        let contested = node.as_ref().is_some_and(|node| node.is_contested());
        let node = describe::named(answer.node(), node.as_ref());
        let rows = answer.outcome().rows().map(|rows| RawValue::from_string(rows.to_owned()));
        Ok(QueryResult {
            cursor: answer.cursor().to_string(),
            node_id: node.node_id,
            host_identifier: node.host_identifier,
            hostname: node.hostname,
            answered_at: timestamp(answer.answered_at()),
            rows: rows.transpose().map_err(Error::database)?,
            error: answer.outcome().error().map(str::to_owned),
            contested,
        })
    });
    results.collect()
}
