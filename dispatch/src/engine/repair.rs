//! Repair: keeps the busy list up to date with the database. It never calls the cache.
//!
//! A catch-up covers the work created since the last one, and a sweep covers all pending work.
//! Each is a task of its own, so a long sweep cannot make the catch-up overdue.

use std::sync::Arc;

use metrics::Gauge;
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    inner::{Inner, Repair},
    meters,
    pace::Pace,
    passes::{Pass, Passes},
    spot_check,
};
use crate::{
    DispatchCache, Error, WorkSource,
    task::{Background, Restarts, background},
};

/// Starts the tasks, and waits a bounded time for the first attempt of each pass.
pub(super) async fn start<C: DispatchCache, Db: WorkSource>(
    engine: &Arc<Inner<C, Db>>,
) -> Vec<Background> {
    let (starting, mut started) = mpsc::channel(1);
    let sweep_now = Arc::new(Notify::new());
    let task = |name| Task {
        engine: Arc::clone(engine),
        restarts: Restarts::of(name),
        pace: Pace::default(),
        sweep_now: Arc::clone(&sweep_now),
        busy_nodes: meters::busy_nodes(),
        starting: Some(starting.clone()),
    };
    let mut tasks = vec![background(task("catch_up").catch_ups())];
    if engine.repair().passes.sweep.is_some() {
        tasks.push(background(task("sweep").sweeps()));
    }
    tasks.push(background(upkeep(Arc::clone(engine))));
    tasks.push(spot_check::start(engine));
    drop(starting);
    _ = timeout(engine.settings.max_staleness, started.recv()).await;
    tasks
}

/// What must go on while a pass hangs or rests.
async fn upkeep<C: DispatchCache, Db: WorkSource>(engine: Arc<Inner<C, Db>>) {
    let passes = &engine.repair().passes;
    loop {
        sleep(engine.settings.max_staleness * 4 / 5).await;
        passes.publish_lag();
        // No scan can be relied on to wake them, so they poll, as they would with no cache.
        if passes.are_too_slow() || passes.are_wrong() {
            engine.waiters.wake_all();
        }
        engine.observe_connection();
    }
}

struct Task<C, Db> {
    engine: Arc<Inner<C, Db>>,
    restarts: Restarts,
    pace: Pace,
    sweep_now: Arc<Notify>,
    busy_nodes: Gauge,
    /// Dropped after the first attempt.
    starting: Option<mpsc::Sender<()>>,
}

impl<C: DispatchCache, Db: WorkSource> Task<C, Db> {
    async fn catch_ups(mut self) {
        let engine = Arc::clone(&self.engine);
        let passes = &engine.repair().passes;
        let mut seen = None;
        loop {
            let began = Instant::now();
            self.attempt(&passes.catch_up, engine.catch_up(&mut seen), Passes::caught_up).await;
            if passes.need_a_sweep() {
                self.sweep_now.notify_waiters();
            }
            engine.pause_until_catch_up(began + passes.catch_up.period).await;
        }
    }

    async fn sweeps(mut self) {
        let engine = Arc::clone(&self.engine);
        let passes = &engine.repair().passes;
        let Some(sweep) = &passes.sweep else { return };
        loop {
            let began = Instant::now();
            if self.attempt(sweep, engine.sweep(), Passes::swept).await {
                _ = timeout_at(began + sweep.period, self.sweep_now.notified()).await;
            } else {
                sleep(passes.catch_up.period.min(sweep.period)).await;
            }
        }
    }

    /// Runs one pass, and says whether it finished. If passes are too slow, it then rests.
    async fn attempt(
        &mut self,
        pass: &Pass,
        scan: impl Future<Output = Result<usize, Error>>,
        record: fn(&Passes, Instant),
    ) -> bool {
        let Repair { busy, passes, .. } = self.engine.repair();
        let began = Instant::now();
        let outcome = self.restarts.despite_panic(scan).await;
        let outcome = outcome.unwrap_or_else(|| Err(Error::database("the store panicked")));
        match outcome {
            Ok(nodes) => {
                // Only now is every node that the pass found on the list.
                record(passes, began);
                pass.meters.nodes.increment(nodes as u64);
            }
            // The reason has been logged.
            Err(_) => pass.meters.failures.increment(1),
        }
        passes.publish_lag();
        self.busy_nodes.set(busy.len() as f64);
        self.starting = None;

        self.pace.rest_after(&self.engine, pass, began.elapsed(), outcome.as_ref().err()).await;
        outcome.is_ok()
    }
}
