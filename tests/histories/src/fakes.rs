//! A store that keeps its contract and a cache that need not, behind a network that does its worst.
//!
//! They draw on the thread's random generator, so a seed and paused time fix all that they do.

mod cache;
mod near;
mod network;
mod store;

pub use cache::CacheServer;
pub use near::PushWeather;
pub use network::{Network, Outage, Weather, chance, pause};
pub use store::DatabaseServer;
