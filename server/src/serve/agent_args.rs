//! The flags for what agents get besides queries.

use std::{path::PathBuf, time::Duration};

use clap::builder::{PathBufValueParser, TypedValueParser};

use crate::{
    logs::Destination,
    settings::duration::{YEAR, within},
    wire::paths::OtherServer,
};

#[derive(Debug, clap::Args)]
pub(super) struct AgentArgs {
    /// Serves agents their config from this folder: default.json, and over it tags/TAG.json
    #[arg(long, env = "QDISPATCH_AGENT_CONFIG", value_name = "DIR")]
    pub(super) agent_config: Option<PathBuf>,

    /// Writes agents' logs to result.jsonl and status.jsonl in this folder. Also takes a pipe or a
    /// device, or - for standard output
    #[arg(long, env = "QDISPATCH_AGENT_LOGS", value_name = "DIR")]
    #[arg(value_parser = PathBufValueParser::new().map(Destination::from))]
    pub(super) agent_logs: Option<Destination>,

    /// How often to read each node's name, system and agent version again
    #[arg(long, env = "QDISPATCH_REFRESH_DETAILS", value_name = "TIME", default_value = "1h")]
    #[arg(value_parser = within(Duration::from_secs(1)..=YEAR))]
    pub(super) refresh_details: Duration,

    /// Also answers agents at this server's paths; give both with a comma
    #[arg(long, env = "QDISPATCH_AGENT_PATHS", value_name = "SERVER")]
    #[arg(value_delimiter = ',', ignore_case = true)]
    pub(super) agent_paths: Vec<OtherServer>,
}
