//! Following the folder and the tags, and deciding when a change takes force.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use axum::body::Bytes;
use dispatch_queries::{NodeId, NodeRegistry, TagHolders};
use tokio::{
    sync::watch::{Receiver, Sender},
    task::spawn_blocking,
    time::{Instant, sleep, timeout},
};

use super::{Withheld, folder::Snapshot, layers::Layers};
use crate::{limits, output::causes, telemetry::throttled_warning, wire::paths::OtherServer};

/// How many looks in a row must agree. One alone may catch a save or a checkout half done.
const LOOKS_TO_SETTLE: u32 = 2;
/// The same when a file has gone. That parses well, and would take queries off agents.
const LOOKS_TO_REMOVE: u32 = 15;
/// The tags in memory are used for this many looks after they were last checked, and the grace.
const LOOKS_TO_KEEP_TAGS: u32 = 5;
const TAGS_GRACE: Duration = Duration::from_secs(30);

/// Whether to hold the nodes' tags in memory. Only agents' polls need them there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tags {
    Follow,
    Ignore,
}

/// Files and their tags' nodes take force together, so no node misses a file that is for it.
#[derive(Clone, Debug)]
pub(super) struct InForce {
    pub(super) layers: Arc<Layers>,
    /// `None` if no tag is followed.
    pub(super) holders: Option<TagHolders>,
    /// `None` if no tag is followed.
    tags_expire: Option<Instant>,
    /// Why the folder, as it stands, is not what is in force.
    pub(super) broken: Option<Arc<str>>,
}

impl InForce {
    pub(super) fn of_node(&self, node: NodeId) -> Result<Bytes, Withheld> {
        self.layers
            .merged(|tag| self.holders.as_ref().is_some_and(|holders| holders.has(tag, node)))
    }

    pub(super) fn tags_overdue(&self) -> bool {
        self.tags_expire.is_some_and(|expiry| Instant::now() > expiry)
    }
}

pub(super) struct Watcher {
    folder: PathBuf,
    also_served: Vec<OtherServer>,
    /// `None` if tags are ignored.
    registry: Option<NodeRegistry>,
    look_every: Duration,
    settling: Settling,
    in_force: Sender<InForce>,
}

impl Watcher {
    pub(super) async fn start(
        folder: &Path,
        also_served: &[OtherServer],
        registry: &NodeRegistry,
        tags: Tags,
        max_staleness: Duration,
    ) -> Result<Self> {
        let snapshot = Snapshot::take(folder);
        let layers = Arc::new(Layers::parse(&snapshot, also_served)?);
        layers.check_sizes()?;
        let first = Arc::clone(&layers);
        let watcher = Self {
            folder: folder.to_owned(),
            also_served: also_served.to_vec(),
            registry: (tags == Tags::Follow).then(|| registry.clone()),
            look_every: max_staleness * 2 / 5,
            settling: Settling::new(snapshot),
            in_force: Sender::new(InForce {
                layers,
                holders: None,
                tags_expire: None,
                broken: None,
            }),
        };
        watcher.put_in_force(&first).await?;
        announce(&first);
        Ok(watcher)
    }

    pub(super) fn subscribe(&self) -> Receiver<InForce> {
        self.in_force.subscribe()
    }

    pub(super) async fn run(mut self) {
        let mut parsed = None;
        loop {
            sleep(self.look_every).await;
            let folder = self.folder.clone();
            let Ok(snapshot) = spawn_blocking(move || Snapshot::take(&folder)).await else {
                return;
            };
            match self.settling.see(snapshot) {
                ..LOOKS_TO_SETTLE => parsed = None,
                LOOKS_TO_SETTLE => parsed = self.parse().await,
                _ => {}
            }
            let outcome = match parsed.as_ref().filter(|_| self.settling.may_take_force()) {
                Some(layers) => self.put_in_force(layers).await.map(|()| {
                    parsed.take().inspect(|layers| announce(layers));
                    self.settling.take_force();
                }),
                // This costs no statement unless a tag has changed.
                None => {
                    let layers = Arc::clone(&self.in_force.borrow().layers);
                    self.put_in_force(&layers).await
                }
            };
            if let Err(error) = outcome {
                throttled_warning!(error = causes(&error), "cannot update the agents' config");
            }
        }
    }

