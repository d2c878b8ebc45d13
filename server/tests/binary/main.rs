//! Tests of the real `qdispatch` binary.
