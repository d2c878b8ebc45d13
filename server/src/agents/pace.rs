//! Telling, before the agent hangs up, that a transfer is too slow to end in time.

use std::time::Duration;

use tokio::time::Instant;

use crate::limits;

pub(super) struct Pace {
    began: Instant,
    latest: Instant,
    longest_pause: Duration,
    moved: usize,
    length: Option<usize>,
    has_overrun: bool,
}

/// A transfer that is still moving, and will not end in time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Overrun {
    pub(super) began: Instant,
    pub(super) moved: usize,
    pub(super) length: Option<usize>,
    pub(super) bits_per_second: f64,
}

impl Pace {
    pub(super) fn new(length: Option<usize>) -> Self {
        let began = Instant::now();
        let longest_pause = Duration::ZERO;
        Self { began, latest: began, longest_pause, moved: 0, length, has_overrun: false }
    }

    /// Counts bytes that have just moved. It finds an overrun at most once.
    pub(super) fn advance(&mut self, bytes: usize) -> Option<Overrun> {
        let now = Instant::now();
        self.longest_pause = self.longest_pause.max(now - self.latest);
        (self.latest, self.moved) = (now, self.moved + bytes);
        let Self { began, moved, length, .. } = *self;
        let is_due = now - began >= limits::JUDGING_TIME && moved > limits::UNMETERED_BYTES;
        if !is_due || self.has_overrun || length == Some(moved) {
            return None;
        }
        // One long pause is a fault that has passed, and says nothing of the link's speed.
        let seconds = (now - began - self.longest_pause).as_secs_f64();
        let needed = seconds * length.unwrap_or(moved) as f64 / moved as f64;
        self.has_overrun = needed > limits::REQUEST_TIME.as_secs_f64();
        let bits_per_second = 8.0 * moved as f64 / seconds;
        self.has_overrun.then_some(Overrun { began, moved, length, bits_per_second })
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    /// The seconds at which overruns are found, with so many kilobytes moving in each second.
    async fn overruns(length: Option<usize>, kilobytes: &[usize]) -> Vec<usize> {
        let mut pace = Pace::new(length.map(|length| length * 1_000));
        let mut found = Vec::new();
        for (second, &kilobytes) in (1..).zip(kilobytes) {
            for _ in 0..10 {
                advance(Duration::from_millis(100)).await;
                if kilobytes > 0 && pace.advance(kilobytes * 100).is_some() {
                    found.push(second);
                }
            }
        }
        found
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_link_is_found_once_and_before_the_agent_hangs_up() {
        assert_eq!(overruns(Some(4_200), &[125; 16]).await, [12]);
        assert_eq!(overruns(Some(2_001), &[125; 16]).await, [12]);
        assert_eq!(overruns(None, &[125; 16]).await, [16]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_transfer_that_fits_or_only_pauses_is_no_overrun() {
        let paused = [[1_000; 2].as_slice(), &[0; 13], &[1_000; 2]].concat();
        let cut = [[125; 5].as_slice(), &[0; 11]].concat();
        for (length, kilobytes) in [(1_750, &[125; 14][..]), (4_000, &paused), (4_000, &cut)] {
            assert_eq!(overruns(Some(length), kilobytes).await, [0; 0]);
        }
    }
}
