//! Hands queries to a fleet of polling nodes, through a cache that cannot hide one.
//!
//! Nearly every check-in finds nothing. [`Queries`] remembers that in a [`DispatchCache`], and
//! answers the next one without the database.
//!
//! # Promises
//!
//! | | |
//! |---|---|
//! | Fresh | Once `create` or `invalidate` has returned, every later check-in gets the work: on the same engine always, and on another through the same cache when nothing is faulty or overloaded. |
//! | Bounded | Whatever the cache does, holds or is shared with, a check-in that starts `max_staleness` after the commit gets the work. |
//! | Self-healing | Work that the store's own catch-up misses, as after a restore, is delivered within `heal_within`. |
//! | Transparent | No cache fault fails a call. A database fault is an error, and is never cached. |
//! | Cheap | 10,000 idle nodes cost an engine at most 50 statements a minute, with the cache warm or down. |
//!
//! # Features
//!
//! None is on by default. The backends are crates of their own: `dispatch-cache-redis`,
//! `dispatch-cache-moka` and `dispatch-cache-null`.
//!
//! | Feature | Adds |
//! |---|---|
//! | `sqlite`, `postgres` | `ScanStore` and `SqlStore` on that database, and `tables` of your own beside them |
//! | `mysql` | `ScanStore` on MySQL and MariaDB |
//! | `tls-ring` | TLS to the database with ring. Leave it off if the application has its own rustls provider. |
//! | `nodes` | with `sqlite` or `postgres`, the node registry: enrolment, keys, tags, search, targeting and standing queries |
//! | `mock` | the fakes `MemoryStore` and `MemoryWork`, and a mock of each trait, for unit tests |
//! | `conformance` | the suites that hold your own [`ScanWork`] or [`PendingWork`] to its contract |

mod claiming;
#[cfg(feature = "conformance")]
pub mod conformance;
pub mod defaults;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod details;
mod engine;
mod error;
mod id;
#[cfg(feature = "mock")]
mod memory;
#[cfg(any(test, feature = "mock"))]
mod memory_work;
#[cfg(any(test, feature = "mock"))]
mod mock;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod names;
#[cfg(all(feature = "nodes", any(feature = "sqlite", feature = "postgres")))]
mod nodes;
mod outcome;
mod pools;
mod query;
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
mod scan;
mod scan_work;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod scope;
mod source;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;
mod store;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub mod tables;
mod task;
mod validate;

#[cfg(feature = "mock")]
pub use dispatch_cache_core::MockDispatchCache;
pub use dispatch_cache_core::{
    CacheError, CacheErrorKind, DispatchCache, Lease, NodeId, Wake, WakeChannel, async_trait,
};
pub use engine::{Created, Health, Queries, QueriesBuilder};
pub use error::{Error, ErrorKind};
pub use id::{IdParts, NodeIdType};
#[cfg(feature = "mock")]
pub use memory::MemoryStore;
#[cfg(any(test, feature = "mock"))]
pub use memory_work::MemoryWork;
#[cfg(any(test, feature = "mock"))]
pub use mock::{MockQueryStore, MockScanWork};
#[cfg(all(feature = "nodes", any(feature = "sqlite", feature = "postgres")))]
pub use nodes::{
    Enrolled, Enrollment, FilteredNodes, Node, NodeFilter, NodeRegistry, NodeRegistryBuilder,
    Retagged, SecretChange, Selection, SharedName, StandingQueries, TagHolders, Target, Unmatched,
    normalize_name, normalize_tag,
};
pub use outcome::{Outcome, Reported};
pub use query::{NewQuery, PendingQuery, QueryId};
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
pub use scan::{ScanDatabase, ScanStore};
pub use scan_work::{ScanWork, Scanned};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use scope::Scope;
pub use source::WorkSource;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use sql::{
    AskedQuery, CountBy, Counts, Coverage, Cursor, FilteredResults, Page, PageRequest, QueryFilter,
    QueryResult, QueryState, QueryStatus, QueryTarget, ResultFilter, SqlStore, SqlStoreBuilder,
    TargetState, ValueCount, ValueHolder,
};
/// The version of sqlx whose pools the stores take.
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
pub use sqlx;
pub use store::{PendingWork, QueryStore, Revision};
