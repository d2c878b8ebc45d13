//! The [`DispatchCache`] trait: a cache of the answer "this node has no pending queries".
//!
//! Depend on this crate to write a backend. To use one, start from `dispatch-queries`, which
//! re-exports what an application needs from here.
//!
//! | Feature | Adds |
//! |---|---|
//! | `mock` | `MockDispatchCache`, for unit tests |
//! | `conformance` | the `conformance` module, whose suite holds a backend to the contract |
//!
//! # Writing a backend
//!
//! Implement the four required methods of [`DispatchCache`], and no more: the engine chooses every
//! TTL, and handles every error. The cache under it needs a compare-and-set that is atomic with its
//! deletes. The repository's example `new_backend` is a whole backend on a `HashMap`, with its tests.
//!
//! | Method | Tempting mistake |
//! |---|---|
//! | `has_no_pending_queries` | an error for an absent entry; reading a replica; sharing the answer of a read that began earlier |
//! | `lease` | sending the same [`Lease`] again on a retry |
//! | `set_no_pending_queries` | comparing and setting in two steps; keeping the lease's TTL |
//! | `invalidate_many` | returning `Ok` when a chunk failed |
//!
//! - No entry may end late. Round a TTL down, and store nothing if that leaves zero.
//! - Report a fault with [`CacheError::new`], and keep secrets out of its cause. Fail fast rather
//!   than wait for a server to come back: the engine answers without the cache.
//! - A backend that instances share can also give a [`WakeChannel`], so that work from one ends a
//!   wait on another at once. In an outage, it must not queue wakes without limit.
//! - A cache that wraps another should pass on [`wake_channel`](DispatchCache::wake_channel) and
//!   [`connection_error`](DispatchCache::connection_error).
//!
//! Test it with `conformance::suite!`, by giving your dev-dependency the feature `conformance`. A
//! backend on a server should opt in to the cases with two handles, and with outages. The suite
//! never ends an outage and does not cover wakes, so test those yourself.

mod cache;
#[cfg(feature = "conformance")]
pub mod conformance;
mod error;
mod forward;
mod lease;
#[cfg(feature = "mock")]
mod mock;
mod node;
mod wake;

/// The attribute that an implementation of [`DispatchCache`] needs.
pub use async_trait::async_trait;
pub use cache::DispatchCache;
pub use error::{CacheError, CacheErrorKind};
pub use lease::Lease;
#[cfg(feature = "mock")]
pub use mock::MockDispatchCache;
pub use node::NodeId;
pub use wake::{Wake, WakeChannel};
