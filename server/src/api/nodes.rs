//! The routes under `/api/v1/nodes`.

mod filter;

use axum::{Json, http::StatusCode};
use dispatch_queries::{Error, ErrorKind, NodeFilter, Target};
use filter::NodeParameters;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    describe,
    paging::{Paging, list},
    refusals::{InPath, Parameters},
    state::Api,
    tags::permit_tags,
    targets,
};
use crate::{
    http::reply::Refusal,
    wire::{Field, List, Node},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct Tagging {
    id: i64,
    /// At most 128 bytes of UTF-8, once it is trimmed and put in lower case.
    #[param(min_length = 1, max_length = 128)]
    #[param(pattern = r"^\s*[^\s\x00-\x1f\x7f-\x9f][^\x00-\x1f\x7f-\x9f]*$")]
    tag: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Finding {
    /// Also gives a node that has been removed, for as long as it has results.
    #[serde(default)]
    #[param(required = false)]
    include_removed: bool,
}

/// Lists the enrolled nodes, by id. A node must pass each filter that is given.
#[utoipa::path(get, path = "/api/v1/nodes", tag = "nodes", params(NodeParameters, Paging),
    responses((status = 200, description = "A page of nodes", body = List<Node>)),
)]
pub(super) async fn list_nodes(
    api: Api,
    Parameters(pairs): Parameters<Vec<(String, String)>>,
) -> Result<Json<List<Node>>, Refusal> {
    let (given, paging) = NodeParameters::parse(pairs)?;
    if let Some(filter) = given.filter()? {
        return search(&api, &filter, &paging).await;
    }
    let host = given.host;
    let request = paging.request()?;
    let page = match &host {
        Some(host) => api.nodes.nodes_named(host, request).await?,
        None => api.nodes.nodes(request).await?,
    };
    let mut nodes =
        list(page.items().iter().map(describe::node).collect::<Result<_, _>>()?, page.next());
    if let Some(host) = host.filter(|host| nodes.items.is_empty() && !host.trim().is_empty()) {
        let selection = api.nodes.select(&Target::matching().hosts([host])).await?;
        nodes.unmatched = targets::unmatched(&selection, &[Field::Hosts]);
    }
    Ok(nodes)
}

async fn search(
    api: &Api,
    filter: &NodeFilter,
    paging: &Paging,
) -> Result<Json<List<Node>>, Refusal> {
    let found = api.nodes.search(filter, paging.request()?).await?;
    let items = found.page().items().iter().map(describe::node).collect::<Result<_, _>>()?;
    let mut nodes = list(items, found.page().next());
    for (field, values) in [
        (Field::Platforms, found.unmatched_platforms()),
        (Field::Tags, found.unmatched_tags()),
        (Field::Hosts, found.unmatched_hosts()),
    ] {
        nodes.unmatched.extend(values.iter().map(|value| targets::unmatched_value(field, value)));
    }
    Ok(nodes)
}

/// Gives a node.
#[utoipa::path(get, path = "/api/v1/nodes/{id}", tag = "nodes", params(("id" = i64, Path), Finding),
    responses((status = 200, description = "The node", body = Node)),
)]
pub(super) async fn get_node(
    api: Api,
    InPath(id): InPath<i64>,
    Parameters(Finding { include_removed }): Parameters<Finding>,
) -> Result<Json<Node>, Refusal> {
    let found = api.nodes.find(&[id.into()]).await?;
    let missing = || Error::new(ErrorKind::NotFound, format!("there is no node {id}"));
    let node = found.iter().find(|node| include_removed || !node.is_removed());
    Ok(Json(describe::node(node.ok_or_else(missing)?)?))
}

/// Removes a node: its key ends, its pending queries and uploads fail, and its results stay.
#[utoipa::path(delete, path = "/api/v1/nodes/{id}", tag = "nodes", params(("id" = i64, Path)),
    responses((status = 204, description = "The node is removed")),
)]
pub(super) async fn remove_node(api: Api, InPath(id): InPath<i64>) -> Result<StatusCode, Refusal> {
    api.carves.stop_waiting_for(id.into()).await?;
    api.nodes.remove(id.into()).await?;
    tracing::info!(node = id, "removed a node");
    Ok(StatusCode::NO_CONTENT)
}

/// Tags a node.
#[utoipa::path(put, path = "/api/v1/nodes/{id}/tags/{tag}", tag = "nodes",
    params(Tagging),
    responses((status = 204, description = "The node has the tag")),
)]
pub(super) async fn tag_node(
    api: Api,
    InPath(Tagging { id, tag }): InPath<Tagging>,
) -> Result<StatusCode, Refusal> {
    permit_tags(&api, [&tag]).await?;
    api.nodes.tag(id.into(), &tag).await?;
    tracing::info!(node = id, tag, "tagged a node");
    Ok(StatusCode::NO_CONTENT)
}

/// Takes a tag off a node.
#[utoipa::path(delete, path = "/api/v1/nodes/{id}/tags/{tag}", tag = "nodes",
    params(Tagging),
    responses((status = 204, description = "The node does not have the tag")),
)]
pub(super) async fn untag_node(
    api: Api,
    InPath(Tagging { id, tag }): InPath<Tagging>,
) -> Result<StatusCode, Refusal> {
    permit_tags(&api, [&tag]).await?;
    api.nodes.untag(id.into(), &tag).await?;
    tracing::info!(node = id, tag, "untagged a node");
    Ok(StatusCode::NO_CONTENT)
}
