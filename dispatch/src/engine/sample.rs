//! Picks the node that the spot check reads next.

use std::{
    any::Any,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;

use crate::NodeId;

/// Of the nodes that are offered, the next on a ring. So the fleet is checked in turn, and a node
/// that polls often is no likelier to be picked than any other.
pub(super) struct Sample {
    start: AtomicU64,
    /// How far the pick is from `start`. It spares nearly every offer the lock.
    distance: AtomicU64,
    /// Naming the node's type would put a bound on the struct `Queries`.
    pick: Mutex<Option<(NodeId, Box<dyn Any + Send>)>>,
}

impl Sample {
    pub(super) fn new() -> Self {
        Self { start: fastrand::u64(..).into(), distance: u64::MAX.into(), pick: Mutex::default() }
    }

    #[inline]
    pub(super) fn offer(&self, key: NodeId, node: &(impl Any + Clone + Send)) {
        let distance = place(key).wrapping_sub(self.start.load(Relaxed));
        if distance < self.distance.load(Relaxed) {
            self.replace(key, Box::new(node.clone()), distance);
        }
    }

    #[cold]
    fn replace(&self, key: NodeId, node: Box<dyn Any + Send>, distance: u64) {
        let mut pick = self.pick.lock();
        self.distance.store(distance, Relaxed);
        *pick = Some((key, node));
    }

    pub(super) fn take<Node: Any>(&self) -> Option<(NodeId, Node)> {
        let mut pick = self.pick.lock();
        let (key, node) = pick.take()?;
        // Two on: with one, this node would be `u64::MAX` away, and a lone node never picked again.
        self.start.store(place(key).wrapping_add(2), Relaxed);
        self.distance.store(u64::MAX, Relaxed);
        Some((key, *node.downcast().ok()?))
    }
}

/// A node's place on the ring. Neighbouring ids are far apart on it.
#[inline]
fn place(key: NodeId) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
    key.get().cast_unsigned().wrapping_mul(GOLDEN_RATIO)
}
