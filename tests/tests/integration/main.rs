//! The crates together, on real servers.

mod conformance;
mod registry;
mod registry_keys;
mod servers;
mod store;
mod store_opening;
