//! Sharing out `--max-buffer-mib` among the bodies and replies in progress.
//!
//! Each has a *charge*. No client's charges come to more than half of the buffer. One that does not
//! fit takes the room of those with a worse [`Rank`], so that being slow wins nothing. A body that
//! has its turn never gives way.

#[cfg(test)]
mod tests;

use std::{cmp::Reverse, collections::HashMap, ops::Range, sync::Arc};

use axum::body::Bytes;
use metrics::{Counter, Gauge};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    lane::Turn,
    peer::{Client, Progress},
    reply::Refusal,
};
use crate::{
    limits,
    telemetry::{self, overload, throttled_warning},
};

pub(crate) struct Buffer {
    capacity: usize,
    ledger: Mutex<Ledger>,
    used_meter: Gauge,
    evicted_meter: Counter,
}

/// What replies with the same bytes have in common, so that one copy serves them all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Name {
    /// Where the bytes are, for clones of one `Bytes`.
    Memory(Range<usize>),
    /// The ids of what the reply is made from.
    Parts(Vec<u128>),
}

#[derive(Default)]
struct Ledger {
    used: usize,
    last_id: u64,
    entries: HashMap<u64, Entry>,
    clients: HashMap<Client, Account>,
    replies: HashMap<Name, u64>,
}

#[derive(Clone, Copy, Default)]
struct Account {
    bytes: usize,
    entries: usize,
}

struct Entry {
    client: Client,
    bytes: usize,
    /// What it will come to, as far as is known.
    expected: usize,
    progress: Progress,
    /// Whether it has lost its turn for being slow.
    is_behind: bool,
    holders: usize,
    stage: Stage,
}

enum Stage {
    /// The token tells the request to let go.
    Arriving(CancellationToken),
    /// It has its turn, or waits for the server and not for its client. So it keeps its room.
    Secure,
    /// The bytes are here and not with their readers, so that eviction frees them at once.
    Leaving(Name, Bytes),
}

/// The greatest gives way first. Between equals it is the younger, so the older always finishes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_stalled: bool,
    is_strangers: bool,
    clients_entries: usize,
    magnitude: Option<u32>,
    id: u64,
}

/// Room in the buffer, which is free again once this is dropped.
pub(crate) struct Charge {
    buffer: Arc<Buffer>,
    id: u64,
    pub(super) turn: Option<Turn>,
}

const LIMIT: &str = "--max-buffer-mib";

pub(super) fn full() -> Refusal {
    overload::note(LIMIT);
    Refusal::unavailable("too many large requests are in progress (--max-buffer-mib); try again")
}

impl Buffer {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        let used_meter = telemetry::buffered_bytes();
        let evicted_meter = telemetry::evicted_transfers();
        Arc::new(Self { capacity, ledger: Mutex::default(), used_meter, evicted_meter })
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    /// The most that one client may hold.
    pub(super) fn share(&self) -> usize {
        self.capacity / 2
    }

    /// An empty charge for a body. `evicted` is cancelled if another takes its room.
    pub(super) fn arriving(
        self: &Arc<Self>,
        client: Client,
        expected: usize,
        evicted: CancellationToken,
    ) -> Charge {
        self.charge(self.ledger.lock().open(client, expected, Stage::Arriving(evicted)))
    }

    /// Sets room aside for a body. It leaves some over, for replies and for bodies that grow.
    pub(super) fn reserve(self: &Arc<Self>, client: Client, bytes: usize) -> Option<Charge> {
        let mut ledger = self.ledger.lock();
        let id = ledger.open(client, bytes, Stage::Secure);
        if self.resize(&mut ledger, id, bytes, self.capacity - self.capacity / 16).is_none() {
            ledger.close(id);
            return None;
        }
        Some(self.charge(id))
    }

    /// A charge for a reply, and its length. It is `written` only if no other has that name.
    pub(super) fn leaving(
        self: &Arc<Self>,
        client: Client,
        name: Name,
        written: impl FnOnce() -> Bytes,
    ) -> Result<(Charge, usize), Refusal> {
        if let Some((id, length)) = self.ledger.lock().join(&name) {
            return Ok((self.charge(id), length));
        }
        let bytes = written();
        let mut ledger = self.ledger.lock();
        if let Some((id, length)) = ledger.join(&name) {
            return Ok((self.charge(id), length));
        }
        let length = bytes.len();
        let id = ledger.open(client, length, Stage::Leaving(name.clone(), bytes));
        ledger.replies.insert(name, id);
        // One that could never fit takes its client's whole share, or it could never be fetched.
        if self.resize(&mut ledger, id, length.min(self.share()), self.capacity).is_none() {
            ledger.close(id);
            return Err(full());
        }
        Ok((self.charge(id), length))
    }

    fn charge(self: &Arc<Self>, id: u64) -> Charge {
        Charge { buffer: Arc::clone(self), id, turn: None }
    }

    fn resize(&self, ledger: &mut Ledger, id: u64, bytes: usize, ceiling: usize) -> Option<()> {
        let entry = ledger.entries.get_mut(&id)?;
        entry.expected = entry.expected.max(bytes);
        let client = entry.client;
        let before = entry.bytes;
        let own = (ledger.clients[&client].bytes - before + bytes).saturating_sub(self.share());
        let all = (ledger.used - before + bytes).saturating_sub(ceiling);
        if own > 0 || all > 0 {
            for victim in ledger.victims(id, own, all)? {
                let client = ledger.entries[&victim].client;
                throttled_warning!(%client, "cut off a slow transfer: {LIMIT} is reached");
                overload::note(LIMIT);
                self.evicted_meter.increment(1);
                ledger.close(victim);
            }
        }
        ledger.set_bytes(id, bytes);
        self.used_meter.set(ledger.used as f64);
        Some(())
    }
}

