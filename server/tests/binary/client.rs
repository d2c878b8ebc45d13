//! `qdispatch query`, `node`, `carve` and `completions`.

mod access;
mod all_clear;
mod carves;
mod connecting;
mod hunts;
mod nodes;
mod output;
mod queries;
mod targets;
mod waiting;

use crate::{
    command::{Finished, run},
    harness::Server,
};

/// Runs a command beside the server's data folder. Its arguments are parted by single spaces.
async fn beside(server: &Server, arguments: &str) -> Finished {
    run(server.folder(), &arguments.split(' ').collect::<Vec<_>>()).await
}
