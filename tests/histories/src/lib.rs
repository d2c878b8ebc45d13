//! Records engines' calls under faults, and judges them against the promises.
//!
//! This is a crate of its own so that it alone can be optimised: the fault tests play thousands
//! of [`seeded`] histories.

pub mod checker;
pub mod engine;
pub mod fakes;
pub mod instance;
pub mod seeded;
