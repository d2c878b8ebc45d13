//! `--refresh-details`: asking an idle agent what it is now, and passing on what it says.

use std::collections::BTreeMap;

use axum::response::Response;
use dispatch_queries::{ErrorKind, NodeId, QueryId};
use serde_json::{json, value::RawValue};

use super::{state::Agents, write_body::Entry};
use crate::{http::reply::json_text, telemetry::throttled_warning, wire::details};

/// The reply to a read that has no work, when it is the node's turn.
pub(super) fn ask(agents: &Agents, node: NodeId, accelerate: Option<u32>) -> Response {
    agents.rota.asked(node);
    let mut reply = json!({"queries": {}});
    for (id, table) in details::queries() {
        reply["queries"][id.to_string()] = format!("SELECT * FROM {table}").into();
    }
    if let Some(seconds) = accelerate {
        reply["accelerate"] = seconds.into();
    }
    json_text(reply.to_string())
}

/// Takes the answers out of a write. One that is of no use is not asked for again before the
/// node's next turn, and never holds up the results beside it.
pub(super) fn take(agents: &Agents, node: NodeId, entries: &mut BTreeMap<QueryId, Entry>) {
    let mut rows = BTreeMap::new();
    for (id, table) in details::queries() {
        if let Some(row) = entries.remove(&id).and_then(first_row) {
            rows.insert(table, row);
        }
    }
    if rows.is_empty() {
        return;
    }
    let json = serde_json::to_string(&rows).expect("rows are JSON");
    match agents.services.nodes.refresh_details(node, &json) {
        Ok(true) => agents.rota.ask_again(node),
        Ok(false) => {}
        Err(error) if error.kind() == ErrorKind::Overloaded => {
            tracing::debug!(%node, "passed over a node's details: too many wait to be written");
        }
        Err(error) => throttled_warning!(%node, %error, "cannot use a node's details"),
    }
}

fn first_row(entry: Entry) -> Option<Box<RawValue>> {
    let rows = entry.rows?.ok()?;
    let rows = String::from_utf8_lossy(&rows);
    let [row] = serde_json::from_str::<[&RawValue; 1]>(&rows).ok()?;
    Some(row.to_owned())
}
