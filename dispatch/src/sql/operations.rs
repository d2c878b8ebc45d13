//! Every statement that the store and the node registry send, each as a named method of
//! [`Connection`](super::database::Connection) with its text for each database and its row.
//!
//! # Writing one
//!
//! The links table goes from empty to millions of rows in one commit, so statistics are often
//! wrong, and a plan that was made for an empty table is kept for a full one. Leave the planner
//! no choice that could read much more than the statement returns:
//!
//! - On PostgreSQL, use no join whose order is free. Look rows up with `= ANY(…)`, a scalar
//!   subquery, or a `LATERAL` one that has a `LIMIT`. On SQLite, `CROSS JOIN` fixes the order.
//!   In an `UPDATE … FROM` it puts the updated table first, which is then read whole.
//! - Where two indexes fit, ask for an order that only the right one has, or name it on SQLite.
//! - Test `key_hash IS NOT NULL` for an enrolled node. `removed_at IS NULL` means the same, but
//!   offers the planner a walk of the whole index that has that condition.
//!
//! Times are milliseconds on the database's clock: `dispatch_now()`, which SQLite reads from the
//! view `dispatch_clock`.

#[cfg(feature = "nodes")]
pub(crate) mod changes;
#[cfg(feature = "nodes")]
pub(crate) mod contests;
pub(super) mod counting;
#[cfg(feature = "nodes")]
pub(crate) mod details;
mod endings;
pub(crate) mod history;
#[cfg(feature = "nodes")]
pub(crate) mod keys;
pub(super) mod links;
pub(super) mod mending;
#[cfg(feature = "nodes")]
pub(crate) mod nodes;
pub(super) mod offers;
pub(super) mod overruns;
pub(crate) mod queries;
pub(super) mod records;
mod removed_nodes;
pub(super) mod results;
pub(super) mod scoped;
#[cfg(feature = "nodes")]
pub(crate) mod sightings;
#[cfg(feature = "nodes")]
pub(crate) mod standing;
pub(crate) mod state;
#[cfg(feature = "nodes")]
mod tags;
pub(super) mod unanswered;
