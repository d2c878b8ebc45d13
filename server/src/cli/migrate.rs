//! `qdispatch migrate`.

use std::{io, process::ExitCode};

use anyhow::Result;
use tracing::Level;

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
    // A migration that has to wait says why.
    let warnings = tracing_subscriber::fmt().with_max_level(Level::WARN).with_writer(io::stderr);
    warnings.with_target(false).log_internal_errors(false).init();
    args.database.open(&args.data_dir, OldTables::Migrate).await?.close().await;
    output::note("The tables are up to date.");
    Ok(ExitCode::SUCCESS)
}
