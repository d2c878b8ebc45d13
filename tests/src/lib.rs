//! Throwaway servers, and the tests, examples and benchmarks that span the crates.
