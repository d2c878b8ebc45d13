//! Counting a query's results by some columns, and the nodes behind a value.

use axum::{Extension, Json};
use dispatch_queries::{CountBy, Coverage};
use serde::{Deserialize, de::IntoDeserializer, de::value};

use super::{
    describe,
    paging::{Paging, list},
    queries::permit_results,
    refusals::{InPath, Parameters},
    state::Api,
};
use crate::{
    access::Caller,
    http::reply::Refusal,
    output::text::excerpt,
    wire::{
        List,
        counts::{Counts, NotCovered, Order, ValueCount, ValueHolder},
    },
};

const DEFAULT_LIMIT: usize = 1_000;

/// Counts the nodes and the rows that have each value of some columns, among the results so far.
#[utoipa::path(get, path = "/api/v1/queries/{id}/counts", tag = "queries",
    params(
        ("id" = String, Path, format = "uuid"),
        ("by" = Vec<String>, Query, description = "A column's exact name. Repeat it for up to 16."),
        ("order" = inline(Option<Order>), Query, description = "`common` by default."),
        ("limit" = Option<usize>, Query, minimum = 1, maximum = 100000,
            description = "The most values to return. 1,000 by default."),
    ),
    responses((status = 200, description = "The counts", body = Counts)),
)]
pub(super) async fn count_results(
    api: Api,
    Extension(caller): Extension<Caller>,
    InPath(id): InPath<String>,
    Parameters(pairs): Parameters<Vec<(String, String)>>,
) -> Result<Json<Counts>, Refusal> {
    let id = id.parse()?;
    let given = Given::among(pairs, &["by", "order", "limit"])?;
    let order = given.order()?;
    let limit = given.limit()?.unwrap_or(DEFAULT_LIMIT);
    if !(1..=CountBy::MAX_VALUES).contains(&limit) {
        let most = CountBy::MAX_VALUES;
        return Err(Refusal::bad_request(format!("the limit must be from 1 to {most}")));
    }

    permit_results(&api, &caller, id).await?;
    let columns = given.all("by");
    let counts = api.store.count_by(id, &CountBy::columns(&columns)).await?;
    let contested = api.nodes.contested_among_results(id, None, counts.read_to()).await?;
    let values = counts.values().iter();
    let items = match order {
        Order::Common => values.take(limit).map(value_count).collect(),
        Order::Rare => values.rev().take(limit).map(value_count).collect(),
    };
    let Coverage { counted, unanswered, failed, no_rows, no_column, truncated, .. } =
        counts.coverage();
    Ok(Json(Counts {
        columns,
        items,
        distinct: counts.values().len() as u64,
        expected: counted + unanswered + failed + no_rows + no_column + truncated,
        counted,
        not_covered: NotCovered { unanswered, failed, no_rows, no_column, truncated },
        rows_not_counted: counts.rows_not_counted(),
        contested: contested.len() as u64,
        columns_seen: counts.columns_seen().to_vec(),
    }))
}

/// Lists the nodes that have a row with these values, in the order of their results.
#[utoipa::path(get, path = "/api/v1/queries/{id}/counts/nodes", tag = "queries",
    params(
        ("id" = String, Path, format = "uuid"),
        ("by" = Vec<String>, Query, description = "A column's exact name. Repeat it for up to 16."),
        ("value" = Vec<String>, Query, description = "One for each column, in their order."),
        Paging,
    ),
    responses((status = 200, description = "A page of nodes", body = List<ValueHolder>)),
)]
pub(super) async fn list_value_holders(
    api: Api,
    Extension(caller): Extension<Caller>,
    InPath(id): InPath<String>,
    Parameters(pairs): Parameters<Vec<(String, String)>>,
) -> Result<Json<List<ValueHolder>>, Refusal> {
    let id = id.parse()?;
    let given = Given::among(pairs, &["by", "value", "after", "limit"])?;
    let paging = Paging { after: given.one("after")?, limit: given.limit()? };
    permit_results(&api, &caller, id).await?;
    let by = CountBy::columns(given.all("by"));
    let store = &api.store;
    let values = given.all("value");
    let page = store.nodes_with_values(id, &by, &values, paging.request()?).await?;

    let moments: Vec<_> = page.items().iter().map(|it| (it.node(), it.answered_at())).collect();
    let nodes = api.nodes.find_as_of(&moments).await?;
    let holders = page.items().iter().zip(nodes).map(|(holder, node)| {
        let contested = node.as_ref().is_some_and(|node| node.is_contested());
        let node = describe::named(holder.node(), node.as_ref());
        ValueHolder {
            node_id: node.node_id,
            host_identifier: node.host_identifier,
            hostname: node.hostname,
            rows: holder.rows(),
            contested,
        }
    });
    Ok(list(holders.collect(), page.next()))
}

fn value_count(count: &dispatch_queries::ValueCount) -> ValueCount {
    ValueCount {
        values: count.values().to_vec(),
        nodes: count.nodes(),
        rows: count.rows(),
        node_ids: count.first_nodes().iter().map(|node| node.get()).collect(),
    }
}

/// A request's parameters. Serde's form cannot take one that repeats.
struct Given(Vec<(String, String)>);

impl Given {
    fn among(pairs: Vec<(String, String)>, known: &[&str]) -> Result<Self, Refusal> {
        match pairs.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            None => Ok(Self(pairs)),
            Some((name, _)) => Err(Refusal::bad_request(format!(
                "unknown field `{}`, expected one of {}",
                excerpt(name),
                known.join(", ")
            ))),
        }
    }

    fn all(&self, name: &str) -> Vec<String> {
        self.0.iter().filter(|pair| pair.0 == name).map(|(_, value)| value.clone()).collect()
    }

    fn one(&self, name: &str) -> Result<Option<String>, Refusal> {
        let mut values = self.all(name);
        if values.len() > 1 {
            return Err(Refusal::bad_request(format!("duplicate field `{name}`")));
        }
        Ok(values.pop())
    }

    fn limit(&self) -> Result<Option<usize>, Refusal> {
        let limit = self.one("limit")?.map(|limit| limit.parse()).transpose();
        limit.map_err(|_| Refusal::bad_request("limit must be a whole number"))
    }

    fn order(&self) -> Result<Order, Refusal> {
        let Some(order) = self.one("order")? else { return Ok(Order::default()) };
        Order::deserialize(order.into_deserializer())
            .map_err(|_: value::Error| Refusal::bad_request("order must be common or rare"))
    }
}
