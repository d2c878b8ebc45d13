//! Repair: replays invalidations from the database, so that no lost one hides work for long.
//!
//! A catch-up covers the work created since the last one, and a sweep covers all pending work.
//! Each is a task of its own, so a long sweep cannot make the catch-up overdue.
//! For a store without revisions, the catch-up covers all pending work, and there is no sweep.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use futures_util::{Stream, TryStreamExt, stream};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};

use super::{
    passes::{Pass, Passes},
    shared::{Oversight, PAGES_IN_FLIGHT, Shared},
    slow_scans::SlowScans,
    waiters::WokenBy,
};
use crate::{
    CacheError, DispatchCache, Error, NodeId, Revision, WorkSource,
    task::{Background, Restarts, background},
};

/// A pass stopped early. The reason has been logged.
struct Unfinished;

impl From<Error> for Unfinished {
    fn from(_: Error) -> Self {
        Self
    }
}

impl From<CacheError> for Unfinished {
    fn from(_: CacheError) -> Self {
        Self
    }
}

/// Starts the tasks, and waits a bounded time for the first attempt of each.
pub(super) async fn start<C: DispatchCache, Db: WorkSource>(
    shared: &Arc<Shared<C, Db>>,
) -> Vec<Background> {
    let (starting, mut started) = mpsc::channel(1);
    let task = |name| Task {
        shared: Arc::clone(shared),
        restarts: Restarts::of(name),
        starting: Some(starting.clone()),
    };
    let mut tasks = vec![background(task("catch_up").catch_ups())];
    if shared.settings.uses_revisions::<Db>() {
        tasks.push(background(task("sweep").sweeps()));
    }
    drop(starting);
    _ = timeout(shared.settings.max_staleness, started.recv()).await;
    tasks
}

struct Task<C, Db> {
    shared: Arc<Shared<C, Db>>,
    restarts: Restarts,
    /// Dropped after the first attempt.
    starting: Option<mpsc::Sender<()>>,
}

impl<C: DispatchCache, Db: WorkSource> Task<C, Db> {
    fn passes(&self) -> &Passes {
        &self.shared.oversight().passes
    }

    async fn catch_ups(mut self) {
        let (mut seen, mut slow_scans) = (None, SlowScans::default());
        loop {
            let began = Instant::now();
            _ = self.attempt(&self.passes().catch_up, began, self.catch_up(&mut seen)).await;
            slow_scans.note(&self.shared, &self.passes().catch_up, began);
            self.starting = None;
            self.shared.lookout.pause_until(began + self.passes().catch_up.period).await;
        }
    }

    /// `seen` is how far the last finished catch-up got.
    async fn catch_up(&self, seen: &mut Option<Revision>) -> Result<(), Unfinished> {
        let Oversight { passes: Passes { catch_up, .. }, watch, allowance, .. } =
            self.shared.oversight();
        if !self.shared.settings.uses_revisions::<Db>() {
            return self.sweep(catch_up).await;
        }
        let invalidated = allowance.take_invalidated();
        // Read before the scan, which could miss a revision that committed while it ran.
        let newest = self.shared.read(self.shared.store.read_revision()).await?;
        if Some(newest) < *seen {
            tracing::warn!(?seen, ?newest, "the database went back in time; repair starts over");
            *seen = None;
        }
        // The first starts from zero: the cache may hold markers from before this engine started.
        let since = seen.unwrap_or(Revision::ZERO);
        if newest > since {
            let listed = self.invalidate_since(since, catch_up, |keys| watch.clear(keys)).await?;
            if seen.is_some() {
                allowance.earn(listed, invalidated);
            }
        }
        *seen = Some(newest.max(since));
        Ok(())
    }

    async fn sweeps(mut self) {
        let shared = Arc::clone(&self.shared);
        let Some(sweep) = &shared.oversight().passes.sweep else { return };
        let period = sweep.period;
        let shortest_pause = self.passes().catch_up.period.min(period);
        let mut pause = shortest_pause;
        loop {
            let began = Instant::now();
            let outcome = self.attempt(sweep, began, self.sweep(sweep)).await;
            self.starting = None;

            let (ended, due) = (Instant::now(), began + period);
            if outcome.is_err() {
                sleep(shortest_pause).await;
            } else if timeout_at(due, self.shared.cache_returned.notified()).await.is_ok() {
                // Sweep early, but not without end for a cache that keeps flapping.
                sleep_until(due.min(ended + pause)).await;
                pause = period.min(pause * 2);
            } else {
                pause = shortest_pause;
            }
        }
    }

    async fn sweep(&self, pass: &Pass) -> Result<(), Unfinished> {
        let watch = &self.shared.oversight().watch;
        self.invalidate_since(Revision::ZERO, pass, |keys| watch.swept(keys)).await.map(drop)
    }

    /// Invalidates every node that has pending work from a revision after `since`, and counts them.
    async fn invalidate_since(
        &self,
        since: Revision,
        pass: &Pass,
        after_page: impl Fn(&[NodeId]) + Sync,
    ) -> Result<usize, Unfinished> {
        let nodes = AtomicUsize::new(0);
        let invalidate = async |keys: Vec<NodeId>| {
            self.shared.invalidate(&keys).await?;
            self.shared.waiters.wake(&keys, WokenBy::Scan);
            after_page(&keys);
            nodes.fetch_add(keys.len(), Relaxed);
            pass.meters.nodes.increment(keys.len() as u64);
            Ok(())
        };
        // The database reads on while the cache deletes.
        let pages = self.pages_since(since, pass);
        pages.try_for_each_concurrent(PAGES_IN_FLIGHT, invalidate).await?;
        Ok(nodes.into_inner())
    }

    fn pages_since(
        &self,
        since: Revision,
        pass: &Pass,
    ) -> impl Stream<Item = Result<Vec<NodeId>, Unfinished>> {
        let Shared { store, settings, .. } = &*self.shared;
        // The state is where the next page starts, if there is one.
        stream::try_unfold(Some(None), move |start| async move {
            let Some(after) = start else { return Ok(None) };
            let _turn = pass.connection.lock().await;
            let page =
                self.shared.read(store.read_scan_page(since, after, settings.page_size)).await?;
            if page.next.is_some() {
                self.passes().publish_lag();
            }
            Ok(Some((page.keys, page.next.map(Some))))
        })
    }

    /// Runs one pass, and records how it went.
    async fn attempt(
        &self,
        pass: &Pass,
        began: Instant,
        work: impl Future<Output = Result<(), Unfinished>>,
    ) -> Result<(), Unfinished> {
        let outcome = self.restarts.despite_panic(work).await.unwrap_or(Err(Unfinished));
        match outcome {
            Ok(()) => pass.trust.renew(began),
            Err(Unfinished) => pass.meters.failures.increment(1),
        }
        self.passes().publish_lag();
        outcome
    }
}
