//! The one rule by which a person's word for a host finds nodes.

use crate::{
    Error, NodeId,
    sql::{database::Connection, operations::nodes::Match},
};

/// The enrolled nodes that these hosts stand for, which are in folded form. A node may come twice.
///
/// `id:17` is that node and no other, whatever another calls itself. Anything else is every node
/// that has it as its identifier, host name, computer name, serial number or UUID.
pub(super) async fn find(
    connection: &mut Connection<'_>,
    hosts: Vec<String>,
) -> Result<Vec<Match>, Error> {
    let mut names = Vec::new();
    let mut found = Vec::new();
    for value in hosts {
        match id_in(&value) {
            Some(node) => found.push(Match { node, value }),
            // A node that gave no host name has a blank one, which names nothing.
            None if value.is_empty() => {}
            None => names.push(value),
        }
    }
    if !found.is_empty() {
        let ids: Vec<_> = found.iter().map(|by_id| by_id.node).collect();
        let mut keys = connection.keys_of(&ids).await?;
        keys.retain(|key| key.hash.is_some());
        keys.sort_unstable_by_key(|key| key.node);
        found.retain(|by_id| keys.binary_search_by_key(&by_id.node, |key| key.node).is_ok());
    }
    if !names.is_empty() {
        found.extend(connection.nodes_with_names(names).await?);
    }
    Ok(found)
}

pub(super) fn id_in(host: &str) -> Option<NodeId> {
    host.strip_prefix("id:")?.trim_start().parse().ok().map(NodeId::new)
}
