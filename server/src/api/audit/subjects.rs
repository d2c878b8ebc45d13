//! What the ids in an entry stand for.

use dispatch_queries::{Error, QueryId};
use serde_json::Value;

use crate::{
    api::{
        node_names::{self, NamesNodes},
        state::Api,
    },
    wire::{
        NodeNames,
        access::{AuditEntry, AuditOutcome},
    },
};

pub(super) async fn fill_in(api: &Api, entries: &mut [AuditEntry]) -> Result<(), Error> {
    // Anyone can put another team's id in a request. Only success shows that it was theirs to see.
    let query_of = |entry: &AuditEntry| {
        let is_visible = api.scope.is_all() || entry.outcome == AuditOutcome::Done;
        let id = segment_after(&entry.path, &["queries", "carves"])?;
        id.parse::<QueryId>().ok().filter(|_| is_visible)
    };
    let mut ids: Vec<_> = entries.iter().filter_map(query_of).collect();
    ids.sort_unstable();
    ids.dedup();
    let subjects = api.access.trail.subjects(&ids).await?;
    for entry in entries.iter_mut() {
        entry.about = query_of(entry).and_then(|id| subjects.get(&id).cloned());
    }
    node_names::fill_in(api, entries).await
}

fn segment_after<'a>(path: &'a str, kinds: &[&str]) -> Option<&'a str> {
    path.split('?').next()?.split('/').skip_while(|part| !kinds.contains(part)).nth(1)
}

impl NamesNodes for AuditEntry {
    fn node_ids(&self) -> Vec<i64> {
        let in_path = segment_after(&self.path, &["nodes"]).and_then(|id| id.parse().ok());
        let request = self.request.as_ref().and_then(|json| serde_json::from_str(json.get()).ok());
        let request: Value = request.unwrap_or_default();
        let hosts = request["host_list"].as_array().into_iter().flatten();
        let in_hosts = hosts.filter_map(|host| node_names::id_in(host.as_str()?));
        in_path.into_iter().chain(request["node_id"].as_i64()).chain(in_hosts).collect()
    }

    fn node_names(&mut self) -> &mut NodeNames {
        &mut self.node_names
    }
}
