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
//! | `services` | the running parts that routes share, and their health |
//! | `config`, `logs` | the agents' config; the agents' logs |
//! | `settings`, `remote` | the flags of the cache and the database; finding a running server |
//! | `data_dir`, `tables` | the folder of generated files; the server's own tables |
//! | `secret` | reading secrets, and checking those that clients offer |
//! | `wire`, `osquery_sql`, `output` | the API's JSON; reading a query's SQL; what commands print |
//! | `files`, `interrupt`, `limits`, `pki`, `telemetry` | atomic writes; signals; fixed limits; keys and certificates; metrics |
//! | `text_file` | turning a user's file into text |

mod access;
mod agents;
mod api;
mod carves;
mod cli;
mod config;
mod data_dir;
mod demo;
mod files;
mod http;
mod interrupt;
mod limits;
mod logs;
mod osquery_sql;
mod output;
mod page;
mod pki;
mod remote;
mod secret;
mod serve;
mod services;
mod settings;
mod simulate;
mod tables;
mod telemetry;
mod text_file;
mod wire;

use std::process::ExitCode;

/// Runs the command in this process's arguments, and returns its exit status.
///
/// It takes over the process: its signals, log, metrics and TLS provider. Call it once, from `main`.
#[doc(hidden)]
#[tokio::main]
pub async fn run() -> ExitCode {
    pki::crypto::provider().install_default().expect("no earlier provider");
    cli::run().await
}
