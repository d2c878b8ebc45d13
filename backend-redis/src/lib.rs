//! [`RedisCache`], the [`DispatchCache`] that several instances can share.
//!
//! | URL | Reaches | Feature |
//! |---|---|---|
//! | `redis://host:6379/0` | one server, or a managed service's endpoint | |
//! | `redis+sentinel://host1:26379,host2:26379/service` | the primary that Sentinel names | `sentinel` |
//! | `redis+cluster://host1:6379,host2:6379` | every primary of a Cluster | `cluster` |
//! | `rediss://…`, `rediss+sentinel://…`, `rediss+cluster://…` | the same over TLS | `tls` |
//!
//! `tls` compiles in rustls's provider ring. If your application has another, use `tls-no-provider`.
//!
//! Credentials go before the hosts, as `user:password@` or `:password@`, percent-encoded. If the
//! Sentinels have their own, add `?sentinel_password=…`, and `&sentinel_username=…` for a user.
//!
//! The [`source`](std::error::Error::source) of an error that a server caused is the `redis`
//! crate's own, less any words that could quote a password.
//!
//! The backend needs Redis 6.2 or later, or Valkey.

// The modules are layers. Each uses only those on the lines below its own:
//
//   builder                   takes the settings
//   cache                     the trait
//   commands, wake            merge concurrent calls; the wake channel, over pub/sub
//   supervisor                stays connected, and fails calls at once while it is not
//   primaries                 one set of connections, whatever the deployment
//   location                  reads a URL into a deployment
//   sentinel, cluster         find primaries, and route to them
//   tracking                  has a server push its changes
//   probe                     judges a server
//   request                   each command and its reply
//   connection                one socket
//   near                      the copy of the markers, and when to believe it
//   login, transport          who it logs in as; the bytes under it
//   credentials, key, tls     settings, checked
//   error
//   address
mod address;
mod builder;
mod cache;
#[cfg(feature = "cluster")]
mod cluster;
mod commands;
mod connection;
mod credentials;
mod error;
mod key;
mod location;
mod login;
#[doc(hidden)]
pub mod near;
mod primaries;
mod probe;
mod request;
#[cfg(feature = "sentinel")]
mod sentinel;
mod supervisor;
#[cfg(feature = "tls-no-provider")]
mod tls;
mod tracking;
mod transport;
mod wake;

pub use builder::RedisCacheBuilder;
pub use cache::RedisCache;
pub use credentials::Credentials;
pub use dispatch_cache_core::{CacheError, CacheErrorKind, DispatchCache, NodeId};
