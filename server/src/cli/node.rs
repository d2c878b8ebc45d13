//! `qdispatch node`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, anyhow, bail, ensure};
use clap::builder::RangedU64ValueParser;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde_json::Value;

use super::{
    api::Api,
    history, hosts,
    listing::{FormatArg, Listing},
    names,
};
use crate::{
    output::warn,
    output::{self, text::printable},
    settings::duration::{YEAR, within},
    wire::{List, Node, Unmatched, exactly},
};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Lists the enrolled nodes
    List {
        #[command(flatten)]
        format: FormatArg,
        #[command(flatten)]
        filter: Filter,
    },
    /// Prints the osquery config that a node gets
    Config {
        /// The node's id, or any name that --host takes
        node: String,
    },
    /// Lists the queries that a node was asked, newest first, each with its outcome
    Queries {
        /// The node's id, or any name that --host takes. A removed node has only its id
        node: String,
        /// The most to list
        #[arg(long, value_name = "N", default_value_t = 20)]
        #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
        limit: usize,
        #[command(flatten)]
        format: FormatArg,
    },
    /// Gives a node tags
    Tag(Tagging),
    /// Takes tags off a node
    Untag(Tagging),
    /// Removes nodes: their keys end, their pending queries fail, and their results stay
    Remove {
        /// Each node's id, or any name that --host takes
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<String>,
    },
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Filters (a node must pass each kind that is given)")]
pub(super) struct Filter {
    /// Part of any name that --host takes, in any letter case
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// A host name, computer name, serial number, UUID or identifier, or id:17. Repeat it for any of several
    #[arg(long, value_parser = names::host)]
    host: Option<Vec<String>>,
    /// A file of hosts, as a list or a CSV table; - for standard input
    #[arg(long, value_name = "FILE")]
    hosts_file: Option<PathBuf>,
    /// The file's column of hosts, by its heading or its number [default: found by its heading]
    #[arg(long, requires = "hosts_file")]
    column: Option<String>,
    /// A tag. Repeat it for any of several
    #[arg(long, value_parser = names::tag)]
    tag: Vec<String>,
    /// linux, darwin (or macos), windows, freebsd or posix. Repeat it for any of several
    #[arg(long)]
    platform: Vec<String>,
    /// Seen within this time, such as 1h
    #[arg(long, value_name = "TIME", value_parser = time)]
    seen_within: Option<Duration>,
    /// Not seen for this time, such as 30d
    #[arg(long, value_name = "TIME", value_parser = time)]
    unseen_for: Option<Duration>,
}

