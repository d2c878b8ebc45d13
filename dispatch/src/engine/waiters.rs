//! The calls to `wait_for_work` that are under way, by their nodes' cache keys.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use metrics::Gauge;
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use tokio_util::sync::CancellationToken;

use super::{meters, settings::Settings};
use crate::NodeId;

/// Enough to fill both of the statements that `SqlStore` has under way at once.
const MOST_TURNS: usize = 2_000;
/// So that a wake for a million nodes does not keep waiters from entering.
const KEYS_PER_LOCK: usize = 1_000;

pub(super) struct Waiters {
    table: Mutex<Table>,
    /// One for each waiter that may read the database. The rest queue here, and none is refused.
    turns: Semaphore,
    released: CancellationToken,
    count: Gauge,
}

#[derive(Default)]
struct Table {
    /// A tree, because it frees its memory as waiters leave.
    asleep: BTreeMap<(NodeId, Ticket), oneshot::Sender<WokenBy>>,
    next_ticket: Ticket,
}

/// Tells the waiters of one node apart.
type Ticket = u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WokenBy {
    /// Whoever made the work said so, in this engine or through its channel.
    Writer,
    /// The engine found the node in the database.
    Scan,
}

/// One waiter's entry, which is good for one wake. Dropping it removes the entry.
pub(super) struct Place<'a> {
    waiters: &'a Waiters,
    entry: (NodeId, Ticket),
    wake: oneshot::Receiver<WokenBy>,
}

impl Waiters {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            table: Mutex::default(),
            // Half, which leaves the other half to check-ins that do not wait.
            turns: Semaphore::new((settings.max_waiting / 2).clamp(1, MOST_TURNS)),
            released: CancellationToken::new(),
            count: meters::waiters(),
        }
    }

    pub(super) fn enter(&self, key: NodeId) -> Place<'_> {
        let (sender, wake) = oneshot::channel();
        let mut table = self.table();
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

    pub(super) fn wake(&self, keys: &[NodeId], by: WokenBy) {
        let mut woken = Vec::new();
        for keys in keys.chunks(KEYS_PER_LOCK) {
            let mut table = self.table();
            if table.asleep.is_empty() {
                return;
            }
            for &key in keys {
                let entries = (key, Ticket::MIN)..=(key, Ticket::MAX);
                woken.extend(table.asleep.extract_if(entries, |_, _| true));
            }
            drop(table);
            woken.drain(..).for_each(|(_, waiter)| _ = waiter.send(by));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.table().asleep.is_empty()
    }

    /// A turn to read the database, or `None` once the waiters are released.
    pub(super) async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.turns.acquire().await.ok()
    }

    /// Ends every wait, and lets no later one sleep.
    pub(super) fn release(&self) {
        self.released.cancel();
        self.turns.close();
        let asleep = std::mem::take(&mut self.table().asleep);
        drop(asleep);
    }

    pub(super) fn are_released(&self) -> bool {
        self.released.is_cancelled()
    }

    pub(super) async fn unless_released<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.released.run_until_cancelled(work).await
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Place<'_> {
    pub(super) fn key(&self) -> NodeId {
        self.entry.0
    }

    /// Sleeps until the wake, or returns `None` once the waiters are released.
    pub(super) async fn woken(&mut self) -> Option<WokenBy> {
        (&mut self.wake).await.ok()
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.waiters.table().asleep.remove(&self.entry);
        self.waiters.count.decrement(1);
    }
}
