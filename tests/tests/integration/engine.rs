//! The engine on real backends and stores, and what it costs and reports on paused time.

mod answers;
mod audit;
mod cheap;
mod histories;
mod idle_store;
mod redis_keys;
mod rig;
mod settings;
mod telemetry;
mod waiting;
