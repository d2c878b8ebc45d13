//! `qdispatch carve`.

mod download;
mod picking;
mod summary;

use std::{
    env,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use reqwest::Method;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use self::summary::summarise;
use super::{
    api::Api,
    creating,
    follow::{Outage, POLL_EVERY},
    listing::{FormatArg, Item, Listing, host},
    targets::{self, TargetArgs},
};
use crate::{
    interrupt::{INTERRUPTED, Interrupt},
    output::{self, Format, counted, text::printable},
    settings::duration::{YEAR, within},
    wire::{
        carves::{Carve, CarveNode, CarveState, CarveStatus, CreateCarve, CreatedCarve},
        idempotency_key,
    },
};

const EXIT_STATUSES: &str = "Exit status, when it shows nodes or saves archives: 0 if every node \
    is done, 3 if some are still waiting or uploading, 4 if some failed, have no such file, or \
    left something out.";

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Asks nodes for a file, and prints the carve's id or, with --wait, how it went on each
    #[command(after_help = format!("{EXIT_STATUSES} {}", targets::EXIT_STATUS))]
    Run(Box<Run>),
    /// Lists carves, newest first
    List {
        /// The most to list
        #[arg(long, value_name = "N", default_value_t = 20)]
        #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
        limit: usize,
        #[command(flatten)]
        format: FormatArg,
    },
    /// Shows how a carve stands on each of its nodes
    #[command(after_help = "Exit status: 0, or with a wait as for `carve run`.")]
    Show {
        /// The carve's id
        id: Uuid,
        #[command(flatten)]
        wait: Wait,
        #[command(flatten)]
        format: FormatArg,
    },
    /// Saves the archive of each node that is done, and prints the files' names
    #[command(after_help = EXIT_STATUSES)]
    Get(Get),
    /// Stops a carve and its uploads, and keeps the archives that are whole
    Cancel {
        /// The carve's id
        id: Uuid,
    },
    /// Stops a carve, and deletes it with its archives for good
    Delete {
        /// The carve's id
        id: Uuid,
    },
}

#[derive(Debug, clap::Args)]
pub(super) struct Run {
    /// The file's full path on the nodes
    path: String,
    /// Take * and % in the path for any part of a name, and a final ** for all that lies below
    #[arg(long)]
    glob: bool,
    /// What to call the carve
    #[arg(long)]
    name: Option<String>,
    /// For a day, the same command with this key gets the same carve, and creates no other
    #[arg(long, value_name = "KEY", value_parser = idempotency_key)]
    idempotency_key: Option<String>,
    /// How long to wait for nodes that have not answered [default: 1day]
    #[arg(long, value_name = "TIME", value_parser = within(Duration::from_secs(1)..=YEAR))]
    expires_in: Option<Duration>,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    targets: TargetArgs,
    /// Act on every node that has a host's name, where several do
    #[arg(long)]
    allow_shared_names: bool,
}

