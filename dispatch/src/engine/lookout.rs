//! The lookout: finds the work of sleeping waiters that nothing else in this engine would.
//!
//! It listens on the wake channel, if there is one. In an engine without repair, it also scans.

use std::sync::Arc;

use tokio::time::{Instant, sleep, timeout_at};

use super::inner::Inner;
use crate::{
    DispatchCache, Wake, WorkSource,
    source::CatchUp,
    task::{Background, Restarts, background},
};

pub(super) fn start<C: DispatchCache, Db: WorkSource>(
    engine: &Arc<Inner<C, Db>>,
) -> Vec<Background> {
    let mut tasks = vec![background(listen(Arc::clone(engine)))];
    if engine.repair.is_none() {
        tasks.push(background(scan(Arc::clone(engine))));
    }
    tasks
}

async fn listen<C: DispatchCache, Db: WorkSource>(engine: Arc<Inner<C, Db>>) {
    let Some(channel) = engine.channel() else { return };
    let hear = |wake| match wake {
        Wake::Nodes(keys) => engine.announce(&keys),
        _ if engine.waiters.is_empty() => {}
        _ => engine.catch_up_now.notify_one(),
    };
    let restarts = Restarts::of("wake_channel");
    while restarts.despite_panic(channel.listen(&hear)).await.is_none() {
        sleep(engine.settings.max_staleness).await;
    }
}

async fn scan<C: DispatchCache, Db: WorkSource>(engine: Arc<Inner<C, Db>>) {
    let restarts = Restarts::of("lookout");
    let mut began = Instant::now();
    let mut sweep_due = began;
    let mut seen = None;
    loop {
        let due = began + engine.settings.catch_up_period();
        _ = timeout_at(due, engine.catch_up_now.notified()).await;
        began = Instant::now();
        if engine.waiters.is_empty() {
            continue;
        }
        // With no busy list, a marker may be hiding work that an earlier scan found.
        let is_sweep = engine.waiters.take_believed_marker() || began >= sweep_due;
        if is_sweep {
            seen = None;
            sweep_due = began + engine.settings.heal_within / 2;
        }
        let scan = async {
            if is_sweep && engine.catch_up_kind() == CatchUp::Recent {
                engine.sweep().await?;
            }
            engine.catch_up(&mut seen).await
        };
        // A failure has been logged.
        if !matches!(restarts.despite_panic(scan).await, Some(Ok(_))) {
            sweep_due = began;
        }
    }
}
