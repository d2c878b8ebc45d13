//! Running the server as a part of another command.

use std::ffi::OsStr;

use anyhow::Result;
use axum::Router;
use clap::{Args as _, Command, FromArgMatches};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::Args;
use crate::services::Services;

pub(crate) struct Embedding {
    /// Served beside the server's own.
    pub(crate) routes: Router,
    /// Told once the server listens, and its URL is in the data folder.
    pub(crate) started: oneshot::Sender<Services>,
    /// Stops the server, in place of any signal.
    pub(crate) stop: CancellationToken,
}

impl Args {
    /// These flags, and the defaults for the rest, whatever the environment holds.
    pub(crate) fn of_only<'a>(flags: impl IntoIterator<Item = &'a OsStr>) -> Result<Self> {
        let command = Self::augment_args(Command::new("serve").no_binary_name(true));
        let matches = command.mut_args(|flag| flag.env(None)).try_get_matches_from(flags)?;
        Ok(Self::from_arg_matches(&matches)?)
    }
}
