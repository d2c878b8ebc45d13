//! Throwaway servers, and the tests, examples and benchmarks that span the crates.

mod eventually;
pub mod measure;
mod scratch;
pub mod servers;

pub use eventually::eventually;
pub use scratch::ScratchDatabase;
