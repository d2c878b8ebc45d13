use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use tokio::time::Instant;

/// How long a copy of the database's state may be believed, given when it was last checked.
///
/// Trust runs out by itself, so a background task that stalls or dies makes callers go to the
/// database. It cannot leave them with stale answers.
#[derive(Debug)]
pub(super) struct Trust {
    bound: Duration,
    origin: Instant,
    /// Nanoseconds after `origin`. Zero until the first check has finished.
    expires: AtomicU64,
}

impl Trust {
    pub(super) fn new(bound: Duration, origin: Instant) -> Self {
        Self { bound, origin, expires: AtomicU64::new(0) }
    }

    /// Records a finished check. It counts from its start: it may have missed anything later.
    pub(super) fn renew(&self, began: Instant) {
        let expires = (began - self.origin + self.bound).as_nanos();
        self.expires.store(u64::try_from(expires).unwrap_or(u64::MAX), Ordering::Release);
    }

    #[inline]
    pub(super) fn holds(&self, now: Instant) -> bool {
        now - self.origin < self.expires()
    }

    #[inline]
    fn expires(&self) -> Duration {
        Duration::from_nanos(self.expires.load(Ordering::Acquire))
    }
}
