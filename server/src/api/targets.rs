//! Turning a request's target fields into nodes, with nothing passed over in silence.

use axum::Json;
use dispatch_queries::{Error, ErrorKind, NodeId, Selection, Target};
use serde::de::DeserializeOwned;

use super::state::Api;
use crate::{
    http::{json, reply::Refusal},
    shared::{
        output::counted,
        wire::{Doubts, Field, Targets, Unmatched},
    },
};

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
    let selection = api.services.nodes.select(&target(targets)?).await?;
    let fields: Vec<_> = targets.lists().map(|(field, _)| field).collect();
    let (nodes, unmatched) = (selection.nodes(), unmatched(&selection, &fields));
    if nodes.is_empty() || unmatched.iter().any(|value| value.field == Field::Hosts) {
        return Err(no_targets(targets, unmatched));
    }
    let warnings = match &targets.host_list {
        Some(hosts) if fields.len() > 1 => hosts_left_out(api, hosts, nodes).await?,
        _ => None,
    };
    Ok((nodes.to_vec(), Doubts { unmatched, warnings: warnings.into_iter().collect() }))
}

/// `fields` names the target's lists, in order.
pub(super) fn unmatched(selection: &Selection, fields: &[Field]) -> Vec<Unmatched> {
    let described = |unmatched: &dispatch_queries::Unmatched| Unmatched {
        field: fields[unmatched.list()],
        value: unmatched.value().to_owned(),
        nearest: unmatched.nearest().map(str::to_owned),
    };
    selection.unmatched().iter().map(described).collect()
}

/// Every node is targeted only when that is asked for, and nothing else is.
fn target(targets: &Targets) -> Result<Target, Refusal> {
    let mut target = targets.all.then(Target::all);
    for (field, values) in targets.lists() {
        let refuse = |cause: String| Err(Refusal::bad_request(cause));
        if targets.all {
            return refuse(format!("\"all\" cannot be given with {field}"));
        }
        if values.is_empty() {
            return refuse(format!("{field} is empty, so no node can match it"));
        }
        let so_far = target.unwrap_or_else(Target::matching);
        target = Some(match field {
            Field::Hosts => so_far.hosts(values),
            Field::Tags => so_far.tags(values),
            Field::Platforms => so_far.platforms(values),
        });
    }
    target.ok_or_else(|| {
        Refusal::bad_request("no target: give \"all\": true, host_list, tag_list or platform_list")
    })
}

fn no_targets(targets: &Targets, unmatched: Vec<Unmatched>) -> Refusal {
    let named = unmatched.iter().take(Unmatched::MOST_IN_ERROR);
    let mut causes: Vec<_> = named.map(Unmatched::to_string).collect();
    if unmatched.len() > causes.len() {
        causes.push(format!("and {} more", unmatched.len() - causes.len()));
    }
    let cause = match causes[..] {
        [] if targets.all => "no node is enrolled".to_owned(),
        [] => "no node matches all of the lists at once".to_owned(),
        _ => causes.join("; "),
    };
    Refusal::from(Error::new(ErrorKind::NoTargets, cause)).with_unmatched(unmatched)
}

/// Whoever names a host is likely to take the results as covering it.
async fn hosts_left_out(
    api: &Api,
    hosts: &[String],
    chosen: &[NodeId],
) -> Result<Option<String>, Error> {
    const MOST_NAMED: usize = 10;
    let mut left_out = api.services.nodes.resolve(&Target::matching().hosts(hosts)).await?;
    left_out.retain(|node| chosen.binary_search(node).is_err());
    if left_out.is_empty() {
        return Ok(None);
    }
    let first = api.services.nodes.find(&left_out[..left_out.len().min(MOST_NAMED)]).await?;
    let name = |node: &dispatch_queries::Node| match node.hostname() {
        "" => format!("{:?}", node.host_identifier()),
        hostname => format!("{hostname:?}"),
    };
    let mut names: Vec<_> = first.iter().map(name).collect();
    names.extend((left_out.len() > MOST_NAMED).then(|| "…".to_owned()));
    let count = counted(left_out.len() as u64, "named host");
    Ok(Some(format!("the tags or platforms leave out {count}: {}", names.join(", "))))
}
