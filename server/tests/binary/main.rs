//! Tests of the real `qdispatch` binary.

mod client;
mod command;
mod demo;
mod harness;
mod osqueryd;
mod released;
mod scripted;
mod serve;
mod simulate;
mod url_secrets;
