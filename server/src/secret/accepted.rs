//! Checking a secret that a client offers.

use std::sync::Arc;

use parking_lot::RwLock;
use sha2::{Digest as _, Sha256};
use subtle::{ConditionallySelectable, ConstantTimeEq};

use crate::secret;

/// What is kept of a secret, so that a comparison shows nothing of it, not even a length.
pub(crate) type Digest = [u8; 32];

pub(crate) fn digest(secret: &str) -> Digest {
    Sha256::digest(secret).into()
}

/// One secret.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) digest: Digest,
    /// What it gives a node that enrols with it.
    pub(crate) tags: Vec<String>,
}

/// What an enrol secret gives a node.
pub(crate) struct Grant {
    /// Tells it from the others, and is too short to test guesses against.
    pub(crate) id: u16,
    pub(crate) tags: Vec<String>,
    /// The tags that the other secrets give.
    pub(crate) others: Vec<String>,
}

/// The secrets that open something. Clones share them.
#[derive(Clone)]
pub(crate) struct Accepted(Arc<RwLock<Vec<Entry>>>);

impl Accepted {
    pub(crate) fn new(entries: Vec<Entry>) -> Self {
        Self(Arc::new(RwLock::new(entries)))
    }

    pub(crate) fn entries(&self) -> Vec<Entry> {
        self.0.read().clone()
    }

    pub(crate) fn replace(&self, entries: Vec<Entry>) {
        *self.0.write() = entries;
    }

    /// Whether `offered` is one of them, in constant time.
    pub(crate) fn includes(&self, offered: &str) -> bool {
        self.position(offered).is_some()
    }

    /// What `offered` gives, from each place that lists it, if it is one of them.
    pub(crate) fn grant_of(&self, offered: &str) -> Option<Grant> {
        let offered = digest(secret::meant_by(offered)?);
        let entries = self.0.read();
        let (same, others): (Vec<_>, Vec<_>) =
            entries.iter().partition(|entry| entry.digest.ct_eq(&offered).into());
        let tags = |entries: &[&Entry]| entries.iter().flat_map(|it| it.tags.clone()).collect();
        let id = u16::from_be_bytes([offered[0], offered[1]]);
        (!same.is_empty()).then(|| Grant { id, tags: tags(&same), others: tags(&others) })
    }

    /// Which of them `offered` is, in constant time.
    pub(crate) fn position(&self, offered: &str) -> Option<usize> {
        let offered = digest(secret::meant_by(offered)?);
        let entries = self.0.read();
        let mut number = 0_u64;
        for (entry, its_number) in entries.iter().zip(1_u64..) {
            number.conditional_assign(&its_number, entry.digest.ct_eq(&offered));
        }
        (number as usize).checked_sub(1)
    }
}
