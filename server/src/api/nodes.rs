//! The routes under `/api/v1/nodes`.

mod filter;

use std::sync::Arc;

use axum::{Json, extract::State, http::StatusCode};
use dispatch_queries::{Error, ErrorKind, NodeId, Target, extension::Tables};
use filter::NodeFilter;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    describe,
    paging::{Paging, list},
    refusals::{InPath, Parameters},
    state::Api,
    targets,
};
use crate::{
    http::reply::Refusal,
    nodes::search::{Filter, Search},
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

/// Lists the enrolled nodes, by id. A node must pass each filter that is given.
#[utoipa::path(get, path = "/api/v1/nodes", tag = "nodes", params(NodeFilter, Paging),
    responses((status = 200, description = "A page of nodes", body = List<Node>)),
)]
pub(super) async fn list_nodes(
    State(api): State<Arc<Api>>,
    Parameters(pairs): Parameters<Vec<(String, String)>>,
) -> Result<Json<List<Node>>, Refusal> {
    let (given, paging) = NodeFilter::parse(pairs)?;
    let (filter, host) = (given.checked()?, given.host);
    if filter != Filter::default() {
        return search(&api, &filter, host, &paging).await.map(Json);
    }
    let request = paging.request()?;
    let page = match &host {
        Some(host) => api.services.nodes.nodes_named(host, request).await?,
        None => api.services.nodes.nodes(request).await?,
    };
    let mut nodes =
        list(page.items().iter().map(describe::node).collect::<Result<_, _>>()?, page.next());
    if let Some(host) = host.filter(|host| nodes.items.is_empty() && !host.trim().is_empty()) {
        let selection = api.services.nodes.select(&Target::matching().hosts([host])).await?;
        nodes.unmatched = targets::unmatched(&selection, &[Field::Hosts]);
    }
    Ok(nodes)
}

async fn search(
    api: &Api,
    filter: &Filter,
    host: Option<String>,
    paging: &Paging,
) -> Result<List<Node>, Refusal> {
    let (page, registry) = (paging.by_number()?, &api.services.nodes);
    let named = match host {
        Some(host) => Some(registry.select(&Target::matching().hosts([host])).await?),
        None => None,
    };
    let is_wanted = |node: NodeId| {
        page.after.is_none_or(|after| node.get() > after)
            && named.as_ref().is_none_or(|named| named.nodes().binary_search(&node).is_ok())
    };
    let (directory, tables) = (&*api.services.directory, Tables::of(api.services.queries.store()));
    let search = Search { directory, registry, tables, filter };
    let (mut ids, mut unmatched) = search.run(is_wanted, page.to_fetch()).await?;
    unmatched.extend(named.iter().flat_map(|named| targets::unmatched(named, &[Field::Hosts])));

    let next = page.cut(&mut ids, |node| node.get());
    // One may have been removed since its id was read.
    let nodes = registry.find(&ids).await?;
    let items = nodes.iter().filter(|node| !node.is_removed()).map(describe::node);
    Ok(List { items: items.collect::<Result<_, _>>()?, next, unmatched })
}

/// Gives a node.
#[utoipa::path(get, path = "/api/v1/nodes/{id}", tag = "nodes", params(("id" = i64, Path)),
    responses((status = 200, description = "The node", body = Node)),
)]
pub(super) async fn get_node(
    State(api): State<Arc<Api>>,
    InPath(id): InPath<i64>,
) -> Result<Json<Node>, Refusal> {
    let found = api.services.nodes.find(&[id.into()]).await?;
    let missing = || Error::new(ErrorKind::NotFound, format!("there is no node {id}"));
    Ok(Json(describe::node(found.iter().find(|node| !node.is_removed()).ok_or_else(missing)?)?))
}

/// Removes a node: its key ends, its pending queries fail, and its results stay.
#[utoipa::path(delete, path = "/api/v1/nodes/{id}", tag = "nodes", params(("id" = i64, Path)),
    responses((status = 204, description = "The node is removed")),
)]
pub(super) async fn remove_node(
    State(api): State<Arc<Api>>,
    InPath(id): InPath<i64>,
) -> Result<StatusCode, Refusal> {
    api.services.nodes.remove(id.into()).await?;
    tracing::info!(node = id, "removed a node");
    Ok(StatusCode::NO_CONTENT)
}

/// Tags a node.
#[utoipa::path(put, path = "/api/v1/nodes/{id}/tags/{tag}", tag = "nodes",
    params(Tagging),
    responses((status = 204, description = "The node has the tag")),
)]
pub(super) async fn tag_node(
    State(api): State<Arc<Api>>,
    InPath(Tagging { id, tag }): InPath<Tagging>,
) -> Result<StatusCode, Refusal> {
    api.services.nodes.tag(id.into(), &tag).await?;
    tracing::info!(node = id, tag, "tagged a node");
    Ok(StatusCode::NO_CONTENT)
}

/// Takes a tag off a node.
#[utoipa::path(delete, path = "/api/v1/nodes/{id}/tags/{tag}", tag = "nodes",
    params(Tagging),
    responses((status = 204, description = "The node does not have the tag")),
)]
pub(super) async fn untag_node(
    State(api): State<Arc<Api>>,
    InPath(Tagging { id, tag }): InPath<Tagging>,
) -> Result<StatusCode, Refusal> {
    api.services.nodes.untag(id.into(), &tag).await?;
    tracing::info!(node = id, tag, "untagged a node");
    Ok(StatusCode::NO_CONTENT)
}
