//! The promises under faults. Every call is recorded, and a checker judges the history.

mod cache_outages;
mod checker;
mod fakes;
mod instance;
mod interleavings;
mod redis;
mod two_caches;
mod workload;
