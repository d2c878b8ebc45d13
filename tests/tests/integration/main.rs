//! The crates together, on real servers.

mod broken_backends;
mod broken_stores;
mod caught;
mod claiming;
mod conformance;
mod engine;
mod examples;
mod log;
mod memory_store;
mod pending_work;
mod postgres_urls;
mod redis;
mod registry;
mod registry_keys;
mod registry_names;
mod registry_search;
mod registry_targets;
mod released_databases;
mod scan_work;
mod scanning;
mod servers;
mod store;
mod store_opening;
mod store_results;
mod store_tables;
mod url_secrets;
