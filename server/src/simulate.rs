//! `qdispatch simulate`: a made-up fleet, against the engine in this process or a running server.

mod agent;
mod cache_fault;
pub(crate) mod carver;
mod compare;
mod counters;
mod drive;
mod fleet;
mod host;
mod latency;
mod machine;
mod pace;
mod report;
mod rhythm;
mod schedule;
mod scratch;
mod server;
mod trial;

use std::{path::PathBuf, process::ExitCode, time::Duration};

pub(crate) use agent::Agent;
use anyhow::Result;
use clap::value_parser;
pub(crate) use host::Host;
use secrecy::SecretString;
pub(crate) use server::{Fault, Server};

use crate::{
    secret,
    settings::{
        backend::CacheArgs,
        database::Pooling,
        duration::{DAY, MINUTE, within},
    },
};

// No flag that names a server reads the environment: a shell that is set up for production must
// not aim a load test there.
#[derive(Debug, clap::Args)]
#[command(
    mut_arg("transaction_pooling", |flag| flag.env(None)),
    mut_arg("cache", |flag| flag.env(None)),
    mut_arg("cache_file", |flag| flag.env(None)),
    mut_arg("cache_credentials_file", |flag| flag.env(None)),
    mut_arg("cache_cert", |flag| flag.env(None)),
    mut_arg("cache_key", |flag| flag.env(None)),
    mut_arg("cache_server_name", |flag| flag.env(None)),
    mut_arg("cache_ca", |flag| flag.env(None))
)]
pub(crate) struct Args {
    /// How many nodes, up to a million [default: 10000, or 20 with --url]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    nodes: Option<u32>,

    /// The time between one node's check-ins [default: 60s, or 5s with --url, or 1s with --live]
    #[arg(long, value_name = "TIME", value_parser = within(Duration::from_millis(10)..=DAY))]
    interval: Option<Duration>,

    /// How long the idle fleet is measured, in simulated time [default: 60s]. With --url, how long
    /// to run [default: until Ctrl-C]
    #[arg(long, value_name = "TIME", value_parser = within(Duration::from_millis(10)..=7 * DAY))]
    duration: Option<Duration>,

    /// How many times as fast as real time to run. It divides the interval, the duration, the
    /// TTLs and the repair bounds
    #[arg(long, value_name = "N", default_value_t = 12)]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000))]
    speed: u32,

    #[command(flatten)]
    cache: CacheArgs,

    /// postgres://… for scratch tables in that database, or sqlite://FILE for a scratch file
    /// beside that one [default: SQLite in the temporary folder]
    #[arg(long, value_name = "URL")]
    database: Option<SecretString>,

    /// A file that holds the value of --database
    #[arg(long, value_name = "FILE")]
    database_file: Option<PathBuf>,

    #[command(flatten)]
    pooling: Pooling,

    /// Print the figures as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten, next_help_heading = "Against a running server")]
    server: drive::ServerArgs,
}

impl Args {
    pub(crate) async fn run(self) -> Result<ExitCode> {
        if let Some(server) = self.server.find()? {
            let load = drive::Load {
                nodes: self.nodes.unwrap_or(20),
                interval: self.interval.unwrap_or(server.usual_interval()),
                duration: self.duration,
            };
            return drive::run(server, load, self.json).await;
        }
        let plan = fleet::Plan {
            nodes: self.nodes.unwrap_or(10_000).into(),
            interval: self.interval.unwrap_or(MINUTE),
            duration: self.duration.unwrap_or(MINUTE),
            speed: self.speed,
        };
        let database = scratch::Database {
            url: secret::one("--database", &self.database, &self.database_file)?,
            pooling: self.pooling,
        };
        let backend = self.cache.backend()?;
        compare::run(plan, &backend, database, self.json).await
    }
}
