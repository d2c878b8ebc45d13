//! Throwaway servers, and the tests, examples and benchmarks that span the crates.

mod application;
mod eventually;
pub mod measure;
pub mod openssl;
mod scratch;
pub mod servers;

pub use application::Application;
pub use eventually::eventually;
pub use scratch::ScratchDatabase;

/// Runs the Rust in these pages as tests.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/library.md")]
struct Manual;
