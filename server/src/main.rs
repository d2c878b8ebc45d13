//! `qdispatch`: a distributed-query server for osquery agents, its command line and a simulator.

mod data_dir;
mod secret;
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
enum Command {}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {}
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    rustls::crypto::ring::default_provider().install_default().expect("no earlier provider");
    Cli::parse().command.run().await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
