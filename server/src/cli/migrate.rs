//! `qdispatch migrate`.

use std::{io, process::ExitCode};

use anyhow::Result;
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::{
    data_dir::DataDir,
    output,
    settings::database::{DatabaseArgs, OldTables},
};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    data_dir: DataDir,

    #[command(flatten)]
    database: DatabaseArgs,
}

pub(super) async fn run(args: Args) -> Result<ExitCode> {
    // A long migration says that it goes on, and one that has to wait says why.
    let shown = Targets::new().with_default(Level::WARN);
    let shown = shown.with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false);
    log.log_internal_errors(false).finish().with(shown).init();
    args.database.open(&args.data_dir, OldTables::Migrate).await?.close().await;
    output::note("The tables are up to date.");
    Ok(ExitCode::SUCCESS)
}
