//! A store that keeps its contract and a cache that need not, behind a network that does its worst.
//!
//! They draw on the thread's random generator, so a seed and paused time fix all that they do.

mod cache;
mod near;
mod network;
mod store;

pub(crate) use cache::CacheServer;
pub(crate) use near::PushWeather;
pub(crate) use network::{Network, Outage, Weather, chance, pause};
pub(crate) use store::DatabaseServer;
