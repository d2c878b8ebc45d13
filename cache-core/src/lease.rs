use uuid::Uuid;

/// Permission to store one marker, which any invalidation of the node revokes.
///
/// A backend makes one in [`lease`](crate::DispatchCache::lease) and stores it as a `u128`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lease(u128);

impl Lease {
    /// A lease that no other call, in any process, returns.
    pub fn unique() -> Self {
        // The operating system's randomness, unlike a seeded generator's, differs after a fork.
        Self(Uuid::new_v4().as_u128())
    }
}

impl From<u128> for Lease {
    fn from(token: u128) -> Self {
        Self(token)
    }
}

impl From<Lease> for u128 {
    fn from(lease: Lease) -> Self {
        lease.0
    }
}
