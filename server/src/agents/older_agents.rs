//! Taking a very large request from an agent before 5.23.0, whose key comes only at its end.
//!
//! Refused, it would send the same for ever. But whoever can reach the port must not be able to
//! fill the disk. So it is lent to one request at a time, from where such an agent has checked in.

use std::{collections::HashSet, sync::Arc};

use parking_lot::RwLock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::http::{
    peer::{Client, Peer},
    reply::Refusal,
};

/// Past so many they are forgotten, until their next check-ins.
const ADDRESSES: usize = 100_000;

pub(super) struct OlderAgents {
    addresses: RwLock<HashSet<Client>>,
    disk: Arc<Semaphore>,
}

impl OlderAgents {
    pub(super) fn new() -> Self {
        Self { addresses: RwLock::default(), disk: Arc::new(Semaphore::new(1)) }
    }

    /// Notes that the current peer has shown a node's key, and not in a header.
    pub(super) fn seen_here(&self) {
        let address = Peer::current().stranger();
        if self.addresses.read().contains(&address) {
            return;
        }
        let mut addresses = self.addresses.write();
        if addresses.len() >= ADDRESSES {
            addresses.clear();
        }
        addresses.insert(address);
    }

    /// `None` if no such agent is known at the current peer's address.
    pub(super) fn lend_disk(&self) -> Result<Option<OwnedSemaphorePermit>, Refusal> {
        if !self.addresses.read().contains(&Peer::current().stranger()) {
            return Ok(None);
        }
        let loan = Arc::clone(&self.disk).try_acquire_owned().map(Some);
        loan.map_err(|_| Refusal::unavailable("another very large log is arriving; try again"))
    }
}
