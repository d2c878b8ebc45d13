//! The copy itself, and the pushes that keep it true.
//!
//! It needs no limit or eviction of its own: the server pushes the end of every key, so the copy
//! holds no more markers than the server does.

use std::{array, collections::HashMap, fmt, hash::BuildHasher, sync::Arc};

use dispatch_cache_core::NodeId;
use foldhash::fast::{FixedState, RandomState};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::validity::{Tick, Validity};

/// Enough that threads seldom meet, and that a change seldom voids another node's [`Stamp`].
const SHARDS: usize = 256;

pub struct Markers {
    origin: Instant,
    shards: Box<[OwnCacheLine; SHARDS]>,
}

#[derive(Default)]
#[repr(align(64))]
struct OwnCacheLine(Mutex<Shard>);

#[derive(Default)]
struct Shard {
    markers: HashMap<NodeId, Marker, RandomState>,
    changes: u64,
}

/// With its key, 25 bytes of a table that is from 7/16 to 7/8 full.
pub(super) struct Marker {
    pub(super) expires: Tick,
    /// That of the connection that it was read on. No other is sure to hear of its end.
    pub(super) validity: Arc<Validity>,
}

/// Taken before the server is read, and void after any change to the node: the lease again, one
/// level up. It is only a count, so a read that is dropped leaves nothing behind.
pub(super) struct Stamp(u64);

pub(super) enum Found {
    Believed,
    /// Believed, but it is time to renew this validity.
    Fading(Arc<Validity>),
    /// There is a copy, and its validity has lapsed.
    Doubted(Arc<Validity>),
    Nothing,
}

impl Markers {
    #[inline]
    pub(super) fn now(&self) -> Tick {
        Tick::default().after(self.origin.elapsed())
    }

    #[inline]
    pub(super) fn find(&self, node: NodeId, now: Tick) -> Found {
        // The validity is asked under the lock. Afterwards, it could have been renewed by a reply that
        // came behind the push for this very marker.
        let shard = self.shard(node);
        match shard.markers.get(&node).filter(|marker| now < marker.expires) {
            None => Found::Nothing,
            Some(Marker { validity, .. }) if !validity.holds(now) => {
                Found::Doubted(Arc::clone(validity))
            }
            Some(Marker { validity, .. }) if validity.needs_renewal(now) => {
                Found::Fading(Arc::clone(validity))
            }
            Some(_) => Found::Believed,
        }
    }

    pub(super) fn stamp(&self, node: NodeId) -> Stamp {
        Stamp(self.shard(node).changes)
    }

    /// Replaces the node's copy with what a read found, or with nothing if that may be out of date.
    pub(super) fn record(&self, node: NodeId, marker: Option<Marker>, stamp: Stamp) {
        let mut shard = self.shard(node);
        match marker.filter(|_| stamp.0 == shard.changes) {
            Some(marker) => shard.markers.insert(node, marker),
            None => shard.markers.remove(&node),
        };
    }

    pub(super) fn forget(&self, node: NodeId) {
        let mut shard = self.shard(node);
        shard.changes += 1;
        shard.markers.remove(&node);
    }

    pub(crate) fn forget_all_under(&self, validity: &Arc<Validity>) {
        for shard in self.shards.iter() {
            let mut shard = shard.lock();
            shard.changes += 1;
            shard.markers.retain(|_, marker| !Arc::ptr_eq(&marker.validity, validity));
            shard.markers.shrink_to_fit();
        }
    }

    #[inline]
    fn shard(&self, node: NodeId) -> MutexGuard<'_, Shard> {
        self.shards[FixedState::default().hash_one(node) as usize % SHARDS].lock()
    }
}

impl Default for Markers {
    fn default() -> Self {
        let shards = Box::new(array::from_fn(|_| OwnCacheLine::default()));
        Self { origin: Instant::now(), shards }
    }
}

impl fmt::Debug for Markers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Markers").finish_non_exhaustive()
    }
}

impl OwnCacheLine {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, Shard> {
        self.0.lock()
    }
}

/// Takes one connection's pushes. Each must be given before any reply that came behind it.
///
/// Dropping it forgets the markers that were read on the connection.
#[derive(Debug)]
pub struct Feed {
    markers: Arc<Markers>,
    validity: Arc<Validity>,
}

impl Feed {
    pub fn new(markers: &Arc<Markers>) -> Self {
        Self { markers: Arc::clone(markers), validity: Arc::default() }
    }

    pub fn validity(&self) -> Arc<Validity> {
        Arc::clone(&self.validity)
    }

    pub fn changed(&self, node: NodeId) {
        self.markers.forget(node);
    }

    pub fn flushed(&self) {
        self.markers.forget_all_under(&self.validity);
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.flushed();
    }
}
