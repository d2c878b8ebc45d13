//! Repair: keeps the busy list up to date with the database. It never calls the cache.
//!
//! A catch-up covers the work created since the last one, and a sweep covers all pending work.
//! Each is a task of its own, so a long sweep cannot make the catch-up overdue.

use std::sync::Arc;

use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{inner::Inner, meters, pace::Pace, passes::Kind, spot_check};
use crate::{
    DispatchCache, Error, WorkSource,
    task::{Background, Restarts, background},
};

/// Starts the tasks, and waits a bounded time for the first attempt of each pass.
pub(super) async fn start<C: DispatchCache, Db: WorkSource>(
    engine: &Arc<Inner<C, Db>>,
) -> Vec<Background> {
    let (starting, mut started) = mpsc::channel(1);
    let start = |index| background(make_passes(Arc::clone(engine), index, starting.clone()));
    let mut tasks: Vec<_> = (0..engine.repair().passes.all.len()).map(start).collect();
    tasks.push(background(upkeep(Arc::clone(engine))));
    tasks.push(spot_check::start(engine));
    drop(starting);
    _ = timeout(engine.settings.max_staleness, started.recv()).await;
    tasks
}

/// Drops `starting` after the first attempt.
fn make_passes<C: DispatchCache, Db: WorkSource>(
    engine: Arc<Inner<C, Db>>,
    index: usize,
    starting: mpsc::Sender<()>,
) -> impl Future<Output = ()> {
    let restarts = Restarts::of(engine.repair().passes.all[index].name);
    let mut starting = Some(starting);
    let mut pace = Pace::default();
    let mut seen = None;
    async move {
        let passes = &engine.repair().passes;
        let pass = &passes.all[index];
        loop {
            let began = Instant::now();
            let outcome = match pass.kind {
                Kind::CatchUp => restarts.despite_panic(engine.catch_up(&mut seen)).await,
                Kind::Sweep => restarts.despite_panic(engine.sweep()).await,
            };
            let outcome = outcome.unwrap_or_else(|| Err(Error::database("the store panicked")));
            // Only now is every node that the pass found on the list. A failure has been logged.
            passes.record(pass, began, &outcome);
            passes.publish_lag();
            drop(starting.take());
            pace.rest_after(&engine, pass, began.elapsed(), outcome.as_ref().err()).await;

            let period =
                if outcome.is_ok() { pass.period } else { engine.settings.catch_up_period() };
            let hurry =
                if pass.kind == Kind::Sweep { &passes.sweep_now } else { &engine.catch_up_now };
            _ = timeout_at(began + period, hurry.notified()).await;
        }
    }
}

/// What must go on while a pass hangs or rests.
fn upkeep<C: DispatchCache, Db: WorkSource>(engine: Arc<Inner<C, Db>>) -> impl Future<Output = ()> {
    let busy_nodes = meters::busy_nodes();
    async move {
        let repair = engine.repair();
        loop {
            busy_nodes.set(repair.busy.len() as f64);
            sleep(engine.settings.max_staleness * 4 / 5).await;
            repair.passes.publish_lag();
            // No scan can be relied on to wake them, so they poll, as they would with no cache.
            if repair.passes.are_too_slow() || repair.passes.are_wrong() {
                engine.waiters.wake_all();
            }
            engine.observe_connection();
        }
    }
}
