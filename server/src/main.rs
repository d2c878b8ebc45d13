//! The `qdispatch` binary.

fn main() {}