#[derive(Debug, clap::Args)]
pub(super) struct Get {
    /// The carve's id
    id: Uuid,
    /// Only this node: its id, or any name that --host takes. Repeat it for several
    #[arg(long, value_name = "NODE", value_parser = super::names::host)]
    node: Vec<String>,
    /// The folder to save in
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    #[command(flatten)]
    wait: Wait,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub(super) struct Wait {
    /// Wait until no node is waiting or uploading
    #[arg(long)]
    wait: bool,
    /// Wait for at most this long. The carve keeps running
    #[arg(long, value_name = "TIME", value_parser = within(Duration::from_millis(1)..=YEAR))]
    timeout: Option<Duration>,
}

impl Command {
    pub(super) async fn run(self, api: &Api) -> Result<ExitCode> {
        match self {
            Self::Run(run) => run.run(api).await,
            Self::List { limit, format } => {
                let mut listing = Listing::of::<Carve>(format.format);
                api.each(&["carves"], None, limit, |carve: Carve| Ok(listing.push(&carve)?))
                    .await?;
                listing.finish()?;
                Ok(ExitCode::SUCCESS)
            }
            Self::Show { id, wait, format } => {
                let id = id.to_string();
                interruptible(&id, recalling(api, &id, show(api, &id, wait, format.format))).await
            }
            Self::Get(get) => {
                let id = get.id.to_string();
                interruptible(&id, recalling(api, &id, get.run(api))).await
            }
            Self::Cancel { id } => {
                let id = id.to_string();
                api.change(Method::POST, &["carves", &id, "cancel"]).await?;
                let Carve { status, done, .. } = api.get(&["carves", &id]).await?;
                let kept = counted(done, "whole archive");
                output::note(format_args!("Carve {id} is {status}, with {kept}."));
                Ok(ExitCode::SUCCESS)
            }
            Self::Delete { id } => {
                api.change(Method::DELETE, &["carves", &id.to_string()]).await?;
                output::note(format_args!("Deleted carve {id} and its archives."));
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

/// Follows the work with what the carve's maker was warned of.
async fn recalling(
    api: &Api,
    id: &str,
    work: impl Future<Output = Result<ExitCode>>,
) -> Result<ExitCode> {
    let status = work.await?;
    let carve = api.get::<Carve>(&["carves", id]).await?;
    targets::note_team(carve.team.as_deref());
    targets::recall(carve.doubts.as_ref());
    Ok(status)
}

impl Run {
    async fn run(self, api: &Api) -> Result<ExitCode> {
        let request = CreateCarve {
            expect_nodes: None,
            path: self.path,
            glob: self.glob,
            name: self.name,
            targets: self.targets.to_request(api).await?,
            allow_shared_names: self.allow_shared_names,
            expires_in: self.expires_in.map(|time| time.as_secs()),
            created_by: env::var("USER").ok().filter(|user| !user.trim().is_empty()),
        };
        let key = self.idempotency_key.as_deref();
        let created = creating::create(api, &["carves"], &request, key).await?;
        let CreatedCarve { carve, doubts, replayed } = &created;
        let id = carve.id.parse::<Uuid>()?.to_string();
        targets::report(doubts);
        let verb = if *replayed { "had already been created for" } else { "is waiting for" };
        output::note(format_args!(
            "Carve {id} {verb} {}. osqueryd begins an upload on the whole minute.",
            counted(carve.expected, "node")
        ));
        let mut status = ExitCode::SUCCESS;
        match self.format.format {
            format if self.wait.waits() => {
                status = interruptible(&id, show(api, &id, self.wait, format)).await?;
            }
            Format::Table => writeln!(io::stdout(), "{id}")?,
            Format::Jsonl => output::write_json(&mut io::stdout(), &created)?,
            Format::Csv => {
                let mut listing = Listing::of::<Carve>(Format::Csv);
                listing.push(carve)?;
                listing.finish()?;
            }
        }
        Ok(self.targets.conclude(doubts, status))
    }
}

impl Get {
    async fn run(&self, api: &Api) -> Result<ExitCode> {
        let id = self.id.to_string();
        self.wait.for_carve(api, &id).await?;
        let mut nodes = nodes(api, &id).await?;
        picking::keep_named(api, &mut nodes, &self.node).await?;
        for node in nodes.iter().filter(|node| node.state == CarveState::Done) {
            download::save(api, &id, node, &self.out).await?;
        }
        Ok(summarise(&id, &nodes))
    }
}

impl Wait {
    fn waits(self) -> bool {
        self.wait || self.timeout.is_some()
    }

    /// Waits if that was asked for, through any passing failure of the server.
    async fn for_carve(self, api: &Api, id: &str) -> Result<()> {
        if !self.waits() {
            return Ok(());
        }
        let progress = output::progress(1, "{bar:30} {human_pos} of {human_len} finished{msg}");
        let follow = async {
            let mut outage = Outage::default();
            loop {
                match api.get::<Carve>(&["carves", id]).await {
                    Ok(carve) if carve.status != CarveStatus::Running => return Ok(()),
                    Ok(carve) => {
                        outage = Outage::default();
                        progress.set_length(carve.expected);
                        progress.set_position(carve.done + carve.no_such_file + carve.failed);
                        progress.set_message(format!(", {} uploading", carve.uploading));
                    }
                    Err(error) => outage.bear(error.into(), &progress)?,
                }
                sleep(POLL_EVERY).await;
            }
        };
        timeout(self.timeout.unwrap_or(Duration::MAX), follow).await.unwrap_or(Ok(()))
    }
}

/// Drops the work at a signal, which removes any file that is half written.
async fn interruptible(id: &str, work: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let interrupt = Interrupt::catch()?;
    interrupt.exit_on_second();
    tokio::select! {
        status = work => return status,
        () = interrupt.first() => {}
    }
    output::note(format_args!("The carve is not affected: see `qdispatch carve show {id}`."));
    Ok(INTERRUPTED.into())
}

async fn show(api: &Api, id: &str, wait: Wait, format: Format) -> Result<ExitCode> {
    wait.for_carve(api, id).await?;
    let carve: Carve = api.get(&["carves", id]).await?;
    let nodes = nodes(api, id).await?;
    output::note(format_args!(
        "Carve of {}, from {}:",
        printable(&carve.path),
        printable(&carve.created_at)
    ));
    let mut listing = Listing::of::<CarveNode>(format);
    nodes.iter().try_for_each(|node| listing.push(node))?;
    listing.finish()?;
    let status = summarise(id, &nodes);
    if nodes.iter().any(|node| node.state == CarveState::Done) {
        output::note(format_args!("To save the archives: qdispatch carve get {id}"));
    }
    Ok(if wait.waits() { status } else { ExitCode::SUCCESS })
}

async fn nodes(api: &Api, id: &str) -> Result<Vec<CarveNode>> {
    let mut nodes = Vec::new();
    let take = |node| {
        nodes.push(node);
        Ok(())
    };
    api.each(&["carves", id, "nodes"], None, usize::MAX, take).await?;
    Ok(nodes)
}

impl Item for Carve {
    const COLUMNS: &[&str] = &[
        "id",
        "status",
        "expected",
        "waiting",
        "uploading",
        "done",
        "no_such_file",
        "failed",
        "created_at",
        "created_by",
        "path",
        "name",
    ];

    fn cells(&self) -> Vec<String> {
        let Self { expected, waiting, uploading, done, no_such_file, failed, .. } = self;
        let mut cells = vec![self.id.clone(), self.status.to_string()];
        cells
            .extend([expected, waiting, uploading, done, no_such_file, failed].map(u64::to_string));
        let created_by = self.created_by.clone().unwrap_or_default();
        cells.extend([self.created_at.clone(), created_by, self.path.clone()]);
        cells.push(self.name.clone().unwrap_or_default());
        cells
    }
}

impl Item for CarveNode {
    const COLUMNS: &[&str] =
        &["node_id", "node_host", "state", "received", "size", "error", "left_out", "sha256"];

    fn cells(&self) -> Vec<String> {
        let bytes = |bytes: Option<u64>| bytes.map(|bytes| bytes.to_string()).unwrap_or_default();
        vec![
            self.node_id.to_string(),
            host(&self.hostname, &self.host_identifier).to_owned(),
            self.state.to_string(),
            bytes(self.received),
            bytes(self.size),
            self.error.clone().unwrap_or_default(),
            self.left_out_count.to_string(),
            self.sha256.clone().unwrap_or_default(),
        ]
    }
}
