//! The audit: looks for markers that hide work past the bounds, which repair cannot prevent if a
//! store breaks its contract or the cache is shared by mistake.
//!
//! It finds suspects in two ways. It reads the database for a sample of the nodes that hit. And it
//! scans from below revision zero, and waits for a hit on any node that this lists. The
//! [watch](super::watch) holds the evidence.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::{
    meters,
    shared::{Oversight, Shared},
    waiters::WokenBy,
    watch::{Cause, LARGEST_SAMPLE, Look},
};
use crate::{
    DispatchCache, NodeId, Revision, WorkSource, defaults,
    task::{Background, Restarts, background},
};

/// A round lasts as long as the longer bound, on average, and draws one sample.
const STEPS_IN_A_ROUND: u32 = 4;
const STEPS_BETWEEN_SCANS: u32 = 2 * STEPS_IN_A_ROUND;
/// For so many rounds, a wrong marker shows in health and its cause is not logged again.
const ROUNDS_REMEMBERED: u32 = 10;
/// Finds the work of a writer that left its revision at zero, which repair passes over.
const BELOW_ZERO: Revision = Revision::new(-1);

pub(super) fn start<C: DispatchCache, Db: WorkSource>(shared: &Arc<Shared<C, Db>>) -> Background {
    let audit = Audit {
        shared: Arc::clone(shared),
        wrong_markers: meters::wrong_markers(),
        cursor: None,
        scan_from: BELOW_ZERO,
        warned: BTreeMap::new(),
    };
    background(audit.run(Restarts::of("audit")))
}

struct Audit<C, Db: WorkSource> {
    shared: Arc<Shared<C, Db>>,
    wrong_markers: metrics::Counter,
    /// Each scan reads one page, and the next goes on from there.
    cursor: Option<Db::ScanCursor>,
    scan_from: Revision,
    warned: BTreeMap<Cause, Instant>,
}

impl<C: DispatchCache, Db: WorkSource> Audit<C, Db> {
    async fn run(mut self, restarts: Restarts) {
        let pause = self.shared.settings.longest_bound() / STEPS_IN_A_ROUND;
        for step in (1..=STEPS_BETWEEN_SCANS).cycle() {
            // Uneven, so that it cannot keep in step with work that comes by the clock.
            sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
            restarts.despite_panic(self.step(step)).await;
        }
    }

    async fn step(&mut self, step: u32) {
        let shared = Arc::clone(&self.shared);
        let Oversight { watch, allowance, .. } = shared.oversight();
        if shared.repair_is_overdue(Instant::now()) {
            return watch.start_over();
        }
        if step.is_multiple_of(STEPS_IN_A_ROUND) {
            // A store without revisions is one of ours, where reads made at once share a statement.
            let count = if shared.settings.uses_revisions::<Db>() {
                allowance.spend(LARGEST_SAMPLE)
            } else {
                LARGEST_SAMPLE
            };
            watch.draw_sample(count);
        }

        let looks = watch.looks();
        let answers = join_all(looks.iter().map(|look| finds_work(&shared, look))).await;
        let (mut wrong, mut new_suspects) = (Vec::new(), false);
        for (look, found_work) in looks.iter().zip(answers) {
            if found_work {
                new_suspects |= look.first;
                wrong.extend(watch.found_work(look).map(|cause| (look.key, cause)));
            } else {
                watch.clear(&[look.key]);
            }
        }
        self.report(&wrong).await;

        // For a new suspect, the scan tells one cause from another.
        if step == STEPS_BETWEEN_SCANS || new_suspects {
            watch.listed(&self.scan().await);
        }
    }

    async fn scan(&mut self) -> Vec<NodeId> {
        let resumed = self.cursor.is_some();
        let page = self.next_page().await;
        if page.is_empty() && resumed { self.next_page().await } else { page }
    }

    async fn next_page(&mut self) -> Vec<NodeId> {
        let shared = &self.shared;
        // A store keeps two connections for repair, so this takes turns with the sweep for one.
        let _turn = match &shared.oversight().passes.sweep {
            Some(sweep) => Some(sweep.connection.lock().await),
            None => None,
        };
        // The contract lets a store refuse a revision below zero. So the scan after one that
        // fails, or panics, starts from zero.
        let since = std::mem::replace(&mut self.scan_from, Revision::ZERO);
        let limit = shared.settings.page_size.min(defaults::PAGE_SIZE);
        let page = shared.store.read_scan_page(since, self.cursor.take(), limit);
        let Ok(page) = shared.within_timeout(page).await else { return Vec::new() };
        self.scan_from = BELOW_ZERO;
        self.cursor = page.next;
        page.keys
    }

    async fn report(&mut self, wrong: &[(NodeId, Cause)]) {
        if wrong.is_empty() {
            return;
        }
        let (now, remembered) = (Instant::now(), self.remembered());
        self.wrong_markers.increment(wrong.len() as u64);
        self.shared.oversight().show_wrong_markers_until(now + remembered);
        for &(key, cause) in wrong {
            if self.warned.get(&cause).is_none_or(|&warned| now - warned >= remembered) {
                self.warned.insert(cause, now);
                let likely_cause = explain(cause);
                tracing::warn!(%key, likely_cause, "a marker hid work past the bounds");
            }
        }
        let keys: Vec<_> = wrong.iter().map(|(key, _)| *key).collect();
        // A failure has been logged, and a marker that remains is found again.
        _ = self.shared.invalidate(&keys).await;
        self.shared.waiters.wake(&keys, WokenBy::Scan);
    }

    fn remembered(&self) -> Duration {
        self.shared.settings.longest_bound() * ROUNDS_REMEMBERED
    }
}

/// A read that fails is no evidence. Nor is it the audit's place to report it.
async fn finds_work<C: DispatchCache, Db: WorkSource>(shared: &Shared<C, Db>, look: &Look) -> bool {
    let node: &Db::Node = look.node.downcast_ref().expect("a node of this engine's store");
    let work = shared.within_timeout(shared.store.read_work(node.clone())).await;
    work.is_ok_and(|work| !work.is_empty())
}

fn explain(cause: Cause) -> &'static str {
    match cause {
        Cause::NeverListed => {
            "the scan does not list a node that a check-in finds work for: \
            their conditions differ, or the work's revision is null"
        }
        Cause::NoRevision => "the work has revision zero: its writer does not raise the counter",
        Cause::StoredAgain => {
            "the marker comes back after each repair: an engine on another database shares \
            this cache and prefix, or one reads from a replica"
        }
    }
}
