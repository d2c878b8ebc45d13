//! The agents' config: a folder of files, merged for each node by its tags.
//!
//! The files and the tags are both held in memory, so a poll touches no disk, and no database
//! unless its node has only just enrolled.

mod folder;
mod layers;
mod merge;
mod parse;
mod scheduled;
mod text;
mod watch;

use std::{fmt, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::body::Bytes;
use dispatch_queries::{NodeId, NodeRegistry};
use tokio::sync::watch::Receiver;
use tokio_util::task::AbortOnDropHandle;
pub(crate) use watch::Tags;
use watch::{InForce, Watcher};

/// Why there is no config to give.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Withheld {
    /// The nodes' tags could not be read lately, so they may have changed.
    TagsOverdue,
    /// An agent would drop its schedule, and then refuse this. The text names the files.
    TooLarge(Arc<str>),
}

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TagsOverdue => "the nodes' tags cannot be read",
            Self::TooLarge(cause) => cause,
        })
    }
}

/// The config in force. It follows the folder and the tags until it is dropped.
#[derive(Debug)]
pub(crate) struct AgentConfig {
    in_force: Receiver<InForce>,
    _watcher: AbortOnDropHandle<()>,
}

impl AgentConfig {
    /// Fails if any file is broken. Every period is a multiple of `max_staleness`.
    pub(crate) async fn start(
        folder: &Path,
        registry: &NodeRegistry,
        tags: Tags,
        max_staleness: Duration,
    ) -> Result<Self> {
        let watcher = Watcher::start(folder, registry, tags, max_staleness).await;
        let watcher =
            watcher.with_context(|| format!("cannot use --agent-config {}", folder.display()))?;
        let in_force = watcher.subscribe();
        Ok(Self { in_force, _watcher: AbortOnDropHandle::new(tokio::spawn(watcher.run())) })
    }

    /// The JSON for a node, by the tags in memory. `None` if its key may be newer than those, so
    /// that they may lack the tags of its enrol secret.
    pub(crate) fn of_node(&self, node: NodeId, key: &str) -> Option<Result<Bytes, Withheld>> {
        let in_force = self.in_force.borrow().clone();
        if in_force.tags_overdue() {
            return Some(Err(Withheld::TagsOverdue));
        }
        match &in_force.holders {
            None => Some(in_force.layers.merged(|_| false)),
            Some(holders) if holders.covers(key) => {
                Some(in_force.layers.merged(|tag| holders.has(tag, node)))
            }
            Some(_) => None,
        }
    }

    /// The JSON for a node that has these tags.
    pub(crate) fn of_tags(&self, tags: &[String]) -> Result<Bytes, Withheld> {
        let layers = Arc::clone(&self.in_force.borrow().layers);
        layers.merged(|tag| tags.iter().any(|own| own == tag))
    }

    /// What keeps the folder, as it stands, from reaching every agent. It quotes no file's content.
    pub(crate) fn fault(&self) -> Option<String> {
        let in_force = self.in_force.borrow();
        let in_files = in_force.broken.as_deref().or(in_force.layers.too_large()).map(Into::into);
        in_files.or_else(|| in_force.tags_overdue().then(|| Withheld::TagsOverdue.to_string()))
    }
}
