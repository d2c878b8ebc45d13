//! Where a key's hash is found: in the copy in memory, or else in the database.

use std::{collections::HashMap, sync::Arc, time::Duration};

use dispatch_merge::RoundTrip;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use super::{key::KeyHash, trust::Trust};
use crate::{
    Error, NodeId, defaults,
    details::Digest,
    sql::{
        database::{Database, Purpose, overloaded},
        operations::{
            changes::{Change, Version},
            keys::StoredKey,
        },
    },
    task::within,
};

/// A copy of every node's key hash, and of the digest of its details. It can accept a key, but only
/// the database refuses one.
///
/// Nothing but the follower adds to it. Filling it on a miss would race with the end of a key,
/// and would cost each instance a statement for each node.
pub(super) struct Keyring {
    entries: RwLock<HashMap<NodeId, Entry>>,
    /// Where the database stood when the follower last caught up.
    version: Mutex<Option<Version>>,
    trust: Trust,
}

struct Entry {
    hash: KeyHash,
    /// When the key was made, or later.
    revision: i64,
    details: Digest,
    details_revision: i64,
    /// This process has ended the key, and the follower has yet to read that.
    ended: bool,
}

impl Entry {
    fn set_details(&mut self, revision: i64, details: Digest) {
        if revision >= self.details_revision {
            self.details = details;
            self.details_revision = revision;
        }
    }
}

impl Keyring {
    pub(super) fn new(max_staleness: Duration) -> Self {
        Self {
            entries: RwLock::default(),
            version: Mutex::default(),
            trust: Trust::new(max_staleness, Instant::now()),
        }
    }

    pub(super) fn vouches_for(&self, node: NodeId, hash: &KeyHash, now: Instant) -> bool {
        // Trust first, or a renewal could vouch for the entry that it had just replaced.
        self.trust.holds(now) && {
            let entries = self.entries.read();
            entries.get(&node).is_some_and(|entry| !entry.ended && entry.hash.matches(hash))
        }
    }

    /// The revision at which a key was made.
    pub(super) fn revision_of(&self, node: NodeId, hash: &KeyHash) -> Option<i64> {
        let entries = self.entries.read();
        entries.get(&node).filter(|entry| entry.hash.matches(hash)).map(|entry| entry.revision)
    }

    /// Records that a read which began at this time left nothing to catch up on.
    pub(super) fn confirm(&self, version: Version, began: Instant) {
        *self.version.lock() = Some(version);
        self.trust.renew(began);
    }

    /// Where the database stood at most `max_staleness` ago, if that is known.
    pub(super) fn version(&self, now: Instant) -> Option<Version> {
        if self.trust.holds(now) { *self.version.lock() } else { None }
    }

    /// Stops vouching for the key that this change replaced, without waiting for the follower.
    pub(super) fn end_key_before(&self, change: &StoredKey) {
        if let Some(entry) = self.entries.write().get_mut(&change.node) {
            entry.ended |= entry.revision < change.revision;
        }
    }

    /// `None` if that is not known.
    pub(super) fn details_of(&self, node: NodeId) -> Option<Digest> {
        self.entries.read().get(&node).filter(|entry| !entry.ended).map(|entry| entry.details)
    }

    /// Takes in details that this process has written, without waiting for the follower.
    pub(super) fn set_details(&self, node: NodeId, revision: i64, details: Digest) {
        if let Some(entry) = self.entries.write().get_mut(&node) {
            entry.set_details(revision, details);
        }
    }

    /// Applies changes in order, and returns how they change the digest of all keys.
    pub(super) fn apply(&self, changes: &[Change]) -> i64 {
        let mut entries = self.entries.write();
        let mut digest = 0;
        for &Change { key: StoredKey { node, revision, hash }, details, .. } in changes {
            let hash = hash.map(KeyHash);
            let old = match (hash, entries.get_mut(&node)) {
                // Only its details have changed, so a key that has been ended here stays so.
                (Some(hash), Some(entry)) if entry.hash.matches(&hash) => {
                    entry.set_details(revision, details);
                    continue;
                }
                (Some(hash), _) => {
                    let details_revision = revision;
                    let entry = Entry { hash, revision, details, details_revision, ended: false };
                    entries.insert(node, entry)
                }
                (None, _) => entries.remove(&node),
            };
            digest ^= hash.map_or(0, KeyHash::digest) ^ old.map_or(0, |old| old.hash.digest());
        }
        digest
    }

    pub(super) fn clear(&self) {
        self.entries.write().clear();
    }
}

/// Reads the key hashes of many nodes at once.
pub(super) struct LookUpKeys {
    db: Arc<Database>,
    meter: metrics::Counter,
}

impl LookUpKeys {
    pub(super) fn new(db: Arc<Database>) -> Self {
        const METER: &str = "dispatch_key_lookups_total";
        metrics::describe_counter!(METER, "Node keys that had to be checked in the database");
        Self { db, meter: metrics::counter!(METER) }
    }
}

impl RoundTrip for LookUpKeys {
    type Request = NodeId;
    type Reply = Option<KeyHash>;
    type Error = Error;

    async fn run(&self, nodes: Vec<NodeId>) -> Result<Vec<Option<KeyHash>>, Error> {
        self.meter.increment(nodes.len() as u64);
        let read = async { self.db.connection(Purpose::CheckIn).await?.keys_of(&nodes).await };
        let keys = within(defaults::DATABASE_TIMEOUT, read).await?.into_iter();
        let hashes: HashMap<_, _> = keys.map(|key| (key.node, key.hash.map(KeyHash))).collect();
        Ok(nodes.iter().map(|node| hashes.get(node).copied().flatten()).collect())
    }

    fn overloaded(&self) -> Error {
        overloaded()
    }
}
