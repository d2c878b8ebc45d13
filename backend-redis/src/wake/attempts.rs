//! When a pub/sub connection tries again, and when its failures are worth a warning.

use std::{sync::Once, time::Duration};

use dispatch_cache_core::CacheError;
use tokio::time::sleep;

use crate::supervisor::{Primary, Whereabouts};

const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
/// Long, since a server without pub/sub is asked for ever, in case a permission is granted.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// By now the supervisor would have noticed an outage, so it is pub/sub alone that fails.
const PAUSE_THAT_WARNS: Duration = Duration::from_millis(1600);

pub(super) struct Attempts<'a> {
    whereabouts: Whereabouts,
    warning: &'a Once,
    pause: Duration,
    /// Where the failures that led to this pause happened.
    failed_on: Option<Primary>,
}

impl<'a> Attempts<'a> {
    pub(super) fn new(whereabouts: &Whereabouts, warning: &'a Once) -> Self {
        Self { whereabouts: whereabouts.clone(), warning, pause: SHORTEST_PAUSE, failed_on: None }
    }

    /// Waits until the cache is connected, and says to where. `None` once it has been dropped.
    pub(super) async fn next(&mut self) -> Option<Primary> {
        let primary = self.whereabouts.primary().await;
        // The cache has reconnected since, so those failures were an outage's.
        if self.failed_on.take().is_none_or(|old| old.in_use.is_cancelled()) {
            self.succeeded();
        }
        primary
    }

    pub(super) fn succeeded(&mut self) {
        self.pause = SHORTEST_PAUSE;
    }

    /// Pauses, unless the cache reconnects first.
    pub(super) async fn failed(&mut self, primary: &Primary, error: &CacheError) {
        if self.pause >= PAUSE_THAT_WARNS {
            self.warning.call_once(|| {
                tracing::warn!(
                    error = %error.cause(),
                    "Redis's pub/sub cannot be used, so another instance's work takes up to \
                    max_staleness to wake a waiter. The user needs +publish, +subscribe and the \
                    channels under the key prefix"
                );
            });
        }
        primary.in_use.run_until_cancelled(sleep(self.pause)).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        self.failed_on = Some(primary.clone());
    }
}
