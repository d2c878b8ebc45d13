//! A file of our own results, whose nodes are taken by their ids.

use anyhow::{Result, ensure};

use crate::{
    cli::api::Api,
    wire::{CheckedTargets, Targets},
};

/// Half of what a target may have, since each node is asked for in two ways.
const AT_ONCE: usize = 50_000;

/// Fails if an id is that of a node with none of the names: in a file from another server, the ids
/// are other machines'. `names` has one for each of `ids`.
pub(super) async fn check_ids(api: &Api, ids: &[String], names: &[String]) -> Result<()> {
    let count = async |hosts: Vec<String>| {
        let target = Targets { host_list: Some(hosts), ..Targets::default() };
        api.post::<CheckedTargets>(&["targets"], &target).await.map(|checked| checked.count)
    };
    for (ids, names) in ids.chunks(AT_ONCE).zip(names.chunks(AT_ONCE)) {
        ensure!(
            count([ids, names].concat()).await? <= count(names.to_vec()).await?,
            "the file's node_id and node_host do not agree here: give --column node_id if nodes \
            have been renamed, or --column node_host if the file is from another server"
        );
    }
    Ok(())
}
