//! What the workers that wait on one node have in common. An engine holds it for `claim_work`.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{NodeId, task::Background};

/// The pools that have members, each with its task.
#[derive(Default)]
pub(crate) struct Pools(pub(crate) Mutex<BTreeMap<NodeId, (Arc<Pool>, Background)>>);

#[derive(Default)]
pub(crate) struct Pool {
    /// Changed only under the lock of [`Pools`].
    pub(crate) members: AtomicUsize,
    /// Cancelled once no wake can be missed.
    pub(crate) listening: CancellationToken,
    /// First come, first served. It keeps one turn if nobody waits, and passes on that of a member
    /// who leaves.
    pub(crate) turns: Notify,
    pub(crate) check_wanted: Notify,
    pub(crate) last_claim: Mutex<Option<Claim>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Claim {
    Succeeded(Instant),
    FoundNothing(Instant),
}

impl Pool {
    pub(crate) fn give_turns(&self, turns: usize) {
        for _ in 0..turns.min(self.members.load(Relaxed)) {
            self.turns.notify_one();
        }
    }
}