impl Filter {
    /// All but the hosts.
    fn parameters(self) -> Vec<(&'static str, String)> {
        let seconds = |time: Option<Duration>| time.map(|time| time.as_secs().to_string());
        let values = [
            ("search", Vec::from_iter(self.search)),
            ("tag", self.tag),
            ("platform", self.platform),
            ("seen_within", Vec::from_iter(seconds(self.seen_within))),
            ("unseen_for", Vec::from_iter(seconds(self.unseen_for))),
        ];
        values
            .into_iter()
            .flat_map(|(name, all)| all.into_iter().map(move |it| (name, it)))
            .collect()
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct Tagging {
    /// The node's id, or any name that --host takes
    node: String,
    /// One or more tags
    #[arg(required = true, value_name = "TAG", value_parser = names::tag)]
    tags: Vec<String>,
}

impl Command {
    pub(super) async fn run(self, api: &Api) -> Result<()> {
        match self {
            Self::List { filter, format } => list(api, filter, format).await,
            Self::Config { node } => {
                let id = find(api, &node).await?.id.to_string();
                let config = api.get(&["nodes", &id, "config"]).await?;
                Ok(output::write_indented_json(&mut std::io::stdout(), &config)?)
            }
            Self::Queries { node, limit, format } => {
                let id = match node.trim().parse() {
                    Ok(id) => id,
                    Err(_) => find(api, &node).await?.id,
                };
                history::print(api, id, limit, format.format).await
            }
            Self::Tag(tagging) => tagging.send(api, Method::PUT).await,
            Self::Untag(tagging) => tagging.send(api, Method::DELETE).await,
            Self::Remove { nodes } => remove(api, &nodes).await,
        }
    }
}

async fn list(api: &Api, filter: Filter, format: FormatArg) -> Result<()> {
    names::refuse_lists(api, &filter.tag).await?;
    let file = filter.hosts_file.as_deref();
    let hosts = hosts::given(api, filter.host.as_deref(), file, filter.column.as_deref()).await?;
    let filter = filter.parameters();
    let mut listing = Listing::of::<Node>(format.format);
    let mut is_empty = true;
    let print = |node: Node| {
        is_empty = false;
        Ok(listing.push(&node)?)
    };
    match &hosts {
        Some(hosts) => called(api, hosts, &filter).await?.into_values().try_for_each(print)?,
        None => api.each_where(&["nodes"], &filter, usize::MAX, print).await?,
    }
    if is_empty && (hosts.is_some() || !filter.is_empty()) {
        output::note("No node matches.");
    }
    Ok(listing.finish()?)
}

/// The nodes that have one of these names and pass the filter, by id. The route takes one name.
async fn called(
    api: &Api,
    hosts: &[String],
    filter: &[(&str, String)],
) -> Result<BTreeMap<i64, Node>> {
    const AT_ONCE: usize = 4;
    let look_up = async |host: &String| {
        let filter = [filter, &[("host", host.clone())]].concat();
        let mut nodes = Vec::new();
        let keep = |node: Node| {
            nodes.push((node.id, node));
            Ok(())
        };
        api.each_where(&["nodes"], &filter, usize::MAX, keep).await.map(|()| nodes)
    };
    let known = hosts::known(api, hosts).await?;
    let found = stream::iter(&known).map(look_up).buffered(AT_ONCE);
    Ok(found.try_concat().await?.into_iter().collect())
}

impl Tagging {
    async fn send(&self, api: &Api, method: Method) -> Result<()> {
        names::refuse_lists(api, &self.tags).await?;
        let node = find(api, &self.node).await?;
        let id = node.id.to_string();
        for tag in &self.tags {
            if method == Method::DELETE && !node.tags.contains(tag) {
                warn(format_args!("node {id} has no tag {tag:?}; its tags are {:?}", node.tags));
            }
            api.change(method.clone(), &["nodes", &id, "tags", tag]).await?;
        }
        Ok(())
    }
}

async fn remove(api: &Api, names: &[String]) -> Result<()> {
    // All are found first, so that one mistyped name removes nothing.
    let mut ids = BTreeSet::new();
    for name in names {
        ids.insert(find(api, name).await?.id);
    }
    for id in ids {
        api.change(Method::DELETE, &["nodes", &id.to_string()]).await?;
        output::note(format_args!("Removed node {id}."));
    }
    Ok(())
}

/// A number is an id, so that no machine can take another's place by its choice of name. Only if it
/// is nobody's id is it a serial number.
async fn find(api: &Api, name: &str) -> Result<Node> {
    const MOST_NAMED: usize = 10;
    let name = names::trimmed(name);
    let named = async |name: &str| api.page::<Node>(&["nodes"], Some(name), None, MOST_NAMED).await;
    let number = name.parse::<i64>().ok();
    if let Some(id) = number
        && let Some(node) = named(&format!("id:{id}")).await?.items.pop()
    {
        return Ok(node);
    }
    let List { mut items, next, unmatched } = named(name).await?;
    if let Some(id) = number {
        items.retain(|node| has_serial(node, name));
        ensure!(!items.is_empty(), "there is no node {id}");
    }
    let name = printable(name);
    if items.len() > 1 {
        let each = |node: &Node| exactly(node.id, &node.hostname, &node.host_identifier);
        let mut nodes: Vec<_> = items.iter().map(each).collect();
        nodes.extend(next.map(|_| "…".to_owned()));
        bail!("several nodes are called {name}, so give an id: {}", printable(&nodes.join(", ")));
    }
    let hint = printable(&unmatched.first().map(Unmatched::hint).unwrap_or_default());
    items.pop().ok_or_else(|| anyhow!("no node has the host name or other name {name}{hint}"))
}

pub(super) fn has_serial(node: &Node, serial: &str) -> bool {
    let details: Value = serde_json::from_str(node.details.get()).unwrap_or_default();
    details["system_info"]["hardware_serial"].as_str().is_some_and(|own| own.trim() == serial)
}

fn time(text: &str) -> Result<Duration> {
    within(Duration::from_secs(1)..=YEAR * 10)(text)
}
