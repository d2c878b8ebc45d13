//! How far repair has got, which decides whether the busy list and markers are believed.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{meters::PassMeters, settings::Settings};
use crate::{source::CatchUp, task::Outage};

pub(super) struct Passes {
    kind: CatchUp,
    pub(super) catch_up: Pass,
    /// `None` if every catch-up is a sweep.
    pub(super) sweep: Option<Pass>,
    origin: Instant,
    progress: Mutex<Progress>,
    /// What follows from `progress`, in nanoseconds after `origin`, for a hit to read with no lock.
    /// It runs out by itself, so a pass that stalls or dies can only cost reads.
    believed_until: AtomicU64,
    overdue: Outage,
}

pub(super) struct Pass {
    /// How long after it began a finished pass still counts.
    pub(super) bound: Duration,
    pub(super) period: Duration,
    /// Whether it goes on from the last, and so would only have more to do after a rest.
    pub(super) is_incremental: bool,
    pub(super) is_resting: AtomicBool,
    pub(super) meters: PassMeters,
}

/// A pass counts from when it began, since it may have missed anything later.
#[derive(Clone, Copy, Default)]
struct Progress {
    caught_up: Option<Instant>,
    swept: Option<Instant>,
    /// Only a catch-up that began after this counts.
    unlisted_work_at: Option<Instant>,
    /// When catch-ups that look only a little way back took up again after a gap.
    resumed: Option<Instant>,
    wrong_until: Option<Instant>,
    stopped: bool,
}

impl Passes {
    pub(super) fn new(settings: &Settings, kind: CatchUp) -> Self {
        let pass = |name, bound, period, is_incremental| Pass {
            bound,
            period,
            is_incremental,
            is_resting: AtomicBool::new(false),
            meters: PassMeters::new(name),
        };
        let heal_within = settings.heal_within;
        let has_sweep = kind != CatchUp::Sweep;
        // With no sweep, the catch-up keeps both promises.
        let bound = if has_sweep { settings.max_staleness } else { settings.shortest_bound() };
        Self {
            kind,
            catch_up: pass("catch_up", bound, bound * 2 / 5, kind == CatchUp::Revisions),
            sweep: has_sweep.then(|| pass("sweep", heal_within, heal_within / 2, false)),
            origin: Instant::now(),
            progress: Mutex::default(),
            believed_until: AtomicU64::new(0),
            overdue: Outage::new("repair"),
        }
    }

    /// Whether a node that is not on the busy list can be taken to have no work.
    #[inline]
    pub(super) fn are_believed(&self, now: Instant) -> bool {
        self.nanoseconds(now) < self.believed_until.load(SeqCst)
    }

    pub(super) fn are_overdue(&self) -> bool {
        self.overdue_at(&self.progress.lock()).is_none_or(|overdue| overdue <= Instant::now())
    }

    pub(super) fn are_wrong(&self) -> bool {
        self.progress.lock().is_wrong()
    }

    pub(super) fn are_too_slow(&self) -> bool {
        std::iter::once(&self.catch_up).chain(&self.sweep).any(|pass| pass.is_resting.load(SeqCst))
    }

    /// Whether catch-ups may have missed work, in a gap that no sweep has covered yet.
    pub(super) fn need_a_sweep(&self) -> bool {
        self.has_gap(&self.progress.lock())
    }

    pub(super) fn have_swept_since(&self, moment: Instant) -> bool {
        self.progress.lock().swept > Some(moment)
    }

    pub(super) fn caught_up(&self, began: Instant) {
        self.update(|progress| {
            let now = Instant::now();
            let lapsed = progress.caught_up.is_none_or(|last| last + self.catch_up.bound <= now);
            match self.kind {
                CatchUp::Sweep => progress.swept = Some(began),
                CatchUp::Recent if lapsed => progress.resumed = Some(now),
                CatchUp::Recent | CatchUp::Revisions => {}
            }
            progress.caught_up = Some(began);
        });
    }

    pub(super) fn swept(&self, began: Instant) {
        self.update(|progress| progress.swept = Some(began));
    }

    /// Some node has work, and could not be listed.
    pub(super) fn await_catch_up(&self) {
        self.update(|progress| progress.unlisted_work_at = Some(Instant::now()));
    }

    /// The store's scans have been shown to leave out work.
    pub(super) fn disbelieve_for(&self, time: Duration) {
        self.update(|progress| progress.wrong_until = Some(Instant::now() + time));
    }

    pub(super) fn stop(&self) {
        self.update(|progress| progress.stopped = true);
    }

    pub(super) fn publish_lag(&self) {
        let is_late = |pass: &Pass, began: Option<Instant>| {
            let lag = began.unwrap_or(self.origin).elapsed();
            pass.meters.lag.set(lag);
            lag >= pass.bound
        };
        let Progress { caught_up, swept, .. } = *self.progress.lock();
        let sweep_is_late = self.sweep.as_ref().is_some_and(|sweep| is_late(sweep, swept));
        if is_late(&self.catch_up, caught_up) || sweep_is_late {
            self.overdue.failed(&"a pass is overdue, so check-ins are reading the database");
        } else {
            self.overdue.succeeded();
        }
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = self.progress.lock();
        change(&mut progress);
        let until = self.overdue_at(&progress).filter(|_| !progress.is_wrong());
        self.believed_until.store(until.map_or(0, |until| self.nanoseconds(until)), SeqCst);
    }

    /// `None` if repair is overdue whatever the time.
    fn overdue_at(&self, progress: &Progress) -> Option<Instant> {
        if progress.stopped
            || progress.caught_up <= progress.unlisted_work_at
            || self.has_gap(progress)
        {
            return None;
        }
        let sweep = self.sweep.as_ref().unwrap_or(&self.catch_up);
        Some(Instant::min(progress.caught_up? + self.catch_up.bound, progress.swept? + sweep.bound))
    }

    /// The first catch-up after a gap looked back by its bound, and a sweep must cover the rest.
    fn has_gap(&self, progress: &Progress) -> bool {
        progress.swept.map(|began| began + self.catch_up.bound) < progress.resumed
    }

    #[inline]
    fn nanoseconds(&self, moment: Instant) -> u64 {
        (moment - self.origin).as_nanos().try_into().unwrap_or(u64::MAX)
    }
}

impl Progress {
    fn is_wrong(&self) -> bool {
        self.wrong_until > Some(Instant::now())
    }
}
