//! `qdispatch tag`.

mod host_file;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, bail};

use super::{
    api::Api,
    listing::{FormatArg, Item, Listing},
    targets::{self, TargetArgs},
};
use crate::{
    output::{self, counted, text::printable},
    wire::{ChangeTags, ChangedTags, Field, TagCount},
};

const EXIT_STATUS: &str = "Exits with 5 if a tag or platform of the target matched no node.";

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Lists the tags, with how many nodes have each
    List {
        #[command(flatten)]
        format: FormatArg,
    },
    /// Gives tags to every node of a target
    #[command(after_help = EXIT_STATUS)]
    Add(Change),
    /// Takes tags off every node of a target
    #[command(after_help = EXIT_STATUS)]
    Remove(Change),
}

#[derive(Debug, clap::Args)]
pub(super) struct Change {
    /// One or more tags
    #[arg(required = true, value_name = "TAG", value_parser = super::node::tag)]
    tags: Vec<String>,

    #[command(flatten)]
    targets: TargetArgs,

    /// A file of hosts, as a list or a CSV table; - for standard input
    #[arg(long, value_name = "FILE", group = "Choice", conflicts_with = "all")]
    hosts_file: Option<PathBuf>,

    /// The file's column of hosts, by its heading or its number [default: found by its heading]
    #[arg(long, requires = "hosts_file")]
    column: Option<String>,

    /// Only warn of a host that no node has, and change the others
    #[arg(long)]
    skip_unknown_hosts: bool,
}

impl Command {
    pub(super) async fn run(self, api: &Api) -> Result<ExitCode> {
        match self {
            Self::List { format } => {
                let mut listing = Listing::of::<TagCount>(format.format);
                let print = |tag: TagCount| Ok(listing.push(&tag)?);
                api.each(&["tags"], None, usize::MAX, print).await?;
                listing.finish()?;
                Ok(ExitCode::SUCCESS)
            }
            Self::Add(change) => {
                if let Some(list) = change.tags.iter().find(|tag| tag.contains(',')) {
                    bail!("{list:?} would be one tag: put a space between several");
                }
                change.send(api, ChangeTags { add: change.tags.clone(), ..change.request()? }).await
            }
            Self::Remove(change) => {
                let request = ChangeTags { remove: change.tags.clone(), ..change.request()? };
                change.send(api, request).await
            }
        }
    }
}

impl Change {
    /// All of it but the tags.
    fn request(&self) -> Result<ChangeTags> {
        let mut targets = self.targets.to_request();
        if let Some(file) = &self.hosts_file {
            let hosts = host_file::read(file, self.column.as_deref())?;
            targets.host_list.get_or_insert_default().extend(hosts);
        }
        let skip_unknown_hosts = self.skip_unknown_hosts;
        Ok(ChangeTags { targets, skip_unknown_hosts, ..ChangeTags::default() })
    }

    async fn send(&self, api: &Api, request: ChangeTags) -> Result<ExitCode> {
        let ChangedTags { count, added, removed, mut doubts } =
            api.post(&["tags"], &request).await?;
        targets::report(&doubts);
        let of_all = |nodes: u64| {
            let all = counted(count, "node");
            if nodes == count { all } else { format!("{nodes} of {all}") }
        };
        for change in added {
            let rest = if change.nodes < count { "; the rest had it" } else { "" };
            let tag = printable(&change.tag);
            let nodes = of_all(change.nodes);
            output::note(format_args!("Gave the tag {tag} to {nodes}{rest}."));
        }
        for change in removed {
            let tag = printable(&change.tag);
            let nodes = of_all(change.nodes);
            output::note(format_args!("Took the tag {tag} off {nodes}."));
        }
        // An unknown host is here only if it was to be skipped.
        doubts.unmatched.retain(|value| value.field != Field::Hosts);
        Ok(self.targets.conclude(&doubts, ExitCode::SUCCESS))
    }
}

impl Item for TagCount {
    const COLUMNS: &[&str] = &["tag", "nodes"];

    fn cells(&self) -> Vec<String> {
        vec![self.tag.clone(), self.nodes.to_string()]
    }
}