impl Ledger {
    fn open(&mut self, client: Client, expected: usize, stage: Stage) -> u64 {
        self.last_id += 1;
        let progress = Progress::new();
        let entry =
            Entry { client, bytes: 0, expected, progress, is_behind: false, holders: 1, stage };
        self.entries.insert(self.last_id, entry);
        self.clients.entry(client).or_default().entries += 1;
        self.last_id
    }

    fn join(&mut self, name: &Name) -> Option<(u64, usize)> {
        let id = *self.replies.get(name)?;
        let entry = self.entries.get_mut(&id)?;
        entry.holders += 1;
        entry.progress = Progress::new();
        Some((id, entry.expected))
    }

    fn set_bytes(&mut self, id: u64, bytes: usize) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let account = self.clients.entry(entry.client).or_default();
        account.bytes = account.bytes - entry.bytes + bytes;
        self.used = self.used - entry.bytes + bytes;
        entry.bytes = bytes;
    }

    fn close(&mut self, id: u64) {
        self.set_bytes(id, 0);
        let Some(Entry { client, stage, .. }) = self.entries.remove(&id) else { return };
        let account = self.clients.entry(client).or_default();
        account.entries -= 1;
        if account.entries == 0 {
            self.clients.remove(&client);
        }
        match stage {
            Stage::Arriving(evicted) => evicted.cancel(),
            Stage::Secure => {}
            Stage::Leaving(name, _) => _ = self.replies.remove(&name),
        }
    }

    /// Those that must give way to `id`, to free `own` bytes of its client's and `all` in all.
    fn victims(&self, id: u64, mut own: usize, mut all: usize) -> Option<Vec<u64>> {
        let now = Instant::now();
        let rank = |id: u64, entry: &Entry| Rank {
            is_stalled: entry.is_behind || entry.progress.quiet_for(now) >= limits::STALL_TIME,
            is_strangers: matches!(entry.client, Client::Stranger(_)),
            clients_entries: self.clients[&entry.client].entries,
            magnitude: entry.expected.checked_ilog2(),
            id,
        };
        let asking = self.entries.get(&id)?;
        let to_beat = rank(id, asking);
        let mut worse: Vec<_> = (self.entries.iter())
            .filter(|(_, entry)| !matches!(entry.stage, Stage::Secure))
            .map(|(&id, entry)| (rank(id, entry), entry))
            .filter(|(rank, _)| *rank > to_beat)
            .collect();
        worse.sort_unstable_by(|(a, _), (b, _)| Reverse(a).cmp(&Reverse(b)));

        let mut victims = Vec::new();
        worse.retain(|(rank, entry)| {
            let is_taken = own > 0 && entry.client == asking.client;
            if is_taken {
                (own, all) = (own.saturating_sub(entry.bytes), all.saturating_sub(entry.bytes));
                victims.push(rank.id);
            }
            !is_taken
        });
        for (rank, entry) in worse {
            if all > 0 {
                all = all.saturating_sub(entry.bytes);
                victims.push(rank.id);
            }
        }
        (own == 0 && all == 0).then_some(victims)
    }
}

impl Charge {
    pub(super) fn resize(&self, bytes: usize) -> Result<(), Refusal> {
        self.buffer
            .resize(&mut self.buffer.ledger.lock(), self.id, bytes, self.buffer.capacity)
            .ok_or_else(full)
    }

    /// Notes that more of the body has come.
    pub(super) fn advance(&self, bytes: usize) -> Result<(), Refusal> {
        self.with_entry(|entry| entry.progress.add(bytes)).ok_or_else(full)
    }

    /// Notes that all of the body has come.
    pub(super) fn arrive(&mut self) -> Result<(), Refusal> {
        if let Some(turn) = &mut self.turn {
            turn.begin_work();
        }
        self.with_entry(|entry| entry.stage = Stage::Secure).ok_or_else(full)
    }

    /// Ends its turn. `evicted` is cancelled if another then takes its room.
    pub(super) fn fall_behind(&mut self, evicted: CancellationToken) {
        self.with_entry(|entry| {
            entry.is_behind = true;
            entry.stage = Stage::Arriving(evicted);
        });
        self.turn = None;
    }

    /// A part of the reply, unless it has been evicted.
    pub(super) fn read(&self, part: Range<usize>) -> Option<Bytes> {
        self.with_entry(|entry| {
            entry.progress.add(part.len());
            let Stage::Leaving(_, bytes) = &entry.stage else { return None };
            Some(bytes.slice(part))
        })?
    }

    fn with_entry<T>(&self, change: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        self.buffer.ledger.lock().entries.get_mut(&self.id).map(change)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut ledger = self.buffer.ledger.lock();
        let Some(entry) = ledger.entries.get_mut(&self.id) else { return };
        entry.holders -= 1;
        if entry.holders == 0 {
            ledger.close(self.id);
            self.buffer.used_meter.set(ledger.used as f64);
        }
    }
}
