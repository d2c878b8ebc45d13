//! The crates together, on real servers.

mod conformance;
mod servers;
