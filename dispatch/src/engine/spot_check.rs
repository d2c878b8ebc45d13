//! The spot check: catches a store whose scans leave out work that its check-ins return.
//!
//! That is the one mistake which the busy list cannot mend. So a few times a minute, this reads the
//! database for one node that was told "nothing" without it.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::inner::Inner;
use crate::{
    DispatchCache, NodeId, WorkSource,
    task::{Restarts, within},
};

/// For each `heal_within`. Cheap leaves room for few more.
const CHECKS: u32 = 5;
/// Work that comes and goes can be there for one read and gone for a scan, but not so often.
const READS_THAT_PROVE: u32 = 12;
/// For so many `heal_within` after a proof, no marker is believed.
const DISBELIEF: u32 = 10;

pub(super) fn run<C: DispatchCache, Db: WorkSource>(
    engine: Arc<Inner<C, Db>>,
) -> impl Future<Output = ()> {
    let restarts = Restarts::of("spot_check");
    async move {
        loop {
            pause_for_about(engine.settings.longest_bound() / CHECKS).await;
            restarts.despite_panic(check(&engine)).await;
        }
    }
}

async fn check<C: DispatchCache, Db: WorkSource>(engine: &Inner<C, Db>) {
    let Inner { sample, passes, .. } = engine;
    let Some((key, node)) = sample.take::<Db::Node>() else { return };
    while is_left_out(engine, key, &node).await {
        if !passes.are_wrong() {
            tracing::warn!(
                node = %engine.store.describe(&node),
                "the store's scan leaves out a node that has work, so every check-in now reads \
                the database. Its two conditions differ, or the work's revision is zero or null"
            );
        }
        engine.meters.wrong_markers.increment(1);
        passes.disbelieve_for(engine.settings.longest_bound() * DISBELIEF);
    }
}

/// Whether the node has work from before a whole sweep until after it, and is never listed.
async fn is_left_out<C: DispatchCache, Db: WorkSource>(
    engine: &Inner<C, Db>,
    key: NodeId,
    node: &Db::Node,
) -> bool {
    let Inner { busy, passes, .. } = engine;
    let mut work_since = None;
    let mut reads = 0;
    while !passes.are_overdue() && !busy.contains(key) {
        let was_swept = work_since.is_some_and(|since| passes.have_swept_since(since));
        // A read that fails is no evidence, and no outage either: no caller is waiting for it.
        let work = within(engine.settings.database_timeout, engine.store.read_work(node.clone()));
        if !work.await.is_ok_and(|work| !work.is_empty()) {
            break;
        }
        reads += 1;
        if was_swept && reads >= READS_THAT_PROVE {
            return !busy.contains(key);
        }
        work_since.get_or_insert_with(Instant::now);
        pause_for_about(engine.settings.catch_up_period()).await;
    }
    false
}

/// Uneven, so that it cannot keep in step with work that comes by the clock.
async fn pause_for_about(time: Duration) {
    sleep(time.mul_f64(0.5 + fastrand::f64())).await;
}
