//! The promises under faults. Every call is recorded, and a checker judges the history.

mod checker;
mod instance;
mod redis;
mod two_caches;
mod workload;
