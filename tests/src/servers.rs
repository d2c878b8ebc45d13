//! Real servers on free loopback ports, which end when dropped or when the test process does.
//!
//! Every function here blocks, and panics if a program is missing. `tests/run` installs them.

mod account;
mod clock;
mod cluster;
mod mysql;
mod pgbouncer;
mod port;
mod postgres;
mod process;
mod proxy;
mod redis;
mod sentinel;
mod tls;

use std::{thread, time::Instant};

pub use self::{
    clock::Clock,
    cluster::{Cluster, Migration},
    mysql::MySql,
    pgbouncer::{PgBouncer, PoolMode},
    postgres::{Dump, Postgres},
    proxy::Proxy,
    redis::Redis,
    sentinel::Sentinel,
    tls::{Transport, ca_pem, client_pems},
};
use crate::eventually::{PATIENCE, POLL_INTERVAL};

/// The blocking form of [`eventually`](crate::eventually()).
fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for: {what}");
        thread::sleep(POLL_INTERVAL);
    }
}
