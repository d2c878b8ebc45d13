//! What to do about slow passes: tell the application how to mend them, and meanwhile back off.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::{Instant, sleep_until};

use super::{
    inner::Inner,
    passes::{Kind, Pass},
};
use crate::{Error, ErrorKind, WorkSource, source::CatchUp};

/// The longest rest after each slow pass in a row, in multiples of that pass. One outage can slow
/// two: the one that it begins in, and the one that it ends in. In the end, passes that save nothing
/// take a twentieth of one database process.
const RESTS: [u32; 5] = [0, 0, 4, 9, 19];
/// A rest ends early once check-ins have read for so many times as long as the pass did. Beside a
/// fleet as busy as that, a pass adds little, and has much to save.
const READS_THAT_END_A_REST: u32 = 4;
const WARN_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Pace {
    slow_passes: usize,
    /// The engine's time in check-ins' reads, when the last pass ended.
    read_time: Duration,
    warned: Option<Instant>,
}

impl Pace {
    /// Takes note of a pass that has just ended, and rests if passes are too slow to be of use.
    pub(super) async fn rest_after<C>(
        &mut self,
        engine: &Inner<C, impl WorkSource>,
        pass: &Pass,
        took: Duration,
        failure: Option<&Error>,
    ) {
        self.warn_of_missing_index(engine, pass, took);
        let read_time = || Duration::from_nanos(engine.read_nanoseconds.load(Relaxed));
        let database_answers = read_time() != self.read_time;
        self.read_time = read_time();
        let is_slow = match failure {
            // Each must end before the one ahead of it has ceased to count.
            None => took > pass.bound / 2,
            Some(error) if error.kind() == ErrorKind::Timeout && database_answers => true,
            // An outage, whose end must be noticed at once.
            Some(_) => return pass.is_resting.store(false, Relaxed),
        };
        // One that follows revisions would only have more to do after a rest.
        let is_incremental =
            pass.kind == Kind::CatchUp && engine.passes.store == CatchUp::Revisions;
        if !is_slow || is_incremental {
            self.slow_passes = 0;
            return pass.is_resting.store(false, Relaxed);
        }

        let rest = took * RESTS[self.slow_passes];
        self.slow_passes = (self.slow_passes + 1).min(RESTS.len() - 1);
        pass.is_resting.store(!rest.is_zero(), Relaxed);
        let end = Instant::now() + rest;
        let enough_reads = self.read_time + took * READS_THAT_END_A_REST;
        while Instant::now() < end && read_time() < enough_reads {
            sleep_until(end.min(Instant::now() + pass.period)).await;
        }
    }

    fn warn_of_missing_index<C>(
        &mut self,
        engine: &Inner<C, impl WorkSource>,
        pass: &Pass,
        took: Duration,
    ) {
        let Some(index) = engine.store.index_for_scans() else { return };
        let limit = pass.period.min(engine.settings.database_timeout);
        if took < limit || self.warned.is_some_and(|warned| warned.elapsed() < WARN_EVERY) {
            return;
        }
        self.warned = Some(Instant::now());
        tracing::warn!(
            ?took,
            ?limit,
            "a scan is too slow, and check-ins read the database while it is behind. Add an \
            index of the pending rows by node: {index}. If finished rows stay in the table, \
            keep them out of it with a WHERE, or begin it with the column that marks them. \
            If no index can find them, give the store a `recent` SELECT"
        );
    }
}
