//! Following the folder and the tags, and deciding when a change takes force.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use dispatch_queries::{SqlStore, extension::Tables};
use tokio::{
    sync::watch::{Receiver, Sender},
    task::spawn_blocking,
    time::{Instant, sleep, timeout},
};

use super::{folder::Snapshot, layers::Layers, tagged::Tagged};
use crate::{limits, output::causes, telemetry::throttled_warning};

/// The tags are checked at every so many looks at the folder.
const LOOKS_FOR_TAGS: u32 = 5;
/// How many looks in a row must agree. One alone may catch a save or a checkout half done.
const LOOKS_TO_SETTLE: u32 = 2;
/// The same when a file has gone. That parses well, and would take queries off agents.
const LOOKS_TO_REMOVE: u32 = 15;
/// How late a check of the tags may be before those in memory are no longer used.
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
    pub(super) tagged: Arc<Tagged>,
    /// `None` if no tag is followed.
    tags_expire: Option<Instant>,
    /// The keys' revision when the tags were read, or `None` if no tag is followed.
    pub(super) enrolled_to: Option<i64>,
    /// Why the folder, as it stands, is not what is in force.
    pub(super) broken: Option<Arc<str>>,
}

impl InForce {
    pub(super) fn tags_overdue(&self) -> bool {
        self.tags_expire.is_some_and(|expiry| Instant::now() > expiry)
    }
}

pub(super) struct Watcher {
    folder: PathBuf,
    tables: Option<Tables>,
    look_every: Duration,
    settling: Settling,
    in_force: Sender<InForce>,
}

impl Watcher {
    pub(super) async fn start(
        folder: &Path,
        store: &SqlStore,
        tags: Tags,
        max_staleness: Duration,
    ) -> Result<Self> {
        let snapshot = Snapshot::take(folder);
        let layers = Arc::new(Layers::parse(&snapshot)?);
        if let Some(cause) = layers.too_large() {
            bail!("{cause}");
        }
        let (tagged, first) = (Arc::default(), Arc::clone(&layers));
        let watcher = Self {
            folder: folder.to_owned(),
            tables: (tags == Tags::Follow).then(|| Tables::of(store)),
            look_every: max_staleness * 2 / 5,
            settling: Settling::new(snapshot),
            in_force: Sender::new(InForce {
                layers,
                tagged,
                tags_expire: None,
                enrolled_to: None,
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
        for look in (0..LOOKS_FOR_TAGS).rev().cycle() {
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
                None if look == 0 => {
                    let layers = Arc::clone(&self.in_force.borrow().layers);
                    self.put_in_force(&layers).await
                }
                None => Ok(()),
            };
            if let Err(error) = outcome {
                throttled_warning!(error = causes(&error), "cannot update the agents' config");
            }
        }
    }

    async fn parse(&self) -> Option<Arc<Layers>> {
        let snapshot = Arc::clone(&self.settling.seen);
        let parsed = spawn_blocking(move || Layers::parse(&snapshot)).await.ok()?;
        let broken = parsed.as_ref().err().map(|error| Arc::<str>::from(error.to_string()));
        if let Some(error) = broken.as_deref() {
            tracing::error!(error, "the agents' config is broken, so the last good one stays");
        }
        self.in_force.send_modify(|in_force| in_force.broken = broken);
        parsed.ok().map(Arc::new)
    }

    /// Brings the nodes of these files' tags up to date, and then serves both.
    async fn put_in_force(&self, layers: &Arc<Layers>) -> Result<()> {
        let tags: Vec<_> = layers.tags().map(Into::into).collect();
        let (mut tagged, mut tags_expire) = (Arc::clone(&self.in_force.borrow().tagged), None);
        let mut enrolled_to = None;
        if let Some(tables) = self.tables.as_ref().filter(|_| !tags.is_empty()) {
            tags_expire = Some(Instant::now() + self.look_every * LOOKS_FOR_TAGS + TAGS_GRACE);
            let changed = timeout(limits::API_READ_TIME, tagged.changed(tables, &tags)).await;
            let changed = changed.context("the database did not answer in time")?;
            let (changed, key_revision) = changed.context("cannot read the nodes' tags")?;
            (tagged, enrolled_to) = (changed.map_or(tagged, Arc::new), Some(key_revision));
        }
        self.in_force.send_modify(|in_force| {
            let (layers, broken) = (Arc::clone(layers), in_force.broken.take());
            *in_force = InForce { layers, tagged, tags_expire, enrolled_to, broken };
        });
        Ok(())
    }
}

fn announce(layers: &Layers) {
    tracing::info!(tags = ?layers.tags().collect::<Vec<_>>(), "loaded the agents' config");
    if let Some(error) = layers.too_large() {
        tracing::error!(error, "a config is too large, so its nodes keep the one that they have");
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
            (self.seen, self.looks) = (Arc::new(snapshot), 0);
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
