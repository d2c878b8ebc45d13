//! [`RedisCache`], the [`DispatchCache`] that several instances can share.
//!
//! | URL | Reaches | Feature |
//! |---|---|---|
//! | `redis://host:6379/0` | one server, or a managed service's endpoint | |
//! | `redis+sentinel://host1:26379,host2:26379/service` | the primary that Sentinel names | `sentinel` |
//! | `redis+cluster://host1:6379,host2:6379` | every primary of a Cluster | `cluster` |
//! | `rediss://…`, `rediss+sentinel://…`, `rediss+cluster://…` | the same over TLS | `tls` |
//!
//! Credentials go before the hosts, as `user:password@` or `:password@`, percent-encoded. If the
//! Sentinels have their own, add `?sentinel_password=…`, and `&sentinel_username=…` for a user.
//!
//! The backend needs Redis 6.2 or later, or Valkey.

mod builder;
mod cache;
#[cfg(feature = "cluster")]
mod cluster;
mod connection;
mod error;
mod key;
mod location;
mod probe;
mod request;
#[cfg(feature = "sentinel")]
mod sentinel;
mod session;
mod supervisor;
#[cfg(feature = "tls")]
mod tls;

pub use builder::RedisCacheBuilder;
pub use cache::RedisCache;
pub use dispatch_cache_core::{CacheError, CacheErrorKind, DispatchCache, NodeId};
