//! Saying which nodes a name stands for, when that is more than one.

use dispatch_queries::{Error, NodeId, NodeRegistry, SharedName};

use crate::{
    output::{counted, text::excerpt},
    wire::exactly,
};

/// How many names are spelt out, and how many nodes of each.
const A_FEW: usize = 10;

/// A line for each name, in bounded space.
pub(super) async fn describe(
    registry: &NodeRegistry,
    names: &[SharedName],
) -> Result<Vec<String>, Error> {
    let (shown, rest) = names.split_at(names.len().min(A_FEW));
    if shown.is_empty() {
        return Ok(Vec::new());
    }
    let ids: Vec<_> = shown.iter().flat_map(first_few).copied().collect();
    let nodes = registry.find(&ids).await?;

    let mut lines = Vec::new();
    for name in shown {
        let its_nodes = nodes.iter().filter(|node| first_few(name).contains(&node.id()));
        let mut listed: Vec<_> = its_nodes
            .map(|node| exactly(node.id().get(), node.hostname(), node.host_identifier()))
            .collect();
        listed.extend((name.nodes().len() > A_FEW).then(|| "…".to_owned()));
        let count = counted(name.nodes().len() as u64, "node");
        lines.push(format!(
            "{count} are called {:?}: {}",
            excerpt(name.value()),
            listed.join(", ")
        ));
    }
    if !rest.is_empty() {
        lines.push(format!("several nodes also share {}", counted(rest.len() as u64, "more name")));
    }
    Ok(lines)
}

fn first_few(name: &SharedName) -> &[NodeId] {
    &name.nodes()[..name.nodes().len().min(A_FEW)]
}
