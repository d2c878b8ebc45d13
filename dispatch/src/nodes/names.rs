//! What a node is called, when the host name that it sent is one that any machine may have.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::{Enrollment, fold, storable};
use crate::{
    Error,
    sql::{database::Connection, operations::nodes::Match},
};

/// Besides `localhost` in any domain.
pub(super) const PLACEHOLDERS: [&str; 4] = ["", "(none)", "ip6-localhost", "ip6-loopback"];

/// The name in osquery's `host_details`, if `hostname` is a placeholder and that is not.
pub(super) fn better_name(hostname: &str, details: &str) -> Option<String> {
    if !is_placeholder(hostname) {
        return None;
    }
    let system = member(details, "system_info")?;
    let name = |field| serde_json::from_str::<String>(member(system, field)?).ok();
    let names = ["computer_name", "local_hostname"].into_iter().filter_map(name);
    names
        .map(|name| storable(name.trim()))
        .find(|name| !is_placeholder(name) && name.len() <= Enrollment::MAX_NAME_BYTES)
}

fn is_placeholder(hostname: &str) -> bool {
    let name = fold(hostname);
    PLACEHOLDERS.contains(&&*name)
        || matches!(first_label(&name), "localhost" | "localhost4" | "localhost6")
}

/// A host name without its domain.
pub(super) fn first_label(name: &str) -> &str {
    name.split_once('.').map_or(name, |(label, _)| label)
}

fn member<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    serde_json::from_str::<HashMap<String, &RawValue>>(object).ok()?.remove(name).map(RawValue::get)
}

/// The enrolled nodes with one of these identifiers or host names, which are in folded form.
pub(super) async fn nodes_named(
    connection: &mut Connection<'_>,
    mut names: Vec<String>,
) -> Result<Vec<Match>, Error> {
    names.sort_unstable();
    let mut matches = stored_under_placeholders(connection).await?;
    matches.retain(|matched| names.binary_search(&matched.value).is_ok());
    matches.extend(connection.nodes_with_names(names).await?);
    Ok(matches)
}

/// The host names and then the identifiers of all enrolled nodes, in folded form.
pub(super) async fn every_name(connection: &mut Connection<'_>) -> Result<Vec<Match>, Error> {
    let mut names = stored_under_placeholders(connection).await?;
    let mut identifiers = Vec::new();
    for (node, hostname, identifier) in connection.every_name().await? {
        if !is_placeholder(&hostname) {
            names.push(Match { node, value: hostname });
        }
        identifiers.push(Match { node, value: identifier });
    }
    names.extend(identifiers);
    Ok(names)
}

/// The better names of nodes that version 0.1.0 enrolled. It may be running on the same tables,
/// so no migration could rename them for good.
async fn stored_under_placeholders(connection: &mut Connection<'_>) -> Result<Vec<Match>, Error> {
    let stored = connection.nodes_with_placeholders(PLACEHOLDERS.map(String::from).into()).await?;
    let renamed = stored.into_iter().filter_map(|(node, hostname, details)| {
        Some(Match { node, value: fold(&better_name(&hostname, &details)?) })
    });
    Ok(renamed.collect())
}
