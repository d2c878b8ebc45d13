//! The lookout: finds the work of sleeping waiters that no writer in this engine has announced.
//!
//! It listens on the wake channel, if there is one. And it stands in for repair, whose passes wake
//! the nodes that they list, when the engine has none or a failing cache holds it back. Its scans
//! are repair's without the deletes, so the cache cannot delay them.

use std::{
    sync::{
        Arc, Once,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{
    sync::{MutexGuard, Notify},
    time::{Instant, sleep, sleep_until, timeout_at},
};

use super::{settings::Settings, shared::Shared, waiters::WokenBy};
use crate::{
    DispatchCache, Error, NodeId, Revision, Wake, WakeChannel, WorkSource,
    task::{Background, Restarts, background},
    trust::Trust,
};

/// The engine's way to the other instances, if it was given one.
pub(super) type Channel = Option<Arc<dyn WakeChannel>>;

pub(super) struct Lookout {
    channel: Channel,
    started: AtomicBool,
    /// A waiter has taken a marker's word since the last scan began. That marker may be hiding
    /// work which an earlier scan listed, so the next scan must list all work.
    believed_marker: AtomicBool,
    /// Brings the next catch-up forward: repair's, or in an engine without repair the lookout's.
    hurry: Notify,
    /// The time between two scans.
    period: Duration,
    /// Holds while the lookout's own scans keep the bound.
    trust: Trust,
    suggested_a_channel: Once,
}

impl Lookout {
    pub(super) fn new(settings: &Settings, channel: Channel) -> Self {
        Self {
            channel,
            started: AtomicBool::new(false),
            believed_marker: AtomicBool::new(false),
            hurry: Notify::new(),
            period: settings.max_staleness.min(settings.heal_within) * 2 / 5,
            trust: Trust::new(settings.max_staleness, Instant::now()),
            suggested_a_channel: Once::new(),
        }
    }

    pub(super) fn has_started(&self) -> bool {
        self.started.load(SeqCst)
    }

    pub(super) fn note_believed_marker(&self) {
        self.believed_marker.store(true, SeqCst);
    }

    /// Tells the other instances of these nodes. Their markers must have been deleted first, or a
    /// waiter could enter after the wake and still believe one.
    pub(super) fn tell_others(&self, keys: &[NodeId]) {
        if let Some(channel) = self.channel.as_ref().filter(|_| !keys.is_empty()) {
            channel.send(keys);
        }
    }

    /// Sleeps until the next catch-up is due, or until the channel asks for it.
    pub(super) async fn pause_until(&self, due: Instant) {
        _ = timeout_at(due, self.hurry.notified()).await;
    }
}

/// Starts the tasks, unless they have been started.
pub(super) fn start<C: DispatchCache, Db: WorkSource>(
    shared: &Arc<Shared<C, Db>>,
) -> Vec<Background> {
    if shared.lookout.started.swap(true, SeqCst) {
        return Vec::new();
    }
    let scans = Scans { shared: Arc::clone(shared), seen: None, swept: Instant::now() };
    let listener =
        shared.lookout.channel.clone().map(|channel| listen(Arc::clone(shared), channel));
    std::iter::once(background(scans.run())).chain(listener.map(background)).collect()
}

/// Fails if the database has kept the engine from learning that a waiter still has no work.
pub(super) fn vouch<C, Db>(shared: &Shared<C, Db>, waiting_since: Instant) -> Result<(), Error> {
    let (now, bound) = (Instant::now(), shared.settings.max_staleness);
    let has_looked = now - waiting_since < bound
        || shared.lookout.trust.holds(now)
        || shared.oversight.as_ref().is_some_and(|repair| repair.passes.catch_up.trust.holds(now));
    if has_looked || !shared.read_outage.is_failing() {
        return Ok(());
    }
    Err(Error::database(format!("no scan for new work has succeeded in the last {bound:?}")))
}

/// A scan has found a waiter's work, which no writer announced.
pub(super) fn suggest_a_channel<C, Db: WorkSource>(shared: &Shared<C, Db>) {
    // A store without revisions is meant for writers that announce nothing.
    if shared.lookout.channel.is_none() && Db::HAS_REVISIONS {
        shared.lookout.suggested_a_channel.call_once(|| {
            tracing::info!(
                "a waiter got work from another process, which can take up to max_staleness. \
                Instances that share Redis wake each other at once with QueriesBuilder::wake_through"
            );
        });
    }
}

async fn listen<C: DispatchCache, Db: WorkSource>(
    shared: Arc<Shared<C, Db>>,
    channel: Arc<dyn WakeChannel>,
) {
    let hear = |wake| match wake {
        Wake::Nodes(keys) => shared.waiters.wake(&keys, WokenBy::Writer),
        _ if shared.waiters.is_empty() => {}
        _ => shared.lookout.hurry.notify_one(),
    };
    let restarts = Restarts::of("wake_channel");
    while restarts.despite_panic(channel.listen(&hear)).await.is_none() {
        sleep(shared.lookout.period).await;
    }
}

struct Scans<C, Db> {
    shared: Arc<Shared<C, Db>>,
    /// How far the last finished scan got. `None` makes the next list all work.
    seen: Option<Revision>,
    /// When the last scan of all work began.
    swept: Instant,
}

impl<C: DispatchCache, Db: WorkSource> Scans<C, Db> {
    async fn run(mut self) {
        let (shared, restarts) = (Arc::clone(&self.shared), Restarts::of("lookout"));
        let period = shared.lookout.period;
        let mut due = Instant::now() + period;
        loop {
            match shared.oversight {
                Some(_) => sleep_until(due).await,
                None => shared.lookout.pause_until(due).await,
            }
            let began = Instant::now();
            if !self.is_needed(began) {
                due = began + period / 4;
                continue;
            }
            // A read that fails has been logged, and the next scan covers what this one missed.
            if let Some(Ok(())) = restarts.despite_panic(self.scan(began)).await {
                shared.lookout.trust.renew(began);
            }
            due = began + period;
        }
    }

    fn is_needed(&self, now: Instant) -> bool {
        let repair_needs_help = self.shared.oversight.as_ref().is_none_or(|repair| {
            let passes = &repair.passes;
            std::iter::once(&passes.catch_up).chain(&passes.sweep).any(|pass| {
                // A pass that is waiting for the database would only be slowed by a second scan.
                pass.trust.lag(now) >= pass.period * 3 / 2 && pass.connection.try_lock().is_ok()
            })
        });
        repair_needs_help && !self.shared.waiters.is_empty()
    }

    async fn scan(&mut self, began: Instant) -> Result<(), Error> {
        let shared = &*self.shared;
        let Shared { store, settings, lookout, .. } = shared;
        if lookout.believed_marker.swap(false, SeqCst)
            || began - self.swept >= settings.heal_within / 2
        {
            self.seen = None;
        }
        if !settings.uses_revisions::<Db>() {
            return self.wake_since(Revision::ZERO).await;
        }
        // Read before the pages, which could miss a revision that committed meanwhile.
        let newest = shared.read(store.read_revision()).await?;
        match self.seen {
            Some(seen) if seen == newest => {}
            Some(seen) if seen < newest => self.wake_since(seen).await?,
            // The database has gone back in time, if this is not the first.
            _ => {
                self.wake_since(Revision::ZERO).await?;
                self.swept = began;
            }
        }
        self.seen = Some(newest);
        Ok(())
    }

    async fn wake_since(&self, since: Revision) -> Result<(), Error> {
        let Shared { store, settings, waiters, .. } = &*self.shared;
        let mut after = None;
        loop {
            let turn = self.connection().await;
            let page =
                self.shared.read(store.read_scan_page(since, after, settings.page_size)).await?;
            drop(turn);
            waiters.wake(&page.keys, WokenBy::Scan);
            let Some(next) = page.next else { return Ok(()) };
            after = Some(next);
        }
    }

    /// A store keeps few connections for repair, so this takes turns with the catch-up for one.
    async fn connection(&self) -> Option<MutexGuard<'_, ()>> {
        Some(self.shared.oversight.as_ref()?.passes.catch_up.connection.lock().await)
    }
}
