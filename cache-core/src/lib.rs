//! The [`DispatchCache`] trait: a cache of the answer "this node has no pending queries".
//!
//! Depend on this crate to write a backend. To use one, start from `dispatch-queries`, which
//! re-exports what an application needs from here.
//!
//! | Feature | Adds |
//! |---|---|
//! | `mock` | `MockDispatchCache`, for unit tests |
//! | `conformance` | the `conformance` module, whose suite holds a backend to the contract |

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
