//! When a simulated agent reads: after its interval, unless a reply has said `accelerate`.

use std::time::Duration;

use tokio::time::Instant;

/// What a live agent asks the server to hold a read for.
pub(super) const HOLD: Duration = Duration::from_secs(12);
/// osqueryd's shortest interval, which live agents use.
pub(super) const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const ACCELERATED_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct Rhythm {
    accelerated_until: Option<Instant>,
}

impl Rhythm {
    /// Each value replaces the last.
    pub(super) fn accelerate(&mut self, seconds: u32) {
        self.accelerated_until = Some(Instant::now() + Duration::from_secs(seconds.into()));
    }

    /// How long to sleep after a turn. `accelerate` slows an agent too, if its interval is short.
    /// But an interval that no osqueryd can have is a load test, which keeps its pace.
    pub(super) fn pause(&self, interval: Duration) -> Duration {
        let is_accelerated = self.accelerated_until.is_some_and(|end| Instant::now() < end);
        if is_accelerated && interval >= SHORTEST_INTERVAL {
            ACCELERATED_INTERVAL
        } else {
            interval
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn accelerate_sets_five_seconds_until_it_runs_out_or_is_replaced() {
        let intervals = [200, 1_000, 60_000].map(Duration::from_millis);
        let pauses = |rhythm: &Rhythm| intervals.map(|interval| rhythm.pause(interval));
        let mut rhythm = Rhythm::default();
        assert_eq!(pauses(&rhythm), intervals);

        rhythm.accelerate(30);
        advance(Duration::from_secs(29)).await;
        assert_eq!(pauses(&rhythm), [200, 5_000, 5_000].map(Duration::from_millis));
        advance(Duration::from_secs(1)).await;
        assert_eq!(pauses(&rhythm), intervals);

        rhythm.accelerate(u32::MAX);
        rhythm.accelerate(0);
        assert_eq!(pauses(&rhythm), intervals);
    }
}
