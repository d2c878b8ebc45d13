//! `/api/v1/tags`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use axum::{Json, body::Body, http::StatusCode};
use dispatch_queries::{NodeId, Target, normalize_name, normalize_tag};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{paging::Paging, refusals::Parameters, state::Api, targets};
use crate::{
    http::reply::Refusal,
    limits,
    output::counted,
    wire::{ChangeTags, ChangedTags, Doubts, Failure, Field, List, TagChange, TagCount},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct TagPaging {
    /// The `next` of the page before.
    #[param(pattern = r"^[^\x00]*$")]
    after: Option<String>,
    /// The most items to return. 100 by default.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
}

/// Lists the tags that nodes have, in alphabetical order, with how many have each.
#[utoipa::path(get, path = "/api/v1/tags", tag = "nodes", params(TagPaging),
    responses((status = 200, description = "A page of tags", body = List<TagCount>)),
)]
pub(super) async fn list_tags(
    api: Api,
    Parameters(TagPaging { after, limit }): Parameters<TagPaging>,
) -> Result<Json<List<TagCount>>, Refusal> {
    let page = Paging { after: None, limit }.by_number()?;
    let after = after.unwrap_or_default();
    if after.contains('\0') {
        return Err(Refusal::bad_request("after is not a cursor that a page gave"));
    }
    let counts = api.nodes.tag_counts(&after, page.to_fetch()).await?;
    let mut items: Vec<_> =
        counts.into_iter().map(|(tag, nodes)| TagCount { tag, nodes }).collect();
    let next = page.cut(&mut items, |item| item.tag.clone());
    Ok(Json(List { items, next, unmatched: Vec::new() }))
}

/// Changes the tags of the nodes that match now, in one commit. It is safe to repeat.
#[utoipa::path(post, path = "/api/v1/tags", tag = "nodes", request_body = ChangeTags,
    responses(
        (status = 200, description = "What changed", body = ChangedTags),
        (status = 409, description = "The count is not `expect_nodes`", body = Failure),
        (status = 422, description = "No node matches, or a host is unknown or shared", body = Failure),
    ),
)]
pub(super) async fn change_tags(api: Api, body: Body) -> Result<Json<ChangedTags>, Refusal> {
    let mut receiving = api.bodies.receive(body);
    let request: ChangeTags = targets::request(&receiving.whole(limits::API_BYTES).await?)?;
    let add = checked("add", &request.add)?;
    let remove = checked("remove", &request.remove)?;
    if add.is_empty() && remove.is_empty() {
        return Err(Refusal::bad_request("no tag: give add, remove or both"));
    }
    if let Some(tag) = add.intersection(&remove).next() {
        return Err(Refusal::bad_request(format!("the tag {tag:?} is in both add and remove")));
    }
    permit_tags(&api, add.iter().chain(&remove)).await?;
    let (nodes, mut doubts) = match request.skip_unknown_hosts {
        true => resolve_known(&api, &request).await?,
        false => {
            targets::resolve_for_action(&api, &request.targets, request.allow_shared_names).await?
        }
    };
    targets::expect_nodes(request.expect_nodes, nodes.len())?;
    let tags = add.len() + remove.len();
    if nodes.len() * tags > limits::TAGGINGS_AT_ONCE {
        return Err(Refusal::bad_request(format!(
            "{} times {} is over the limit of {} for one change: give fewer of either",
            counted(nodes.len() as u64, "node"),
            counted(tags as u64, "tag"),
            limits::TAGGINGS_AT_ONCE,
        )));
    }

    let add: Vec<_> = add.iter().map(String::as_str).collect();
    let remove: Vec<_> = remove.iter().map(String::as_str).collect();
    let retagged = api.nodes.retag(&nodes, &add, &remove).await?;
    let added = changes(retagged.added());
    let removed = changes(retagged.removed());
    tracing::info!(nodes = nodes.len(), ?added, ?removed, "changed the tags of nodes");

    let idle = removed.iter().filter(|change| change.nodes == 0);
    doubts.warnings.extend(idle.map(|it| format!("none of the nodes had the tag {:?}", it.tag)));
    Ok(Json(ChangedTags { count: nodes.len() as u64, added, removed, doubts }))
}

/// Keeps a team from the tags that mean something beyond it. With one of those it could read
/// another's config, or move a node into or out of another's queries.
pub(super) async fn permit_tags(
    api: &Api,
    tags: impl IntoIterator<Item = &String>,
) -> Result<(), Refusal> {
    let Some(own) = api.scope.tag_list() else { return Ok(()) };
    let tags = tags.into_iter().map(|tag| normalize_tag(tag)).collect::<Result<Vec<_>, _>>()?;
    let of_other_tokens = api.access.tokens.tags_of_others(&api.scope).await?;
    for tag in tags.into_iter().filter(|tag| !own.contains(tag)) {
        if of_other_tokens.contains(&tag)
            || api.config().is_some_and(|config| config.tags().contains(&tag))
            || api.nodes.is_tag_used_outside(&tag).await?
        {
            let cause = format!("the tag {tag:?} is in use outside this token's team");
            return Err(Refusal::new(StatusCode::FORBIDDEN, cause));
        }
    }
    Ok(())
}

fn changes(counts: &BTreeMap<String, u64>) -> Vec<TagChange> {
    counts.iter().map(|(tag, &nodes)| TagChange { tag: tag.clone(), nodes }).collect()
}

fn checked(field: &str, tags: &[String]) -> Result<BTreeSet<String>, Refusal> {
    if tags.len() > limits::TAGS_AT_ONCE {
        let most = limits::TAGS_AT_ONCE;
        return Err(Refusal::bad_request(format!("{field} has more than {most} tags")));
    }
    let tags = tags.iter().map(|tag| normalize_tag(tag)).collect::<Result<_, _>>();
    tags.map_err(|error| Refusal::bad_request(format!("in {field}: {error}")))
}

/// Leaves out the unknown hosts, unless all are unknown.
async fn resolve_known(api: &Api, request: &ChangeTags) -> Result<(Vec<NodeId>, Doubts), Refusal> {
    let mut targets = request.targets.clone();
    let mut unknown = Vec::new();
    if let Some(hosts) = targets.host_list.as_mut().filter(|hosts| !hosts.is_empty()) {
        let selection = api.nodes.select(&Target::matching().hosts(&*hosts)).await?;
        if !selection.nodes().is_empty() {
            unknown = targets::unmatched(&selection, &[Field::Hosts]);
            let names: HashSet<_> = unknown.iter().map(|host| &host.value).collect();
            hosts.retain(|host| !names.contains(&normalize_name(host)));
        }
    }
    let (nodes, mut doubts) =
        targets::resolve_for_action(api, &targets, request.allow_shared_names).await?;
    doubts.unmatched.splice(..0, unknown);
    Ok((nodes, doubts))
}
