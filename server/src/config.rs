//! The agents' config: a folder of files, merged for each node by its tags.
//!
//! The files and the tags are both held in memory, so a poll touches no disk, and no database
//! unless its node has only just enrolled.

mod folder;
mod layers;
mod merge;
mod options;
mod parse;
mod references;
mod schema;
mod text;
mod values;
mod watch;

use std::{collections::BTreeSet, fmt, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::body::Bytes;
use dispatch_queries::{NodeId, NodeRegistry};
use folder::Snapshot;
use layers::Layers;
use parking_lot::Mutex;
use tokio::sync::watch::Receiver;
use tokio_util::task::AbortOnDropHandle;
pub(crate) use watch::Tags;
use watch::{InForce, Watcher};

use crate::wire::paths::OtherServer;

/// Judges a folder as a server does when it starts, and returns the warnings.
pub(crate) fn check(folder: &Path, also_served: &[OtherServer]) -> Result<Vec<String>> {
    let layers = Layers::parse(&Snapshot::take(folder), also_served)?;
    layers.check_sizes()?;
    Ok(layers.warnings().to_vec())
}

/// Why there is no config to give.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Withheld {
    /// The nodes' tags could not be read lately, so they may have changed.
    TagsOverdue,
    /// An agent would drop its schedule, and then refuse this. The text names the files.
    TooLarge(Arc<str>),
    /// The files of two of the node's tags disagree. The text names them.
    Conflict(Arc<str>),
}

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TagsOverdue => "the nodes' tags cannot be read",
            Self::TooLarge(cause) | Self::Conflict(cause) => cause,
        })
    }
}

/// The config in force. It follows the folder and the tags until it is dropped.
#[derive(Debug)]
pub(crate) struct AgentConfig {
    in_force: Receiver<InForce>,
    /// The nodes whose last poll got no config. Health asks for theirs again, so a fault lasts just
    /// as long as its cause.
    refused: Mutex<BTreeSet<NodeId>>,
    _watcher: AbortOnDropHandle<()>,
}

impl AgentConfig {
    /// Fails if any file is broken. Every period is a multiple of `max_staleness`.
    pub(crate) async fn start(
        folder: &Path,
        also_served: &[OtherServer],
        registry: &NodeRegistry,
        tags: Tags,
        max_staleness: Duration,
    ) -> Result<Self> {
        let watcher = Watcher::start(folder, also_served, registry, tags, max_staleness).await;
        let watcher =
            watcher.with_context(|| format!("cannot use --agent-config {}", folder.display()))?;
        let in_force = watcher.subscribe();
        let watcher = AbortOnDropHandle::new(tokio::spawn(watcher.run()));
        Ok(Self { in_force, refused: Mutex::default(), _watcher: watcher })
    }

    /// The JSON for a node, by the tags in memory. `None` if its key may be newer than those, so
    /// that they may lack the tags of its enrol secret.
    pub(crate) fn of_node(&self, node: NodeId, key: &str) -> Option<Result<Bytes, Withheld>> {
        let in_force = self.in_force.borrow().clone();
        if in_force.tags_overdue() {
            return Some(Err(Withheld::TagsOverdue));
        }
        if in_force.holders.as_ref().is_some_and(|holders| !holders.covers(key)) {
            return None;
        }
        Some(in_force.of_node(node))
    }

    /// Tells health what a node's poll got.
    pub(crate) fn note_poll(&self, node: NodeId, outcome: &Result<Bytes, Withheld>) {
        match outcome {
            Ok(_) => _ = self.refused.lock().remove(&node),
            Err(Withheld::Conflict(_) | Withheld::TooLarge(_)) => {
                self.refused.lock().insert(node);
            }
            Err(Withheld::TagsOverdue) => {}
        }
    }

    /// The JSON for a node that has these tags.
    pub(crate) fn of_tags(&self, tags: &[String]) -> Result<Bytes, Withheld> {
        let layers = Arc::clone(&self.in_force.borrow().layers);
        layers.merged(|tag| tags.iter().any(|own| own == tag))
    }

    /// The tags that have a file.
    pub(crate) fn tags(&self) -> Vec<String> {
        self.in_force.borrow().layers.tags().map(str::to_owned).collect()
    }

    /// What keeps the folder, as it stands, from reaching every agent. It quotes no file's content.
    pub(crate) fn fault(&self) -> Option<String> {
        let in_force = self.in_force.borrow().clone();
        if let Some(cause) = &in_force.broken {
            return Some(cause.to_string());
        }
        if let Err(cause) = in_force.layers.check_sizes() {
            return Some(cause.to_string());
        }
        if in_force.tags_overdue() {
            return Some(Withheld::TagsOverdue.to_string());
        }
        self.refused.lock().iter().find_map(|&node| {
            let cause = in_force.of_node(node).err()?;
            Some(format!("node {node} gets no config: {cause}"))
        })
    }
}
