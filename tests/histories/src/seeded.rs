//! Short histories on paused time, in which real engines meet fakes that delay, drop, apply late
//! and roll back.

mod events;
mod plan;
mod world;

pub use plan::{Conduct, Plan, Repair, one_of};
use tokio::runtime;

use crate::checker::History;

/// The seed decides all that happens, and what `plan` draws too.
pub fn simulate(seed: u64, plan: fn() -> Plan) -> History {
    // The engine draws its markers' lifetimes from this generator too.
    fastrand::seed(seed);
    let runtime = runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(world::run(plan()))
}
