use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

/// What a row compares, and the ratio that it aims for, if any.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Goal {
    /// Our rate is at least this many times the baseline's.
    Rate(Option<f64>),
    /// Our time for one item is at most this many times the baseline's.
    Time(Option<f64>),
}

/// One piece of work, timed in turn with its baseline.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ratio {
    pub(super) work: String,
    pub(super) goal: Goal,
    /// The seconds that one item took in each round: ours, then the baseline's.
    rounds: Vec<(f64, f64)>,
}

impl Ratio {
    /// Runs both sides in each round, taking turns to go first. Each returns its time for `items`.
    pub async fn measure(
        work: &str,
        goal: Goal,
        (rounds, items): (usize, usize),
        mut ours: impl AsyncFnMut() -> Duration,
        mut baseline: impl AsyncFnMut() -> Duration,
    ) -> Self {
        let each = |time: Duration| time.as_secs_f64() / items as f64;
        let mut times = Vec::new();
        for round in 0..rounds {
            times.push(if round % 2 == 0 {
                (each(ours().await), each(baseline().await))
            } else {
                let baseline = each(baseline().await);
                (each(ours().await), baseline)
            });
        }
        Self { work: work.to_owned(), goal, rounds: times }
    }

    /// How much longer than the baseline one item took, in the median round.
    pub fn extra_time(&self) -> Duration {
        Duration::from_secs_f64(self.spread(|ours, baseline| ours - baseline)[1].max(0.0))
    }

    /// The median round's rate, in multiples of the baseline's.
    pub(super) fn speed(&self) -> f64 {
        self.spread(|ours, baseline| baseline / ours)[1]
    }

    /// The speed that meets the goal.
    pub(super) fn target_speed(&self) -> Option<f64> {
        match self.goal {
            Goal::Rate(target) => target,
            Goal::Time(target) => target.map(f64::recip),
        }
    }

    /// The least, median and greatest of a figure over the rounds.
    fn spread(&self, figure: impl Fn(f64, f64) -> f64) -> [f64; 3] {
        let mut figures: Vec<_> =
            self.rounds.iter().map(|round| figure(round.0, round.1)).collect();
        figures.sort_by(f64::total_cmp);
        [figures[0], figures[figures.len() / 2], figures[figures.len() - 1]]
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times = [self.spread(|ours, _| ours)[1], self.spread(|_, baseline| baseline)[1]];
        let ([ours, baseline], [least, ratio, most], what, target) = match self.goal {
            Goal::Rate(target) => (
                times.map(|time| format!("{:.0}/s", time.recip())),
                self.spread(|ours, baseline| baseline / ours),
                "rate",
                target.map(|target| format!("at least {target}")),
            ),
            Goal::Time(target) => (
                times.map(|time| format!("{:.1?}", Duration::from_secs_f64(time))),
                self.spread(|ours, baseline| ours / baseline),
                "time",
                target.map(|target| format!("at most {target}")),
            ),
        };
        let met = self.target_speed().is_none_or(|target| self.speed() >= target);
        let verdict = super::verdict(met);
        let target = target.map(|target| format!("{target}: {verdict}")).unwrap_or_default();
        let ratio = format!("{ratio:.2}× the {what} ({least:.2}–{most:.2})");
        write!(f, "| {} | {ours} | {baseline} | {ratio} | {target} |", self.work)
    }
}
