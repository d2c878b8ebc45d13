//! `SqlStore` and the node registry, on databases as people run them.

mod abandoned;
mod batches;
#[cfg(target_os = "linux")]
mod clock;
mod dead_connections;
#[cfg(target_os = "linux")]
mod full_disk;
mod locks;
mod pgbouncer;
mod plans;
mod refusals;
mod removals;
mod route;
mod sqlite_log;
mod standby;
mod steps;
mod subject;
