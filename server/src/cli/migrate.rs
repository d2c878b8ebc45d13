//! `qdispatch migrate`.

use std::process::ExitCode;

use anyhow::Result;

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
    args.database.open(&args.data_dir, OldTables::Migrate).await?.close().await;
    output::note("The tables are up to date.");
    Ok(ExitCode::SUCCESS)
}
