//! One node's entry, which begins as a lease and turns into a marker, or ends, in place.

use std::{
    sync::atomic::{
        AtomicU64,
        Ordering::{AcqRel, Acquire, Release},
    },
    time::Duration,
};

use dispatch_cache_core::Lease;
use tokio::time::Instant;

/// Nanoseconds since the cache was made. Unlike an `Instant`, it fits an atomic and saturates.
type Time = u64;

/// The lowest bit of an entry's state. The others are its deadline, to two nanoseconds.
const MARKED: u64 = 1;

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

fn deadline(now: Time, ttl: Duration) -> Time {
    now.saturating_add(nanoseconds(ttl)) & !MARKED
}

pub(crate) struct Entry {
    /// As bytes, since a `u128`'s alignment would make every entry larger.
    token: [u8; 16],
    state: AtomicU64,
}

fn token(lease: Lease) -> [u8; 16] {
    u128::from(lease).to_ne_bytes()
}

impl Entry {
    pub(crate) fn leased(lease: Lease, now: Time, ttl: Duration) -> Self {
        Self { token: token(lease), state: AtomicU64::new(deadline(now, ttl)) }
    }

    /// Succeeds at most once, and only with this entry's own lease, while that lasts.
    pub(crate) fn mark(&self, lease: Lease, now: Time, ttl: Duration) -> bool {
        let mark =
            |state| (state & MARKED == 0 && now < state).then(|| deadline(now, ttl) | MARKED);
        self.token == token(lease) && self.state.fetch_update(AcqRel, Acquire, mark).is_ok()
    }

    /// Makes this neither a lease nor a marker, for good.
    pub(crate) fn end(&self) {
        self.state.store(0, Release);
    }

    #[inline]
    pub(crate) fn is_marked(&self, now: Time) -> bool {
        let state = self.state.load(Acquire);
        state & MARKED != 0 && now < (state & !MARKED)
    }

    pub(crate) fn is_live(&self, now: Time) -> bool {
        now < (self.state.load(Acquire) & !MARKED)
    }
}
