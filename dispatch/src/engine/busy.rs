//! The busy list: the nodes that may have work, for which no marker is believed.

use std::{
    array,
    collections::HashMap,
    hash::BuildHasher,
    sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst},
};

use foldhash::fast::{FixedState, RandomState};
use parking_lot::{Mutex, MutexGuard};

use crate::NodeId;

/// Enough that threads seldom meet, and that growing or pruning one holds up no check-in for long.
/// Few enough that a long list is in large blocks, which an allocator hands back to the system.
const SHARDS: usize = 32;

/// Keys are bytes so that an entry has no padding: 13 bytes, of a table that is at least 7/16 full.
type Shard = HashMap<[u8; 8], Stamp, RandomState>;

pub(super) struct BusyList {
    shards: Box<[Mutex<Shard>; SHARDS]>,
    /// Spares an idle fleet the locks.
    len: AtomicUsize,
    /// Counts the listings.
    clock: AtomicU32,
}

/// A moment, in listings. It wraps, which at worst keeps an entry for longer.
#[derive(Clone, Copy)]
pub(super) struct Stamp(u32);

impl Stamp {
    fn is_after(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0).cast_signed() > 0
    }
}

impl BusyList {
    pub(super) fn new() -> Self {
        Self {
            shards: Box::new(array::from_fn(|_| Mutex::default())),
            len: AtomicUsize::new(0),
            clock: AtomicU32::new(0),
        }
    }

    /// Take this before a read or a sweep. What that finds says nothing of later listings.
    pub(super) fn now(&self) -> Stamp {
        Stamp(self.clock.load(SeqCst))
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.load(SeqCst)
    }

    #[inline]
    pub(super) fn contains(&self, key: NodeId) -> bool {
        self.len() > 0 && self.shard(key).contains_key(&bytes(key))
    }

    /// Lists these nodes, or renews their stamps. Their work must have been committed.
    pub(super) fn list(&self, keys: &[NodeId]) {
        self.clock.fetch_add(1, SeqCst);
        for &key in keys {
            let mut shard = self.shard(key);
            // Stamped under the lock, so that a slow listing cannot put back an older stamp.
            if shard.insert(bytes(key), self.now()).is_none() {
                self.len.fetch_add(1, SeqCst);
            }
        }
    }

    /// A read that began at this moment found no work for the node.
    pub(super) fn unlist(&self, key: NodeId, began: Stamp) {
        let mut shard = self.shard(key);
        if shard.get(&bytes(key)).is_some_and(|listed| !listed.is_after(began)) {
            shard.remove(&bytes(key));
            self.removed(1, &mut shard);
        }
    }

    /// A sweep that began at this moment has listed again every node that has work.
    pub(super) fn unlist_rest(&self, began: Stamp) {
        if self.len() == 0 {
            return;
        }
        for shard in self.shards.iter() {
            let mut shard = shard.lock();
            let before = shard.len();
            shard.retain(|_, listed| listed.is_after(began));
            self.removed(before - shard.len(), &mut shard);
        }
    }

    fn removed(&self, count: usize, shard: &mut Shard) {
        self.len.fetch_sub(count, SeqCst);
        if shard.len() <= shard.capacity() / 4 {
            shard.shrink_to_fit();
        }
    }

    #[inline]
    fn shard(&self, key: NodeId) -> MutexGuard<'_, Shard> {
        self.shards[FixedState::default().hash_one(key) as usize % SHARDS].lock()
    }
}

#[inline]
fn bytes(key: NodeId) -> [u8; 8] {
    key.get().to_ne_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODE: NodeId = NodeId::new(7);

    #[test]
    fn stamps_keep_their_order_when_the_clock_wraps() {
        for clock in [0, i32::MAX.cast_unsigned(), u32::MAX] {
            let busy = BusyList { clock: clock.into(), ..BusyList::new() };
            let before = busy.now();
            busy.list(&[NODE]);
            busy.unlist(NODE, before);
            busy.unlist_rest(before);
            assert!(busy.contains(NODE));
            busy.unlist(NODE, busy.now());
            assert!(!busy.contains(NODE));
        }
    }

    #[test]
    fn memory_is_given_back_after_reads_and_after_a_sweep() {
        let nodes: Vec<_> = (0..20_000).map(NodeId::new).collect();
        let busy = BusyList::new();
        let room = || busy.shards.iter().map(|shard| shard.lock().capacity()).sum::<usize>();
        busy.list(&nodes);
        nodes.iter().for_each(|node| busy.unlist(*node, busy.now()));
        assert_eq!(room(), 0);
        busy.list(&nodes);
        assert_eq!(busy.len(), nodes.len());
        busy.unlist_rest(busy.now());
        assert_eq!(room(), 0);
    }
}
