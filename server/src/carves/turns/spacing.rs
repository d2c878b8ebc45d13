//! Spreading out the uploads that begin on the same second, by holding the replies to their starts.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::carves::limits::{DEFAULT_UPLOADS, UPLOAD_WEIGHT};

/// A full window is spread over this long, which leaves a start 6 of its 16 s.
const SPAN: Duration = Duration::from_secs(10);
/// So much of the span passes at once, so that a few uploads are never held.
const HEAD_START: Duration = Duration::from_secs(1);

pub(in crate::carves) struct Spacing {
    /// The weight that may pass in one span.
    room: u64,
    /// When those that have come will all have been paid for.
    paid_at: Mutex<Instant>,
}

impl Spacing {
    pub(in crate::carves) fn new(uploads: u64) -> Self {
        let room = uploads.max(DEFAULT_UPLOADS) * UPLOAD_WEIGHT;
        Self { room, paid_at: Mutex::new(Instant::now()) }
    }

    pub(in crate::carves) async fn wait(&self, weight: u64) {
        let now = Instant::now();
        let price = SPAN.mul_f64(weight.max(UPLOAD_WEIGHT) as f64 / self.room as f64);
        let debt = {
            let mut paid_at = self.paid_at.lock();
            let debt = paid_at.saturating_duration_since(now).min(SPAN + HEAD_START);
            *paid_at = now + debt + price;
            debt
        };
        if debt > HEAD_START {
            sleep_until(now + (debt - HEAD_START)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_herd_is_spread_over_the_span_and_never_beyond() {
        let spacing = Spacing::new(1_000);
        let began = Instant::now();
        let held = join_all((0..200).map(async |_| {
            spacing.wait(10 * UPLOAD_WEIGHT).await;
            began.elapsed().as_secs_f64().round() as u64
        }))
        .await;
        assert_eq!([0, 9, 60, 100, 199].map(|start| held[start]), [0, 0, 5, 9, 10]);
    }
}
