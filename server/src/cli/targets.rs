//! The flags that choose nodes, and what to say when they chose fewer than was meant.

use std::{io, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use clap::builder::BoolishValueParser;

use super::{api::Api, hosts, listing::Listing, names};
use crate::{
    output::{self, Format, counted, text::printable, warn},
    settings::duration::{YEAR, within},
    wire::{CheckedTargets, Doubts, Field, Node, Targets, Unmatched},
};

pub(super) const EXIT_STATUS: &str =
    "5 in place of 0, even with no wait, if a tag or platform matched no node.";
const PARTLY_TARGETED: u8 = 5;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Targets (a node must match each kind that is given)")]
pub(super) struct TargetArgs {
    #[command(flatten)]
    choice: Choice,
    /// The file's column of hosts, by its heading or its number [default: found by its heading]
    #[arg(long, requires = "hosts_file")]
    column: Option<String>,
    /// Leave out the nodes that have not been seen for this long, such as sleeping laptops
    #[arg(long, value_name = "TIME", value_parser = within(Duration::from_secs(1)..=YEAR))]
    seen_within: Option<Duration>,
    /// Only warn of a tag or platform that no node has, and do not exit with 5
    #[arg(long, env = "QDISPATCH_ALLOW_UNMATCHED", value_parser = BoolishValueParser::new())]
    allow_unmatched: bool,
}

#[derive(Clone, Debug, clap::Args)]
#[group(required = true)]
struct Choice {
    /// Every node
    #[arg(long, conflicts_with_all = ["host", "hosts_file", "tag", "platform", "all_tags"])]
    all: bool,
    /// A host name, computer name, serial number, UUID or identifier, or id:17. Repeat it for any of several
    #[arg(long, value_parser = names::host)]
    host: Option<Vec<String>>,
    /// A file of hosts, as a list or a CSV table; - for standard input
    #[arg(long, value_name = "FILE")]
    hosts_file: Option<PathBuf>,
    /// A tag. Repeat it for any of several
    #[arg(long, value_parser = names::tag)]
    tag: Option<Vec<String>>,
    /// linux, darwin (or macos), windows, freebsd or posix. Repeat it for any of several
    #[arg(long)]
    platform: Option<Vec<String>>,
    /// A tag that a node must have. Repeat it for every one of several
    #[arg(long, alias = "all-tag", value_name = "TAG", value_parser = names::tag)]
    all_tags: Option<Vec<String>>,
    /// A tag that a node must not have. Repeat it for none of several
    #[arg(long, alias = "not-tag", value_name = "TAG", value_parser = names::tag)]
    not_tags: Option<Vec<String>>,
}

impl TargetArgs {
    /// It reads `--hosts-file`, so call it once.
    pub(super) async fn to_request(&self, api: &Api) -> Result<Targets> {
        let Choice { all, host, hosts_file, tag, platform, all_tags, not_tags } =
            self.choice.clone();
        for tags in [&tag, &all_tags, &not_tags].into_iter().flatten() {
            names::refuse_lists(api, tags).await?;
        }
        Ok(Targets {
            all,
            host_list: hosts::given(
                api,
                host.as_deref(),
                hosts_file.as_deref(),
                self.column.as_deref(),
            )
            .await?,
            tag_list: tag,
            platform_list: platform,
            all_tags,
            not_tags,
            seen_within: self.seen_within.map(|time| time.as_secs()),
        })
    }

    /// Shows what the flags match, and ends as a command that acted on them would.
    pub(super) async fn dry_run(&self, api: &Api, format: Format) -> Result<ExitCode> {
        let checked = self.preview(api, format).await?;
        if let Some(cause) = &checked.refused {
            bail!("this target would be refused: {}", printable(cause));
        }
        Ok(self.conclude(&checked.doubts, ExitCode::SUCCESS))
    }

    /// Shows what the flags match.
    pub(super) async fn preview(&self, api: &Api, format: Format) -> Result<CheckedTargets> {
        let request = self.to_request(api).await?;
        let checked: CheckedTargets = api.post(&["targets"], &request).await?;
        if format == Format::Jsonl {
            output::write_json(&mut io::stdout(), &checked)?;
        } else if !checked.nodes.is_empty() {
            let mut listing = Listing::of::<Node>(format);
            checked.nodes.iter().try_for_each(|node| listing.push(node))?;
            listing.finish()?;
        }
        report(&checked.doubts);
        let shown = match checked.nodes.len() as u64 {
            shown if shown < checked.count => format!(", of which the first {shown} are shown"),
            _ => String::new(),
        };
        let count = counted(checked.count, "node");
        output::note(format_args!("The target matches {count}{shown}. Nothing was sent."));
        Ok(checked)
    }

    /// The exit status of a command that would otherwise end with `status`.
    ///
    /// It speaks last, because the results may have pushed the warnings out of sight.
    pub(super) fn conclude(&self, doubts: &Doubts, status: ExitCode) -> ExitCode {
        if doubts.unseen > 0 {
            output::note(format_args!(
                "--seen-within left out {}.",
                counted(doubts.unseen, "node")
            ));
        }
        let mistakes: Vec<_> = doubts.unmatched.iter().filter(|it| may_be_mistake(it)).collect();
        if mistakes.is_empty() || self.allow_unmatched {
            return status;
        }
        let risk = match mistakes.iter().filter(|it| it.field == Field::NotTags).count() {
            0 => "miss part of the fleet",
            all if all == mistakes.len() => "hold nodes that were to be left out",
            _ => "miss some nodes, and hold others that were to be left out",
        };
        output::note(format_args!(
            "{} matched no node, so the target may {risk}. \
            If that is expected, give --allow-unmatched.",
            counted(mistakes.len() as u64, "value")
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

/// So that all of a team's nodes are not taken for the whole fleet.
pub(super) fn note_team(team: Option<&[String]>) {
    let Some(tags) = team else { return };
    let tags = tags.join(" or ");
    output::note(format_args!("It is only for its maker's team: tag {}.", printable(&tags)));
}

/// Repeats what the maker of a query or a carve was told, for whoever reads its results.
pub(super) fn recall(doubts: Option<&Doubts>) {
    let Some(Doubts { unmatched, warnings, .. }) = doubts else { return };
    for doubt in unmatched.iter().map(Unmatched::to_string).chain(warnings.iter().cloned()) {
        warn(format_args!("as of its creation: {doubt}"));
    }
}
