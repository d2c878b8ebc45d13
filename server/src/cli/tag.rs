//! `qdispatch tag`.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    api::Api,
    listing::{FormatArg, Item, Listing},
    names,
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
    #[arg(required = true, value_name = "TAG", value_parser = names::tag)]
    tags: Vec<String>,

    #[command(flatten)]
    targets: TargetArgs,

    /// Only warn of a host that no node has, and change the others
    #[arg(long)]
    skip_unknown_hosts: bool,

    /// Act on every node that has a host's name, where several do
    #[arg(long)]
    allow_shared_names: bool,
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
                let request = ChangeTags { add: change.tags.clone(), ..change.request(api).await? };
                change.send(api, request).await
            }
            Self::Remove(change) => {
                let request =
                    ChangeTags { remove: change.tags.clone(), ..change.request(api).await? };
                change.send(api, request).await
            }
        }
    }
}

impl Change {
    /// All of it but the tags.
    async fn request(&self, api: &Api) -> Result<ChangeTags> {
        names::refuse_lists(api, &self.tags).await?;
        let targets = self.targets.to_request(api).await?;
        let skip_unknown_hosts = self.skip_unknown_hosts;
        let allow_shared_names = self.allow_shared_names;
        Ok(ChangeTags { targets, allow_shared_names, skip_unknown_hosts, ..ChangeTags::default() })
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
