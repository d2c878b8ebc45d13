//! The command line: every command, and those that are clients of a server.

mod access;
mod agent_files;
mod answers;
mod api;
mod carve;
mod client;
mod config;
mod counts;
mod creating;
mod failures;
mod follow;
mod history;
mod hosts;
mod listing;
mod migrate;
mod names;
mod node;
mod query;
mod rows;
mod sql;
mod summary;
mod tag;
mod targets;

use std::{env, io::Write, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    demo,
    output::{self, unless_pipe_closed},
    secret, serve, simulate,
};

/// Sends SQL to a fleet of osquery agents and gathers their answers
#[derive(Debug, Parser)]
#[command(name = "qdispatch", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Runs a server with a simulated fleet in a temporary folder, and prints a link to its page
    Demo,
    /// Runs the server
    Serve(Box<serve::Args>),
    /// Creates or upgrades the server's tables, and exits
    Migrate(migrate::Args),
    /// Writes the three files that an osquery agent needs in order to join
    AgentFiles(agent_files::Args),
    /// Checks a folder of agents' config
    #[command(subcommand)]
    Config(config::Command),
    /// Sends SQL to nodes, and reads their results
    Query(client::QueryArgs),
    /// Lists, tags and removes nodes
    Node(client::NodeArgs),
    /// Fetches files from nodes
    Carve(client::CarveArgs),
    /// Makes, lists and revokes API tokens
    Token(client::TokenArgs),
    /// Lists who changed or fetched what, newest first
    Audit(client::AuditArgs),
    /// Lists tags, and changes those of many nodes
    Tag(client::TagArgs),
    /// Measures what the cache saves on a simulated fleet, or runs that fleet against a server
    Simulate(Box<simulate::Args>),
    /// Prints a script that completes commands and flags in your shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Demo => demo::run().await,
            Self::Serve(args) => serve::run(*args).await,
            Self::Migrate(args) => migrate::run(args).await,
            Self::AgentFiles(args) => agent_files::run(args),
            Self::Config(command) => command.run(),
            Self::Query(args) => unless_pipe_closed(args.run().await),
            Self::Node(args) => unless_pipe_closed(args.run().await),
            Self::Carve(args) => unless_pipe_closed(args.run().await),
            Self::Token(args) => unless_pipe_closed(args.run().await),
            Self::Audit(args) => unless_pipe_closed(args.run().await),
            Self::Tag(args) => unless_pipe_closed(args.run().await),
            Self::Simulate(args) => unless_pipe_closed(args.run().await),
            Self::Completions { shell } => unless_pipe_closed(print_completions(shell)),
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    // By way of memory, because the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "qdispatch", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

/// clap quotes an argument that it refuses, which may be a URL that has lost its flag.
fn refuse(error: &clap::Error) -> ExitCode {
    let original = error.to_string();
    let mut message = original.clone();
    for argument in env::args_os() {
        let argument = argument.to_string_lossy();
        let value = match argument.split_once('=') {
            Some((flag, value)) if flag.starts_with("--") => value,
            _ => &argument,
        };
        if secret::may_hold_credentials(value) {
            message = message.replace(value, "(hidden, as it may hold a password)");
        }
    }
    if message == original || !error.use_stderr() {
        error.exit();
    }
    message.lines().for_each(|line| output::note(format_args!("{line}")));
    ExitCode::from(2)
}

pub(crate) async fn run() -> ExitCode {
    let cli = match sql::parse_despite_comment::<Cli>(env::args_os().collect()) {
        Ok(cli) => cli,
        Err(error) => return refuse(&error),
    };
    cli.command.run().await.unwrap_or_else(|error| {
        output::note(format_args!("error: {}", output::causes(&error)));
        ExitCode::FAILURE
    })
}
