//! Tests of the real `qdispatch` binary.

mod harness;
mod serve;
