//! The flags that choose nodes, and what to say when they chose fewer than was meant.

use std::{fmt::Display, process::ExitCode};

use clap::builder::BoolishValueParser;

use crate::shared::{
    output::{self, counted, text::printable},
    wire::{Doubts, Field, Targets, Unmatched},
};

pub(super) const EXIT_STATUS: &str =
    "5 in place of 0, even with no wait, if a --tag or --platform matched no node.";
const PARTLY_TARGETED: u8 = 5;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Targets (a node must match each kind that is given)")]
pub(super) struct TargetArgs {
    #[command(flatten)]
    choice: Choice,
    /// Only warn of a tag or platform that no node has, and do not exit with 5
    #[arg(long, env = "QDISPATCH_ALLOW_UNMATCHED", value_parser = BoolishValueParser::new())]
    allow_unmatched: bool,
}

#[derive(Clone, Debug, clap::Args)]
#[group(required = true)]
struct Choice {
    /// Every node
    #[arg(long, conflicts_with_all = ["host", "tag", "platform"])]
    all: bool,
    /// A host name or identifier. Repeat it for any of several
    #[arg(long)]
    host: Option<Vec<String>>,
    /// A tag. Repeat it for any of several
    #[arg(long)]
    tag: Option<Vec<String>>,
    /// linux, darwin (or macos), windows, freebsd or posix. Repeat it for any of several
    #[arg(long)]
    platform: Option<Vec<String>>,
}

impl TargetArgs {
    pub(super) fn to_request(&self) -> Targets {
        let Choice { all, host, tag, platform } = self.choice.clone();
        Targets { all, host_list: host, tag_list: tag, platform_list: platform }
    }

    /// The exit status of a command that would otherwise end with `status`.
    ///
    /// It speaks last, because the results may have pushed the warnings out of sight.
    pub(super) fn conclude(&self, doubts: &Doubts, status: ExitCode) -> ExitCode {
        let mistakes = doubts.unmatched.iter().filter(|value| may_be_mistake(value)).count();
        if mistakes == 0 || self.allow_unmatched {
            return status;
        }
        output::note(format_args!(
            "{} matched no node, so part of the fleet may not have been asked. \
            If that is expected, give --allow-unmatched.",
            counted(mistakes as u64, "value")
        ));
        if status == ExitCode::SUCCESS { PARTLY_TARGETED.into() } else { status }
    }
}

/// Any tag may be a slip, but osquery's own word for a platform is right even if no node is on it.
fn may_be_mistake(unmatched: &Unmatched) -> bool {
    unmatched.field != Field::Platforms
        || !matches!(&*unmatched.value, "linux" | "darwin" | "windows" | "freebsd")
}

/// Passes on each of the server's doubts.
pub(super) fn report(doubts: &Doubts) {
    doubts.unmatched.iter().for_each(warn);
    doubts.warnings.iter().for_each(warn);
}

/// The text may come from the server, and so from a node.
pub(super) fn warn(text: impl Display) {
    output::note(format_args!("warning: {}", printable(&text.to_string())));
}
