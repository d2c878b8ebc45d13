//! For how long the markers that were read on one connection may be believed.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::sync::Notify;

/// How long an answered command vouches for the copy, from when it was sent.
///
/// Writers wait it out, so instances of different versions must agree on it: it can never grow.
pub(super) const VALID_FOR: Duration = Duration::from_millis(10);

/// Half of [`VALID_FOR`], so that a busy instance has its answer before the validity lapses.
const RENEWAL_INTERVAL: Duration = Duration::from_millis(5);

/// A moment, in nanoseconds since the copy was made. Unlike an `Instant`, it fits in an atomic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(u64);

impl Tick {
    #[inline]
    pub(super) fn after(self, time: Duration) -> Self {
        Self(self.0.saturating_add(time.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

#[derive(Debug, Default)]
pub struct Validity {
    until: AtomicU64,
    /// No renewal starts before this. It also names the latest one to have started.
    next_renewal: AtomicU64,
    /// Names the latest renewal that has ended, well or badly.
    ended_renewal: AtomicU64,
    /// Not a `watch`, which wakes in a random order, so that a seed would not decide a history.
    renewal_ended: Notify,
}

impl Validity {
    #[inline]
    pub(super) fn holds(&self, now: Tick) -> bool {
        now.0 < self.until.load(SeqCst)
    }

    #[inline]
    pub(super) fn needs_renewal(&self, now: Tick) -> bool {
        !self.holds(now.after(RENEWAL_INTERVAL)) && now.0 >= self.next_renewal.load(SeqCst)
    }

    /// The connection has answered a command that was sent no earlier than this.
    pub(super) fn answered(&self, sent: Tick) {
        self.until.fetch_max(sent.after(VALID_FOR).0, SeqCst);
    }

    /// `None` if one started so lately that it will vouch for a call that began `now`.
    pub(super) fn start_renewal(self: &Arc<Self>, now: Tick) -> Option<Renewal> {
        let name = now.after(RENEWAL_INTERVAL);
        let if_due = |next| (now.0 >= next).then_some(name.0);
        self.next_renewal.fetch_update(SeqCst, SeqCst, if_due).ok()?;
        Some(Renewal { validity: Arc::clone(self), name })
    }

    /// Waits for the end of the latest renewal to have started.
    pub(super) async fn latest_renewal(&self) {
        let latest = self.next_renewal.load(SeqCst);
        loop {
            let ended = self.renewal_ended.notified();
            if self.ended_renewal.load(SeqCst) >= latest {
                return;
            }
            ended.await;
        }
    }
}

/// Ends when dropped, so that nobody waits for one whose task has gone.
pub(super) struct Renewal {
    validity: Arc<Validity>,
    name: Tick,
}

impl Drop for Renewal {
    fn drop(&mut self) {
        self.validity.ended_renewal.fetch_max(self.name.0, SeqCst);
        self.validity.renewal_ended.notify_waiters();
    }
}
