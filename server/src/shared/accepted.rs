//! Checking a secret that a client offers.

use std::sync::{Arc, PoisonError, RwLock};

use sha2::{Digest as _, Sha256};
use subtle::{ConditionallySelectable, ConstantTimeEq};

use super::secret;

/// What is kept of a secret, so that a comparison shows nothing of it, not even a length.
pub(crate) type Digest = [u8; 32];

pub(crate) fn digest(secret: &str) -> Digest {
    Sha256::digest(secret).into()
}

/// The secrets that open something. Clones share them.
#[derive(Clone)]
pub(crate) struct Accepted(Arc<RwLock<Vec<Digest>>>);

impl Accepted {
    pub(crate) fn new(digests: Vec<Digest>) -> Self {
        Self(Arc::new(RwLock::new(digests)))
    }

    pub(crate) fn digests(&self) -> Vec<Digest> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn replace(&self, digests: Vec<Digest>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = digests;
    }

    /// Whether `offered` is one of them, in constant time.
    pub(crate) fn includes(&self, offered: &str) -> bool {
        self.position(offered).is_some()
    }

    /// Which of them `offered` is, in constant time.
    pub(crate) fn position(&self, offered: &str) -> Option<usize> {
        let offered = digest(secret::meant_by(offered)?);
        let digests = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let mut number = 0_u64;
        for (digest, its_number) in digests.iter().zip(1_u64..) {
            number.conditional_assign(&its_number, digest.ct_eq(&offered));
        }
        (number as usize).checked_sub(1)
    }
}
