//! The engine on real backends and stores, and what it costs and reports on paused time.

mod answers;
mod busy_list;
mod cheap;
mod histories;
mod idle_store;
mod jobs;
mod redis_keys;
mod rig;
mod settings;
mod spot_check;
mod telemetry;
mod waiting;
