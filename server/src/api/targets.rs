//! Turning a request's target fields into nodes, with nothing passed over in silence.

use std::time::Duration;

use axum::{Json, body::Body, http::StatusCode};
use dispatch_queries::{Error, ErrorKind, NodeId, Selection, Target};
use humantime::format_duration;
use serde::de::DeserializeOwned;

use super::{describe, shared_names, state::Api};
use crate::{
    http::{json, reply::Refusal},
    limits,
    output::counted,
    wire::{CheckTargets, CheckedTargets, Doubts, Field, Targets, Unmatched},
};

/// How many nodes a warning names, and a check shows.
const A_FEW: usize = 10;

/// Says which nodes a target matches now, and sends them nothing.
#[utoipa::path(post, path = "/api/v1/targets", tag = "queries", request_body = CheckTargets,
    responses((status = 200, description = "What it matches, even if that is nothing",
        body = CheckedTargets,
    )),
)]
pub(super) async fn check_targets(api: Api, body: Body) -> Result<Json<CheckedTargets>, Refusal> {
    let mut receiving = api.bodies.receive(body);
    let CheckTargets { targets } = request(&receiving.whole(limits::API_BYTES).await?)?;
    let Found { nodes, doubts, refused, .. } = find(&api, &targets).await?;
    let first = api.nodes.find(&nodes[..nodes.len().min(A_FEW)]).await?;
    let first = first.iter().map(describe::node).collect::<Result<_, _>>()?;
    Ok(Json(CheckedTargets { count: nodes.len() as u64, nodes: first, doubts, refused }))
}

/// Parses a body that has [`Targets`] flattened into it.
pub(super) fn request<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    let body = json::object(body)?;
    Json::from_bytes(body).map(|Json(request)| request).map_err(|why| {
        // Serde does not say which of a flattened struct's fields is wrong, so ask of it alone.
        let why = Json::<Targets>::from_bytes(body).err().unwrap_or(why);
        Refusal::bad_request(why.body_text())
    })
}

/// The nodes to send work to. It refuses if there is none, or if a host is unknown.
pub(super) async fn resolve(
    api: &Api,
    targets: &Targets,
) -> Result<(Vec<NodeId>, Doubts), Refusal> {
    resolve_for_action(api, targets, true).await
}

/// The same, for what must not reach a machine that was not meant. Machines choose their own
/// names, so one that several have is refused too, unless that is allowed.
pub(super) async fn resolve_for_action(
    api: &Api,
    targets: &Targets,
    allow_shared_names: bool,
) -> Result<(Vec<NodeId>, Doubts), Refusal> {
    let Found { nodes, doubts, shared, mut refused } = find(api, targets).await?;
    if !allow_shared_names && !shared.is_empty() {
        refused.get_or_insert(format!(
            "{}; give each node that you mean by its id, or for all of them allow_shared_names \
            (--allow-shared-names)",
            shared.join("; ")
        ));
    }
    let Some(cause) = refused else { return Ok((nodes, doubts)) };
    Err(Refusal::from(Error::new(ErrorKind::NoTargets, cause)).with_unmatched(doubts.unmatched))
}

/// The nodes that a standing query starts with. There may be none, and a host may be yet to enrol.
pub(super) async fn resolve_standing(
    api: &Api,
    targets: &Targets,
) -> Result<(Vec<NodeId>, Doubts), Refusal> {
    let Found { nodes, doubts, .. } = find(api, targets).await?;
    Ok((nodes, doubts))
}

/// Refuses to act on more or fewer nodes than a person was shown.
pub(super) fn expect_nodes(expected: Option<u64>, matching: usize) -> Result<(), Refusal> {
    let Some(expected) = expected.filter(|&expected| expected != matching as u64) else {
        return Ok(());
    };
    let nodes = counted(matching as u64, "node");
    let cause = format!("nothing was done, as it now comes to {nodes}, and not {expected}");
    Err(Refusal::new(StatusCode::CONFLICT, cause).with_nodes(matching as u64))
}

struct Found {
    nodes: Vec<NodeId>,
    doubts: Doubts,
    /// Those of the warnings that are about a name that several nodes have.
    shared: Vec<String>,
    /// Why no work may be sent to this target.
    refused: Option<String>,
}

