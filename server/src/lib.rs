//! `qdispatch`: a distributed-query server for osquery agents, its command line and a simulator.
//!
//! This crate is that program, and has no Rust API. To build a service of your own, use
//! `dispatch-queries`.
//!
//! Each part uses only those in the rows below it:
//!
//! | Module | Is |
//! |---|---|
//! | `cli` | the commands, and the client of the API |
//! | `demo` | a server and a simulated fleet in one process |
//! | `serve`, `simulate` | starting and stopping a server; the simulated fleet |
//! | `agents`, `api`, `page` | the routes that osqueryd calls; those that operators call; the web page |
//! | `carves` | fetching files from nodes, and keeping them |
//! | `access` | tokens, their roles, and the audit trail |
//! | `http` | connections, TLS, bodies and replies |
//! | `shared` | the flags, files, formats and limits that several parts need |

mod access;
mod agents;
mod api;
mod carves;
mod cli;
mod demo;
mod http;
mod page;
mod serve;
mod shared;
mod simulate;

use std::process::ExitCode;

/// Runs the command in this process's arguments, and returns its exit status.
///
/// It takes over the process: its signals, log, metrics and TLS provider. Call it once, from `main`.
#[doc(hidden)]
#[tokio::main]
pub async fn run() -> ExitCode {
    shared::crypto::provider().install_default().expect("no earlier provider");
    cli::run().await
}
