//! `qdispatch`: a distributed-query server for osquery agents, its command line and a simulator.

mod agent_files;
mod backend;
mod data_dir;
mod files;
mod secret;
mod serve;
mod server_names;
mod wire;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Sends SQL to a fleet of osquery agents and gathers their answers
#[derive(Debug, Parser)]
#[command(name = "qdispatch", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Runs the server
    Serve(Box<serve::Args>),
    /// Writes the three files that an osquery agent needs in order to join
    AgentFiles(agent_files::Args),
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(args) => serve::run(*args).await,
            Self::AgentFiles(args) => agent_files::run(args),
        }
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds without cmake")]
fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

#[tokio::main]
async fn main() -> ExitCode {
    crypto().install_default().expect("no earlier provider");
    Cli::parse().command.run().await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
