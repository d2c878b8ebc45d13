//! Repair: keeps the busy list up to date with the database. It never calls the cache.
//!
//! A catch-up covers the work created since the last one, and a sweep covers all pending work.
//! Each is a task of its own, so a long sweep cannot make the catch-up overdue.

use std::sync::Arc;

use tokio::{
    sync::mpsc,
    task::yield_now,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{inner::Inner, pace::Pace, passes::Kind, spot_check};
use crate::{
    DispatchCache, Error, WorkSource,
    task::{Background, Restarts, background},
};

/// Starts the tasks, and waits a bounded time for the first attempt of each pass.
pub(super) async fn start<C: DispatchCache, Db: WorkSource>(
    engine: &Arc<Inner<C, Db>>,
) -> Vec<Background> {
    let (starting, mut started) = mpsc::channel(1);
    let mut tasks = start_passes(engine, Instant::now(), Some(starting));
    tasks.push(background(spot_check::run(Arc::clone(engine))));
    _ = timeout(engine.settings.max_staleness, started.recv()).await;
    tasks
}

/// Each pass drops its clone of `starting` after its first attempt.
pub(super) fn start_passes<C: DispatchCache, Db: WorkSource>(
    engine: &Arc<Inner<C, Db>>,
    due: Instant,
    starting: Option<mpsc::Sender<()>>,
) -> Vec<Background> {
    let start = |index| background(make_passes(Arc::clone(engine), index, due, starting.clone()));
    let mut tasks: Vec<_> = (0..engine.passes.all.len()).map(start).collect();
    tasks.push(background(upkeep(Arc::clone(engine))));
    tasks
}

fn make_passes<C: DispatchCache, Db: WorkSource>(
    engine: Arc<Inner<C, Db>>,
    index: usize,
    mut due: Instant,
    mut starting: Option<mpsc::Sender<()>>,
) -> impl Future<Output = ()> {
    let restarts = Restarts::of(engine.passes.all[index].name);
    let mut pace = Pace::default();
    let mut seen = None;
    async move {
        let passes = &engine.passes;
        let pass = &passes.all[index];
        let hurry = if pass.kind == Kind::Sweep { &passes.sweep_now } else { &passes.catch_up_now };
        loop {
            if Instant::now() < due {
                _ = timeout_at(due, hurry.notified()).await;
            }
            let began = Instant::now();
            due = began + engine.settings.catch_up_period();
            if !engine.keeps_list() {
                continue;
            }
            let outcome = match pass.kind {
                Kind::CatchUp => restarts.despite_panic(engine.catch_up(&mut seen)).await,
                Kind::Sweep => restarts.despite_panic(engine.sweep()).await,
            };
            let outcome = outcome.unwrap_or_else(|| Err(Error::database("the store panicked")));
            if outcome.is_ok() {
                due = began + pass.period;
            }
            // Only now is every node that the pass found on the list. A failure has been logged.
            passes.record(pass, began, &outcome);
            publish_lag(&engine);
            drop(starting.take());
            pace.rest_after(&engine, pass, began.elapsed(), outcome.as_ref().err()).await;
            // A pass that is always due must not keep the thread.
            yield_now().await;
        }
    }
}

/// What must go on while a pass hangs or rests.
async fn upkeep<C: DispatchCache, Db: WorkSource>(engine: Arc<Inner<C, Db>>) {
    loop {
        engine.meters.busy_nodes.set(engine.busy.len() as f64);
        sleep(engine.settings.max_staleness * 4 / 5).await;
        publish_lag(&engine);
        // No scan can be relied on to wake them, so they poll, as they would with no cache.
        if engine.passes.are_too_slow() || engine.passes.are_wrong() {
            engine.waiters.wake_all();
        }
        engine.observe_connection();
    }
}

/// Without repair no check-in relies on a pass, so none is ever late.
fn publish_lag<C, Db>(engine: &Inner<C, Db>) {
    if engine.repairs {
        engine.passes.publish_lag();
    }
}
