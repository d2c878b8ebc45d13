//! The settings when none is given. The builders' methods of the same names explain them.

use std::time::Duration;

/// How long the cache can hide new work.
pub const MAX_STALENESS: Duration = Duration::from_secs(5);
/// How long work can stay hidden if the catch-up misses it.
pub const HEAL_WITHIN: Duration = Duration::from_secs(60);
/// The longest that a marker lives.
pub const MARKER_TTL: Duration = Duration::from_secs(24 * 60 * 60);
/// The time that one check-in may spend waiting for the cache.
pub const CACHE_BUDGET: Duration = Duration::from_millis(100);
/// The time that invalidating one page of nodes may take.
pub const INVALIDATION_TIMEOUT: Duration = Duration::from_secs(2);
/// The time that one database read, by a check-in or by repair, may take.
pub const DATABASE_TIMEOUT: Duration = Duration::from_secs(5);
/// The nodes that are read, or invalidated, at a time.
pub const PAGE_SIZE: usize = 5_000;
/// The check-ins that may wait for the database at once.
pub const MAX_WAITING: usize = 4_096;
/// How often the node registry writes when nodes were last seen.
pub const LAST_SEEN_EVERY: Duration = Duration::from_secs(5 * 60);
/// How often a node's details are taken to be read again.
pub const DETAILS_EVERY: Duration = Duration::from_secs(60 * 60);