    async fn parse(&self) -> Option<Arc<Layers>> {
        let snapshot = Arc::clone(&self.settling.seen);
        let also_served = self.also_served.clone();
        let parsed = spawn_blocking(move || Layers::parse(&snapshot, &also_served)).await.ok()?;
        let broken = parsed.as_ref().err().map(|error| Arc::<str>::from(error.to_string()));
        if let Some(error) = broken.as_deref() {
            tracing::error!(error, "the agents' config is broken, so the last good one stays");
        }
        self.in_force.send_modify(|in_force| in_force.broken = broken);
        parsed.ok().map(Arc::new)
    }

    /// Brings the nodes of these files' tags up to date, and then serves both.
    async fn put_in_force(&self, layers: &Arc<Layers>) -> Result<()> {
        let tags: Vec<_> = layers.tags().collect();
        let mut holders = None;
        let mut tags_expire = None;
        if let Some(registry) = self.registry.as_ref().filter(|_| !tags.is_empty()) {
            tags_expire = Some(Instant::now() + self.look_every * LOOKS_TO_KEEP_TAGS + TAGS_GRACE);
            let earlier = self.in_force.borrow().holders.clone();
            let read = registry.tag_holders(&tags, earlier.as_ref());
            let read = timeout(limits::API_READ_TIME, read).await;
            let read = read.context("the database did not answer in time")?;
            holders = Some(read.context("cannot read the nodes' tags")?);
        }
        self.in_force.send_modify(|in_force| {
            in_force.layers = Arc::clone(layers);
            in_force.holders = holders;
            in_force.tags_expire = tags_expire;
        });
        Ok(())
    }
}

fn announce(layers: &Layers) {
    tracing::info!(tags = ?layers.tags().collect::<Vec<_>>(), "loaded the agents' config");
    for warning in layers.warnings() {
        tracing::warn!(warning, "part of the agents' config may not do what was meant");
    }
    if let Err(error) = layers.check_sizes() {
        tracing::error!(%error, "a config is too large, so its nodes keep the one that they have");
    }
}

/// Counts how long the folder has looked the same.
struct Settling {
    in_force: Arc<Snapshot>,
    seen: Arc<Snapshot>,
    looks: u32,
}

impl Settling {
    fn new(snapshot: Snapshot) -> Self {
        let seen = Arc::new(snapshot);
        Self { in_force: Arc::clone(&seen), seen, looks: LOOKS_TO_SETTLE }
    }

    /// Returns how many looks in a row have shown this.
    fn see(&mut self, snapshot: Snapshot) -> u32 {
        if snapshot != *self.seen {
            self.seen = Arc::new(snapshot);
            self.looks = 0;
        }
        self.looks = self.looks.saturating_add(1);
        self.looks
    }

    fn may_take_force(&self) -> bool {
        let removes = self.seen.lacks_a_file_of(&self.in_force);
        self.looks >= if removes { LOOKS_TO_REMOVE } else { LOOKS_TO_SETTLE }
    }

    fn take_force(&mut self) {
        self.in_force = Arc::clone(&self.seen);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_must_last_two_looks_and_a_removal_fifteen() {
        let with = |text| Snapshot::of(&[("default.json", text), ("tags/web.json", "{}")]);
        let without = Snapshot::of(&[("default.json", "new")]);
        let mut settling = Settling::new(with("old"));
        let mut holds_after = |snapshot: &Snapshot, looks| {
            (0..looks).for_each(|_| _ = settling.see(snapshot.clone()));
            settling.may_take_force()
        };
        assert!(!holds_after(&with("half"), 1));
        assert!(!holds_after(&with("new"), 1));
        assert!(holds_after(&with("new"), 1));

        assert!(!holds_after(&without, 14));
        assert!(!holds_after(&with("new"), 1));
        assert!(!holds_after(&without, 14));
        assert!(holds_after(&without, 1));
    }
}
