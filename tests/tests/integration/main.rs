//! The crates together, on real servers.

mod servers;
