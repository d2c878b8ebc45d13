//! The promises under faults. Every call is recorded, and a checker judges the history.

mod cache_outages;
mod child;
mod commit_order;
mod database_outages;
mod dropped_futures;
mod interleavings;
mod killed_writer;
mod many_pages;
mod migration;
mod overload;
mod redis;
mod scanning;
mod store;
mod two_caches;
mod waiting;
mod workload;
