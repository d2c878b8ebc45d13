//! One node's entry, which begins as a lease and turns into a marker in place.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use dispatch_cache_core::Lease;
use tokio::time::Instant;

/// Nanoseconds since the cache was made. Unlike an `Instant`, it fits an atomic and saturates.
type Time = u64;

const UNMARKED: Time = 0;

#[derive(Clone, Copy)]
pub(crate) struct Clock(Instant);

impl Clock {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    #[inline]
    pub(crate) fn now(self) -> Time {
        nanoseconds(self.0.elapsed())
    }
}

#[inline]
fn nanoseconds(duration: Duration) -> Time {
    duration.as_nanos().try_into().unwrap_or(Time::MAX)
}

pub(crate) struct Entry {
    lease: Lease,
    leased_until: Time,
    marked_until: AtomicU64,
}

impl Entry {
    pub(crate) fn leased(lease: Lease, now: Time, ttl: Duration) -> Self {
        let leased_until = now.saturating_add(nanoseconds(ttl));
        Self { lease, leased_until, marked_until: AtomicU64::new(UNMARKED) }
    }

    /// Succeeds at most once, and only with this entry's own lease, while that lasts.
    pub(crate) fn mark(&self, lease: Lease, now: Time, ttl: Duration) -> bool {
        let until = now.saturating_add(nanoseconds(ttl)).max(UNMARKED + 1);
        lease == self.lease
            && now < self.leased_until
            && (self.marked_until)
                .compare_exchange(UNMARKED, until, Ordering::AcqRel, Ordering::Acquire)
                .is_ok()
    }

    #[inline]
    pub(crate) fn is_marked(&self, now: Time) -> bool {
        now < self.marked_until.load(Ordering::Acquire)
    }

    pub(crate) fn is_live(&self, now: Time) -> bool {
        match self.marked_until.load(Ordering::Acquire) {
            UNMARKED => now < self.leased_until,
            marked_until => now < marked_until,
        }
    }
}
