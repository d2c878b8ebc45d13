//! Which of a carve's nodes `--node` stands for.

use std::collections::HashSet;

use anyhow::{Result, ensure};

use crate::{
    cli::{api::Api, node::has_serial},
    output::{text::printable, warn},
    wire::{Node, carves::CarveNode, exactly},
};

/// Leaves the nodes that have one of these names now, or that the carve lists under one, as it does
/// a node that has since been renamed or removed.
pub(super) async fn keep_named(
    api: &Api,
    nodes: &mut Vec<CarveNode>,
    names: &[String],
) -> Result<()> {
    let mut picked = HashSet::new();
    for name in names {
        let named = named(api, nodes, name).await?;
        ensure!(!named.is_empty(), "the carve is for no node {}", printable(name));
        if named.len() > 1 {
            let each = |it: &&CarveNode| exactly(it.node_id, &it.hostname, &it.host_identifier);
            let all: Vec<_> = named.iter().map(each).collect();
            warn(format_args!("{} nodes are called {name:?}: {}", all.len(), all.join(", ")));
        }
        picked.extend(named.iter().map(|node| node.node_id));
    }
    nodes.retain(|node| names.is_empty() || picked.contains(&node.node_id));
    Ok(())
}

async fn named<'a>(api: &Api, nodes: &'a [CarveNode], name: &str) -> Result<Vec<&'a CarveNode>> {
    let name = name.trim().to_lowercase();
    let marked = name.strip_prefix("id:").and_then(|id| id.trim().parse().ok());
    let id = marked.or(name.parse::<i64>().ok());
    let by_id = nodes.iter().find(|node| Some(node.node_id) == id);
    if by_id.is_some() || marked.is_some() || name.is_empty() {
        return Ok(Vec::from_iter(by_id));
    }

    let mut now = HashSet::new();
    let mut after = None;
    loop {
        let page = api.page::<Node>(&["nodes"], Some(&name), after.as_deref(), 1_000).await?;
        // As in the `node` commands, a number that is no id can only be a serial number.
        let found = page.items.iter().filter(|node| id.is_none() || has_serial(node, &name));
        now.extend(found.map(|node| node.id));
        after = page.next;
        if after.is_none() {
            break;
        }
    }
    let is_named = |node: &&CarveNode| {
        let listed = [&node.hostname, &node.host_identifier];
        let is_listed = id.is_none() && listed.iter().any(|it| it.trim().to_lowercase() == name);
        is_listed || now.contains(&node.node_id)
    };
    Ok(nodes.iter().filter(is_named).collect())
}
