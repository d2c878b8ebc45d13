//! The names of the nodes that a reply has only by id, so that a person can read it.

use std::collections::HashMap;

use dispatch_queries::{Error, NodeId};

use super::state::Api;
use crate::wire::{NodeNames, Query, Targets, carves::Carve};

/// For each item.
const MOST_NAMED: usize = 20;

pub(super) trait NamesNodes {
    fn node_ids(&self) -> Vec<i64>;
    fn node_names(&mut self) -> &mut NodeNames;
}

/// Names those that the caller may see, with one read for all of the items.
pub(super) async fn fill_in<T: NamesNodes>(api: &Api, items: &mut [T]) -> Result<(), Error> {
    let first_ids = |item: &T| item.node_ids().into_iter().take(MOST_NAMED).collect::<Vec<_>>();
    let ids_by_item: Vec<_> = items.iter().map(first_ids).collect();
    let mut ids: Vec<_> = ids_by_item.iter().flatten().copied().map(NodeId::new).collect();
    if ids.is_empty() {
        return Ok(());
    }
    ids.sort_unstable();
    ids.dedup();
    let nodes = api.nodes.find(&ids).await?;
    let nodes: HashMap<_, _> = nodes.iter().map(|node| (node.id().get(), node)).collect();
    for (item, ids) in items.iter_mut().zip(ids_by_item) {
        for node in ids.iter().filter_map(|id| nodes.get(id)) {
            let name = match node.hostname() {
                "" => node.host_identifier(),
                hostname => hostname,
            };
            item.node_names().insert(node.id().to_string(), name.to_owned());
        }
    }
    Ok(())
}

/// The node that a host such as `id:17` stands for.
pub(super) fn id_in(host: &str) -> Option<i64> {
    let (prefix, id) = host.trim().split_once(':')?;
    id.trim().parse().ok().filter(|_| prefix.eq_ignore_ascii_case("id"))
}

fn ids_in(target: Option<&Targets>) -> Vec<i64> {
    let hosts = target.and_then(|target| target.host_list.as_deref()).unwrap_or_default();
    hosts.iter().filter_map(|host| id_in(host)).collect()
}

impl NamesNodes for Query {
    fn node_ids(&self) -> Vec<i64> {
        ids_in(self.target.as_ref())
    }

    fn node_names(&mut self) -> &mut NodeNames {
        &mut self.node_names
    }
}

impl NamesNodes for Carve {
    fn node_ids(&self) -> Vec<i64> {
        ids_in(self.target.as_ref())
    }

    fn node_names(&mut self) -> &mut NodeNames {
        &mut self.node_names
    }
}
