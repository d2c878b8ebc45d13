//! From a node's id to 64 bits.
//!
//! Instances of different versions share a cache, so none of these hashes may ever change.

use sha2::{Digest, Sha256};

use super::{Id, NodeIdType, for_each_part};

/// Tells one node of a store from the others. Ids that the database takes as equal have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint(i64);

impl Fingerprint {
    /// Of one part.
    pub(crate) fn of(id: &Id<'_>) -> Self {
        Self(match id {
            // No type of id has more than 64 bits, so these never collide.
            Id::Integer(integer) => *integer as i64,
            Id::Uuid(uuid) => hash(b'u', uuid.as_bytes()),
            Id::Text(text) => hash(b't', text.as_bytes()),
        })
    }

    /// Of the text that the database gives alike for all the spellings of one part.
    #[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
    pub(crate) fn of_collation_key(key: &str) -> Self {
        Self(hash(b'c', key.as_bytes()))
    }

    /// Of a whole id, given those of its parts. An id of one part has that part's.
    pub(crate) fn of_parts(parts: &[Self]) -> Self {
        if let [only] = parts {
            return *only;
        }
        // Each part takes eight bytes, so none can run into the next.
        let bytes: Vec<u8> = parts.iter().flat_map(|part| part.0.to_be_bytes()).collect();
        Self(hash(b'p', &bytes))
    }

    /// Of a whole id, exactly as it is spelt.
    pub(crate) fn of_node(node: &impl NodeIdType) -> Self {
        let mut parts = Vec::new();
        for_each_part(node, |part| parts.push(Self::of(&part)));
        Self::of_parts(&parts)
    }

    pub(crate) fn get(self) -> i64 {
        self.0
    }
}

/// A cryptographic hash, because a node may choose its id, and must not be able to take another's.
pub(crate) fn hash(domain: u8, bytes: &[u8]) -> i64 {
    let digest: [u8; 32] = Sha256::new_with_prefix([domain]).chain_update(bytes).finalize().into();
    i64::from_be_bytes(std::array::from_fn(|at| digest[at]))
}
