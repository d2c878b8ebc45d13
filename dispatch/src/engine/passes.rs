//! How far repair has got, which decides whether the busy list and markers are believed.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{meters::PassMeters, settings::Settings};
use crate::{Error, source::CatchUp, task::Outage};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    CatchUp,
    Sweep,
}

pub(super) struct Passes {
    pub(super) store: CatchUp,
    /// The catch-up, and the sweep unless every catch-up is one.
    pub(super) all: Vec<Pass>,
    pub(super) catch_up_now: Notify,
    pub(super) sweep_now: Notify,
    origin: Instant,
    progress: Mutex<Progress>,
    /// What follows from `progress`, in nanoseconds after `origin`, for a hit to read with no lock.
    /// It runs out by itself, so a pass that stalls or dies can only cost reads.
    believed_until: AtomicU64,
    overdue: Outage,
}

pub(super) struct Pass {
    pub(super) kind: Kind,
    pub(super) name: &'static str,
    /// How long after it began a finished pass still counts.
    pub(super) bound: Duration,
    pub(super) period: Duration,
    pub(super) is_resting: AtomicBool,
    meters: PassMeters,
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
    pub(super) fn new(settings: &Settings, store: CatchUp) -> Self {
        let pass = |kind, name, bound, period| {
            let meters = PassMeters::new(name);
            Pass { kind, name, bound, period, is_resting: false.into(), meters }
        };
        let catch_up = |bound| pass(Kind::CatchUp, "catch_up", bound, bound * 2 / 5);
        let sweep = |bound| pass(Kind::Sweep, "sweep", bound, bound / 2);
        Self {
            store,
            all: match store {
                // It keeps both promises.
                CatchUp::Sweep => vec![catch_up(settings.shortest_bound())],
                _ => vec![catch_up(settings.max_staleness), sweep(settings.heal_within)],
            },
            catch_up_now: Notify::new(),
            sweep_now: Notify::new(),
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
        self.all.iter().any(|pass| pass.is_resting.load(SeqCst))
    }

    pub(super) fn have_caught_up_since(&self, moment: Instant) -> bool {
        self.progress.lock().caught_up > Some(moment)
    }

    pub(super) fn have_swept_since(&self, moment: Instant) -> bool {
        self.progress.lock().swept > Some(moment)
    }

    /// Records a pass that has ended, with the number of nodes that it listed.
    pub(super) fn record(&self, pass: &Pass, began: Instant, outcome: &Result<usize, Error>) {
        let Ok(nodes) = outcome else { return pass.meters.failures.increment(1) };
        pass.meters.nodes.increment(*nodes as u64);
        self.update(|progress| {
            if pass.kind == Kind::Sweep || self.store == CatchUp::Sweep {
                progress.swept = Some(began);
            }
            if pass.kind == Kind::CatchUp {
                let now = Instant::now();
                let last = progress.caught_up.replace(began);
                if self.store == CatchUp::Recent && last.is_none_or(|last| last + pass.bound <= now)
                {
                    progress.resumed = Some(now);
                }
                if self.has_gap(progress) {
                    self.sweep_now.notify_waiters();
                }
            }
        });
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
        let progress = *self.progress.lock();
        let mut is_late = false;
        for (pass, began) in self.all.iter().zip([progress.caught_up, progress.swept]) {
            let lag = began.unwrap_or(self.origin).elapsed();
            pass.meters.lag.set(lag);
            is_late |= lag >= pass.bound;
        }
        if is_late {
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
        let passes = self.all.iter().zip([progress.caught_up, progress.swept]);
        passes.map(|(pass, began)| Some(began? + pass.bound)).min()?
    }

    /// The first catch-up after a gap looked back by its bound, and a sweep must cover the rest.
    fn has_gap(&self, progress: &Progress) -> bool {
        progress.swept.map(|began| began + self.all[0].bound) < progress.resumed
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
