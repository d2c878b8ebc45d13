//! From a node's id to its key in the cache.
//!
//! Instances of different versions share a cache, so none of these hashes may ever change.

use crate::{
    NodeId,
    id::{Fingerprint, hash},
};

/// Keeps the keys of different `SELECT`s and databases apart, on one cache.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scope {
    select: i64,
    database: i64,
}

impl Scope {
    pub(super) fn new(select: &str, node_columns: &str, database: &str) -> Self {
        let select = hash(b's', format!("{select}\0{node_columns}").as_bytes());
        Self { select, database: 0 }.on_database(database)
    }

    pub(super) fn on_database(self, name: &str) -> Self {
        Self { database: hash(b'd', name.as_bytes()), ..self }
    }

    pub(super) fn key(self, node: Fingerprint) -> NodeId {
        NodeId::new(self.select ^ self.database ^ node.get())
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::id::Id;

    #[test]
    fn keys_never_change() {
        let scope = Scope::new("SELECT * FROM jobs", "device", "fleet");
        let keys = [
            Fingerprint::of(&Id::Integer(7)),
            Fingerprint::of(&Id::Integer(u64::MAX.into())),
            Fingerprint::of(&Id::Uuid(Uuid::from_u128(7))),
            Fingerprint::of(&Id::Text("é".into())),
            Fingerprint::of_collation_key("0045"),
        ];
        let pinned = [
            -3_226_623_025_413_310_569,
            3_226_623_025_413_310_575,
            3_564_634_656_230_158_768,
            -5_956_295_163_323_957_634,
            5_410_248_894_436_891_830,
        ];
        assert_eq!(keys.map(|node| scope.key(node).get()), pinned);
    }
}
