//! `qdispatch query`.

use std::{
    env,
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use dispatch_queries::QueryId;

use super::{
    api::Api,
    follow::{self, WaitArgs},
    listing::{FormatArg, Item, Listing, host},
    sql::SqlArgs,
    targets::{self, TargetArgs},
};
use crate::shared::{
    duration::{YEAR, within},
    output::{self, Format, counted, table::Table},
    wire::{CreateQuery, CreatedQuery, PendingNode, Query},
};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Sends SQL to nodes, and prints the query's id or, with --wait, the results
    #[command(after_help = format!("{} {}", follow::EXIT_STATUSES, targets::EXIT_STATUS))]
    Run(Run),
    /// Lists queries, newest first
    List {
        /// The most to list
        #[arg(long, value_name = "N", default_value_t = 20)]
        #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
        limit: usize,
        #[command(flatten)]
        format: FormatArg,
    },
    /// Shows a query's progress, and the nodes that have not answered
    Show {
        /// The query's id
        id: QueryId,
        #[command(flatten)]
        format: FormatArg,
    },
    /// Prints a query's results
    #[command(after_help = follow::EXIT_STATUSES)]
    Results {
        /// The query's id
        id: QueryId,
        #[command(flatten)]
        wait: WaitArgs,
        #[command(flatten)]
        format: FormatArg,
    },
    /// Stops offering a query. The results that have come stay
    Cancel {
        /// The query's id
        id: QueryId,
    },
}

#[derive(Debug, clap::Args)]
pub(super) struct Run {
    #[command(flatten)]
    sql: SqlArgs,
    /// How long to offer the query to nodes that have not answered [default: 1day]
    #[arg(long, value_name = "TIME", value_parser = within(Duration::from_secs(1)..=YEAR))]
    expires_in: Option<Duration>,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    targets: TargetArgs,
}

impl Command {
    pub(super) async fn run(self, api: &Api) -> Result<ExitCode> {
        let fetch = async |id: QueryId| api.get::<Query>(&["queries", &id.to_string()]).await;
        match self {
            Self::Run(run) => return run.run(api).await,
            Self::Results { id, wait, format } => {
                let (query, wait) = follow::find(api, id, wait).await?;
                return follow::print_results(api, query, wait, format.format).await;
            }
            Self::List { limit, format } => {
                let mut listing = Listing::of::<Query>(format.format);
                api.each(&["queries"], None, limit, |query: Query| Ok(listing.push(&query)?))
                    .await?;
                listing.finish()?;
            }
            Self::Show { id, format } => match format.format {
                Format::Table => describe(api, &fetch(id).await?).await?,
                format => print_record(&fetch(id).await?, format)?,
            },
            Self::Cancel { id } => {
                let query = api.cancel(&id.to_string()).await?;
                let (answered, of) =
                    (query.succeeded + query.failed, counted(query.expected, "node"));
                output::note(format_args!(
                    "The query is {}: {answered} of {of} answered.",
                    query.status
                ));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Run {
    async fn run(self, api: &Api) -> Result<ExitCode> {
        let request = CreateQuery {
            query: self.sql.read()?,
            targets: self.targets.to_request(),
            expires_in: self.expires_in.map(|time| time.as_secs()),
            created_by: env::var("USER").ok().filter(|user| !user.trim().is_empty()),
        };
        // Never retried: the nodes could then run the SQL twice.
        let created = api.create(&request).await.inspect_err(|error| {
            if error.may_have_acted {
                output::note(
                    "The query may have been created all the same: see `qdispatch query list`.",
                );
            }
        })?;
        let CreatedQuery { query, doubts } = &created;
        let id: QueryId = query.id.parse()?;
        targets::report(doubts);
        output::note(format_args!(
            "Query {id} is waiting for {}.",
            counted(query.expected, "node")
        ));
        let mut status = ExitCode::SUCCESS;
        match self.format.format {
            format if self.wait.waits() => {
                status = follow::print_results(api, query.clone(), self.wait, format).await?;
            }
            Format::Table => writeln!(io::stdout(), "{id}")?,
            Format::Jsonl => output::write_json(&mut io::stdout(), &created)?,
            Format::Csv => print_record(query, Format::Csv)?,
        }
        Ok(self.targets.conclude(doubts, status))
    }
}

fn print_record(query: &Query, format: Format) -> io::Result<()> {
    let mut listing = Listing::of::<Query>(format);
    listing.push(query)?;
    listing.finish()
}

async fn describe(api: &Api, query: &Query) -> Result<()> {
    let mut fields = Table::default();
    for (name, value) in Query::COLUMNS.iter().zip(query.cells()) {
        // SQL of several lines keeps them.
        for (number, line) in value.split('\n').enumerate() {
            fields.push([if number == 0 { name } else { "" }, line]);
        }
    }
    let mut silent = None;
    let add = |node: PendingNode| {
        let table = silent.get_or_insert_with(|| Table::with_header(["node_id", "node_host"]));
        table.push([&node.node_id.to_string(), host(&node.hostname, &node.host_identifier)]);
        Ok(())
    };
    api.each(&["queries", &query.id, "pending"], None, usize::MAX, add).await?;

    let mut out = output::stdout();
    fields.write(&mut out)?;
    if let Some(silent) = silent {
        writeln!(out, "\nNot answered:")?;
        silent.write(&mut out)?;
    }
    Ok(out.flush()?)
}
