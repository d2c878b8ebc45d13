//! The fleet's timetable: nodes check in by turns, spread evenly over the interval.

use std::time::Duration;

use anyhow::Result;
use dispatch_queries::NodeId;
use indicatif::ProgressBar;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::pace::MAX_IN_FLIGHT;
use crate::settings::duration::MINUTE;

/// What to simulate. Its times are simulated ones.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub(super) nodes: u64,
    pub(super) interval: Duration,
    pub(super) duration: Duration,
    pub(super) speed: u32,
}

impl Plan {
    pub(super) fn real(&self, simulated: Duration) -> Duration {
        simulated / self.speed
    }

    /// How long the fleet idles under each fault of the cache.
    pub(super) fn fault_time(&self) -> Duration {
        self.duration.min(MINUTE)
    }

    pub(super) fn node_ids(&self) -> Vec<NodeId> {
        (0..self.nodes).map(|turn| self.node_at(turn)).collect()
    }

    /// How many check-ins fall due in a simulated time.
    pub(super) fn turns_in(&self, time: Duration) -> u64 {
        (time.as_nanos() * u128::from(self.nodes)).div_ceil(self.interval.as_nanos()) as u64
    }

    fn node_at(&self, turn: u64) -> NodeId {
        NodeId::new((turn % self.nodes + 1) as i64)
    }
}

pub(super) struct Fleet<'a> {
    plan: Plan,
    progress: &'a ProgressBar,
    /// Its tasks outlive a dropped [`poll`](Self::poll), for [`settle`](Self::settle) to await.
    in_flight: JoinSet<Result<(CheckIn, Duration)>>,
    turn: u64,
    /// The longest real time from a check-in falling due to its end.
    pub(super) worst_delay: Duration,
}

/// What one check-in came to.
pub(super) struct CheckIn {
    pub(super) latency: Duration,
    pub(super) got_query: bool,
}

impl<'a> Fleet<'a> {
    pub(super) fn new(plan: Plan, progress: &'a ProgressBar) -> Self {
        Self { plan, progress, in_flight: JoinSet::new(), turn: 0, worst_delay: Duration::ZERO }
    }

    /// Makes every check-in that falls due in a simulated time, however long that takes.
    pub(super) async fn poll<F: Future<Output = Result<CheckIn>> + Send + 'static>(
        &mut self,
        time: Duration,
        check_in: impl Fn(NodeId) -> F,
        mut observe: impl FnMut(CheckIn),
    ) -> Result<()> {
        let plan = self.plan;
        let began = Instant::now();
        for turn in 0..plan.turns_in(time) {
            let due = began + plan.real(plan.interval).mul_f64(turn as f64 / plan.nodes as f64);
            // A timer would round up to the next millisecond, even for a time that has passed.
            if due > Instant::now() {
                sleep_until(due).await;
            }
            self.collect(MAX_IN_FLIGHT - 1, &mut observe).await?;
            let check_in = check_in(plan.node_at(self.turn));
            self.in_flight.spawn(async move { Ok((check_in.await?, due.elapsed())) });
            self.turn += 1;
        }
        // So that no statement of this phase is counted in the next.
        self.collect(0, &mut observe).await?;
        sleep_until(began + plan.real(time)).await;
        Ok(())
    }

    /// Takes in the check-ins that have ended, and waits until at most `most` are under way.
    async fn collect(&mut self, most: usize, observe: &mut impl FnMut(CheckIn)) -> Result<()> {
        loop {
            let ended = if self.in_flight.len() > most {
                self.in_flight.join_next().await
            } else {
                self.in_flight.try_join_next()
            };
            let Some(ended) = ended else { return Ok(()) };
            let (check_in, delay) = ended??;
            self.worst_delay = self.worst_delay.max(delay);
            self.progress.inc(1);
            observe(check_in);
        }
    }

    /// Waits for the check-ins under way, so that none writes a marker after the clean-up.
    pub(super) async fn settle(self) {
        self.in_flight.join_all().await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    async fn taking(latency: Duration) -> Result<CheckIn> {
        sleep(latency).await;
        Ok(CheckIn { latency, got_query: false })
    }

    #[tokio::test(start_paused = true)]
    async fn each_node_checks_in_once_an_interval_across_phases() {
        let plan = Plan { nodes: 3, interval: 60 * SECOND, duration: 80 * SECOND, speed: 10 };
        let progress = ProgressBar::hidden();
        let began = Instant::now();
        let log = Mutex::new(vec![]);
        let mut fleet = Fleet::new(plan, &progress);
        let check_in = |node: NodeId| {
            log.lock().unwrap().push((began.elapsed().as_secs_f64().round() as u64, node.get()));
            taking(Duration::ZERO)
        };
        fleet.poll(plan.duration, &check_in, drop).await.unwrap();
        fleet.poll(plan.interval, &check_in, drop).await.unwrap();
        let expected = [(0, 1), (2, 2), (4, 3), (6, 1), (8, 2), (10, 3), (12, 1)];
        assert_eq!(*log.lock().unwrap(), expected);
        assert!(fleet.worst_delay < SECOND / 100);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_engine_loses_no_check_in_and_shows_as_delay() {
        let nodes = 4 * MAX_IN_FLIGHT as u64;
        let plan = Plan { nodes, interval: SECOND, duration: SECOND, speed: 1 };
        let progress = ProgressBar::hidden();
        let mut fleet = Fleet::new(plan, &progress);
        let mut made = 0;
        fleet.poll(SECOND, |_| taking(10 * SECOND), |_| made += 1).await.unwrap();
        assert_eq!(made, nodes);
        assert_eq!(fleet.worst_delay.as_secs(), 39);
    }
}
