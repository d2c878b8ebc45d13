//! The calls to `wait_for_work` that are under way, by their nodes' cache keys.

use std::collections::BTreeMap;

use metrics::Gauge;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use tokio_util::sync::CancellationToken;

use super::{meters::described_gauge, settings::Settings};
use crate::NodeId;

/// Enough to fill both of the statements that `SqlStore` has under way at once.
const MOST_TURNS: usize = 2_000;
/// So that a wake for a million nodes does not keep waiters from entering.
const KEYS_PER_LOCK: usize = 1_000;

pub(crate) struct Waiters {
    table: Mutex<Table>,
    /// One for each waiter, or look-up of a key, that may read the database.
    /// The rest queue here, and none is refused.
    turns: Semaphore,
    released: CancellationToken,
    count: Gauge,
}

#[derive(Default)]
struct Table {
    /// A tree, because it frees its memory as waiters leave.
    asleep: BTreeMap<(NodeId, Ticket), oneshot::Sender<()>>,
    next_ticket: Ticket,
}

/// Tells the waiters of one node apart.
type Ticket = u64;

/// One waiter's entry, which is good for one wake. Dropping it removes the entry.
pub(crate) struct Place<'a> {
    waiters: &'a Waiters,
    entry: (NodeId, Ticket),
    wake: oneshot::Receiver<()>,
}

impl Waiters {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            table: Mutex::default(),
            // Half, which leaves the other half to check-ins that do not wait.
            turns: Semaphore::new((settings.max_waiting / 2).clamp(1, MOST_TURNS)),
            released: CancellationToken::new(),
            count: described_gauge("dispatch_waiters", "Check-ins that are waiting for work"),
        }
    }

    pub(crate) fn enter(&self, key: NodeId) -> Place<'_> {
        let (sender, wake) = oneshot::channel();
        let mut table = self.table.lock();
        let entry = (key, table.next_ticket);
        table.next_ticket += 1;
        // Asked under the lock, so that a release cannot pass this entry by.
        if !self.are_released() {
            table.asleep.insert(entry, sender);
        }
        drop(table);
        self.count.increment(1);
        Place { waiters: self, entry, wake }
    }

    pub(super) fn wake(&self, keys: &[NodeId]) {
        let mut woken = Vec::new();
        for keys in keys.chunks(KEYS_PER_LOCK) {
            let mut table = self.table.lock();
            if table.asleep.is_empty() {
                return;
            }
            for &key in keys {
                let entries = (key, Ticket::MIN)..=(key, Ticket::MAX);
                woken.extend(table.asleep.extract_if(entries, |_, _| true));
            }
            drop(table);
            woken.drain(..).for_each(|(_, waiter)| _ = waiter.send(()));
        }
    }

    pub(super) fn wake_all(&self) {
        let asleep = std::mem::take(&mut self.table.lock().asleep);
        asleep.into_values().for_each(|waiter| _ = waiter.send(()));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.table.lock().asleep.is_empty()
    }

    /// A turn to read the database, or `None` once the waiters are released.
    pub(super) async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.turns.acquire().await.ok()
    }

    /// Ends every wait, and lets no later one sleep.
    pub(super) fn release(&self) {
        self.released.cancel();
        self.turns.close();
        let asleep = std::mem::take(&mut self.table.lock().asleep);
        drop(asleep);
    }

    pub(super) fn are_released(&self) -> bool {
        self.released.is_cancelled()
    }

    pub(crate) async fn unless_released<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.released.run_until_cancelled(work).await
    }
}

impl Place<'_> {
    pub(super) fn key(&self) -> NodeId {
        self.entry.0
    }

    /// Sleeps until the wake, or returns `None` once the waiters are released.
    pub(crate) async fn woken(&mut self) -> Option<()> {
        (&mut self.wake).await.ok()
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.waiters.table.lock().asleep.remove(&self.entry);
        self.waiters.count.decrement(1);
    }
}
