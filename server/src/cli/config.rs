//! `qdispatch config`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};

use crate::{
    config,
    output::{self, counted},
    wire::paths::OtherServer,
};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Makes the checks of `serve --agent-config`, with no server
    #[command(after_help = "Exits with 1 if a server would refuse the folder.")]
    Check {
        /// The folder, with default.json in it
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// As the server has it, if `options` names another server's paths
        #[arg(long, env = "QDISPATCH_AGENT_PATHS", value_name = "SERVER")]
        #[arg(value_delimiter = ',', ignore_case = true)]
        agent_paths: Vec<OtherServer>,
        /// Exit with 1 on a warning too
        #[arg(long)]
        strict: bool,
    },
}

impl Command {
    pub(super) fn run(self) -> Result<ExitCode> {
        let Self::Check { folder, agent_paths, strict } = self;
        let name = folder.display();
        ensure!(!folder.is_file(), "{name} is a file: give the folder that holds default.json");
        let warnings =
            config::check(&folder, &agent_paths).with_context(|| format!("cannot use {name}"))?;
        warnings.iter().for_each(output::warn);
        let count = counted(warnings.len() as u64, "warning");
        ensure!(!strict || warnings.is_empty(), "{name} has {count}, and --strict allows none");
        output::note(format_args!("A server would take {name}, with {count}."));
        Ok(ExitCode::SUCCESS)
    }
}
