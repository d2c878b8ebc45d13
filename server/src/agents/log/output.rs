//! The lines of a request whose node is known, on their way to the log.

use std::{mem, sync::Arc, time::Duration};

use tokio::{
    task::yield_now,
    time::{Instant, timeout_at},
};

use super::line::{Fate, Stamp};
use crate::{
    agents::meters::LineCounts,
    http::{body::Receiving, lane::Lane, reply::Refusal},
    limits,
    logs::{Delivery, Run},
    output::causes,
    telemetry::{overload, throttled_warning},
};

/// What a write is given even if its body took all of the request's time to arrive.
const LEAST_TIME: Duration = Duration::from_secs(2);

pub(super) struct Output<'a> {
    pub(super) delivery: Delivery<'a>,
    pub(super) lane: &'a Arc<Lane>,
    pub(super) stamp: Stamp<'a>,
    /// Of one line, and of the lines that are written at a time.
    pub(super) limit: usize,
    pub(super) receiving: Receiving<'a>,
    pub(super) counts: LineCounts,
    pub(super) runs_so_far: usize,
}

impl Output<'_> {
    /// Each run is let go of once it is stamped, so the lines are held once.
    pub(super) async fn write(&mut self, runs: Vec<Vec<u8>>) -> Result<(), Refusal> {
        let mut left: usize = runs.iter().map(Vec::len).sum();
        let is_first = self.runs_so_far == 0;
        let mut batch = Vec::new();
        let mut bytes = 0;
        for run in runs {
            let stamped = self.stamped(&run);
            left -= run.len();
            bytes += stamped.len();
            drop(run);
            self.receiving.hold(left + bytes)?;
            batch.push(Run::new(self.runs_so_far, stamped));
            self.runs_so_far += 1;
            if left == 0 || bytes >= self.limit {
                self.append(mem::take(&mut batch), mem::take(&mut bytes), is_first).await?;
            } else {
                yield_now().await;
            }
        }
        Ok(())
    }

    fn stamped(&mut self, run: &[u8]) -> Vec<u8> {
        let mut stamped = Vec::with_capacity(run.len() + run.len() / 8);
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', run) {
            match self.stamp.write(&run[start..end], self.limit, &mut stamped) {
                Fate::Stored => self.counts.stored += 1,
                Fate::Unparsed => self.counts.unparsed += 1,
                Fate::TooLong => self.counts.too_long += 1,
            }
            start = end + 1;
        }
        stamped
    }

    async fn append(
        &mut self,
        batch: Vec<Run>,
        bytes: usize,
        is_first: bool,
    ) -> Result<(), Refusal> {
        let began = self.receiving.began();
        let deadline = (began + limits::REQUEST_TIME).max(Instant::now() + LEAST_TIME);
        let turn_deadline = if is_first { self.receiving.queue_deadline() } else { deadline };
        let mut turn =
            timeout_at(turn_deadline, self.lane.turn(bytes)).await.map_err(|_| slow())?;
        turn.begin_work();
        let written = timeout_at(deadline, self.delivery.append(batch)).await;
        written.map_err(|_| slow())?.map_err(unwritten)
    }
}

fn slow() -> Refusal {
    overload::note("the speed of --agent-logs");
    Refusal::unavailable("logs are coming faster than --agent-logs takes them; try again")
}

// The cause is for operators.
pub(super) fn unwritten(error: anyhow::Error) -> Refusal {
    throttled_warning!(error = causes(&error), "cannot write the agents' logs");
    Refusal::unavailable("the logs cannot be written; try again")
}