async fn find(api: &Api, targets: &Targets) -> Result<Found, Refusal> {
    let selection = api.nodes.select(&target(targets)?).await?;
    let fields: Vec<_> = targets.lists().map(|(field, _)| field).collect();
    let nodes = selection.nodes().to_vec();
    let unseen = selection.unseen();
    let unmatched = unmatched(&selection, &fields);
    let mut doubts = Doubts { unmatched, unseen: unseen.len() as u64, warnings: Vec::new() };
    let is_refused = nodes.is_empty() || doubts.unmatched.iter().any(|it| it.field == Field::Hosts);

    if let Some(hosts) = targets.host_list.as_ref().filter(|_| fields.len() > 1 && !is_refused) {
        doubts.warnings.extend(hosts_left_out(api, hosts, &selection).await?);
    }
    if !unseen.is_empty() {
        let count = counted(doubts.unseen, "node");
        let names = names(api, unseen).await?;
        let time = format_duration(Duration::from_secs(targets.seen_within.unwrap_or_default()));
        doubts.warnings.push(format!("left out {count} not seen for {time}: {names}"));
    }
    let shared = shared_names::describe(&api.nodes, selection.shared_names()).await?;
    doubts.warnings.extend(shared.iter().cloned());
    let refused = is_refused.then(|| cause_of_refusal(&fields, &doubts, nodes.is_empty()));
    Ok(Found { nodes, doubts, shared, refused })
}

/// `fields` names the target's lists, in order.
pub(super) fn unmatched(selection: &Selection, fields: &[Field]) -> Vec<Unmatched> {
    let values = selection.unmatched().iter();
    values.map(|value| unmatched_value(fields[value.list_index()], value)).collect()
}

pub(super) fn unmatched_value(field: Field, unmatched: &dispatch_queries::Unmatched) -> Unmatched {
    Unmatched {
        field,
        value: unmatched.value().to_owned(),
        nearest: unmatched.nearest().map(str::to_owned),
    }
}

/// Every node is targeted only when that is asked for: an empty list never comes to mean it.
pub(super) fn target(targets: &Targets) -> Result<Target, Refusal> {
    let mut target = targets.all.then(Target::all);
    for (field, values) in targets.lists() {
        let refuse = |cause: String| Err(Refusal::bad_request(cause));
        if targets.all && field != Field::NotTags {
            return refuse(format!("\"all\" cannot be given with {field}"));
        }
        if values.is_empty() {
            return refuse(format!("{field} is empty: give it a value, or leave it out"));
        }
        let so_far = target.unwrap_or_else(Target::matching);
        target = Some(match field {
            Field::Hosts => so_far.hosts(values),
            Field::Tags => so_far.tags(values),
            Field::Platforms => so_far.platforms(values),
            Field::AllTags => so_far.all_tags(values),
            Field::NotTags => so_far.not_tags(values),
        });
    }
    let target = target.ok_or(Refusal::bad_request(
        "no target: give \"all\": true, host_list, tag_list, platform_list, all_tags or not_tags",
    ))?;
    Ok(match targets.seen_within {
        Some(seconds) => target.seen_within(Duration::from_secs(seconds)),
        None => target,
    })
}

fn cause_of_refusal(fields: &[Field], doubts: &Doubts, is_empty: bool) -> String {
    let named = doubts.unmatched.iter().take(Unmatched::MOST_IN_ERROR);
    let mut causes: Vec<_> = named.map(Unmatched::to_string).collect();
    if doubts.unmatched.len() > causes.len() {
        causes.push(format!("and {} more", doubts.unmatched.len() - causes.len()));
    }
    if is_empty && doubts.unseen > 0 {
        let count = counted(doubts.unseen, "node");
        causes.push(format!("it matches only {count} not seen within the time given"));
    } else if doubts.unmatched.iter().all(|value| value.field == Field::NotTags) {
        causes.push(String::from(match fields {
            [] => "no node is enrolled",
            [Field::AllTags] => "no node has all of those tags",
            [Field::NotTags] => "no node is without those tags",
            _ => "no node matches all of the lists at once",
        }));
    }
    causes.join("; ")
}

/// Whoever names a host is likely to take the results as covering it.
async fn hosts_left_out(
    api: &Api,
    hosts: &[String],
    selection: &Selection,
) -> Result<Option<String>, Error> {
    let mut left_out = api.nodes.resolve(&Target::matching().hosts(hosts)).await?;
    for matching in [selection.nodes(), selection.unseen()] {
        left_out.retain(|node| matching.binary_search(node).is_err());
    }
    if left_out.is_empty() {
        return Ok(None);
    }
    let count = counted(left_out.len() as u64, "named host");
    let names = names(api, &left_out).await?;
    Ok(Some(format!("the tags or platforms leave out {count}: {names}")))
}

/// The first few of these nodes, for a message.
async fn names(api: &Api, nodes: &[NodeId]) -> Result<String, Error> {
    let first = api.nodes.find(&nodes[..nodes.len().min(A_FEW)]).await?;
    let name = |node: &dispatch_queries::Node| match node.hostname() {
        "" => format!("{:?}", node.host_identifier()),
        hostname => format!("{hostname:?}"),
    };
    let mut names: Vec<_> = first.iter().map(name).collect();
    names.extend((nodes.len() > A_FEW).then(|| "…".to_owned()));
    Ok(names.join(", "))
}
