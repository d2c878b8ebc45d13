//! `qdispatch query`.

use std::{
    env,
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use dispatch_queries::{NewQuery, QueryId};
use serde::Serialize;

use super::{
    api::Api,
    counts::CountArgs,
    creating,
    failures::Failures,
    follow::{self, WaitArgs},
    listing::{FormatArg, Item, Listing, host},
    sql::SqlArgs,
    summary,
    targets::{self, TargetArgs},
};
use crate::{
    osquery_sql,
    output::{self, Format, counted, table::Table},
    settings::duration::{YEAR, within},
    wire::{
        CreateQuery, CreatedQuery, Doubts, Only, PendingNode, Query, RerunQuery, TargetProblem,
        idempotency_key,
    },
};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Sends SQL to nodes, and prints the query's id or, with --wait, the results
    #[command(after_help = format!("{} {}", summary::EXIT_STATUSES, targets::EXIT_STATUS))]
    Run(Box<Run>),
    /// Sends a query's SQL again, as a new query, to all or some of the same nodes
    #[command(after_help = summary::EXIT_STATUSES)]
    Rerun(Rerun),
    /// Lists queries, newest first
    List {
        /// Only those with this in their name or SQL, in any letter case
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        search: Option<String>,
        /// Only the reruns of this query
        #[arg(long, value_name = "ID")]
        rerun_of: Option<QueryId>,
        /// The most to list
        #[arg(long, value_name = "N", default_value_t = 20)]
        #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
        limit: usize,
        #[command(flatten)]
        format: FormatArg,
    },
    /// Shows a query's progress, its reruns, why nodes failed, and those that have not answered
    Show {
        /// The query's id
        id: QueryId,
        #[command(flatten)]
        format: FormatArg,
    },
    /// Prints a query's results, or counts them by a column
    #[command(after_help = summary::EXIT_STATUSES)]
    Results {
        /// The query's id
        id: QueryId,
        #[command(flatten)]
        wait: WaitArgs,
        /// Print only the nodes that returned rows, or that failed. All are still counted
        #[arg(long, value_enum, ignore_case = true)]
        only: Option<Only>,
        #[command(flatten)]
        count: CountArgs,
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
    /// Also send it to each node that comes to match, until it expires or is cancelled
    #[arg(long)]
    standing: bool,
    /// Show the nodes that match, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    sending: Sending,
    #[command(flatten)]
    targets: TargetArgs,
}

#[derive(Debug, clap::Args)]
pub(super) struct Rerun {
    /// The earlier query's id
    id: QueryId,
    /// Ask only the nodes that failed, or that did not answer. Give both as failed,unanswered
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',', value_name = "WHICH")]
    on: Option<Vec<TargetProblem>>,
    /// How long to offer the query [default: as long as the earlier one]
    #[arg(long, value_name = "TIME", value_parser = within(Duration::from_secs(1)..=YEAR))]
    expires_in: Option<Duration>,
    #[command(flatten)]
    sending: Sending,
}

/// The flags of each command that creates a query.
#[derive(Debug, clap::Args)]
struct Sending {
    /// What to call the query, for the list and its search
    #[arg(long)]
    name: Option<String>,
    /// For a day, the same command with this key gets the same query, and creates no other
    #[arg(long, value_name = "KEY", value_parser = idempotency_key)]
    idempotency_key: Option<String>,
    #[command(flatten)]
    wait: WaitArgs,
    /// With a wait, print only the nodes that return rows, or that fail. All are still counted
    #[arg(long, value_enum, ignore_case = true, requires = "WaitArgs")]
    only: Option<Only>,
    #[command(flatten)]
    count: CountArgs,
    #[command(flatten)]
    format: FormatArg,
}

impl Command {
    pub(super) async fn run(self, api: &Api) -> Result<ExitCode> {
        let fetch = async |id: QueryId| api.get::<Query>(&["queries", &id.to_string()]).await;
        match self {
            Self::Run(run) => return run.run(api).await,
            Self::Rerun(rerun) => return rerun.run(api).await,
            Self::Results { id, wait, only, count, format } => {
                count.check()?;
                let (query, wait) = follow::find(api, id, wait).await?;
                let doubts = query.doubts.clone();
                let status = if count.is_given() {
                    count.print(api, query, wait, format.format).await
                } else {
                    follow::print_results(api, query, wait, only, format.format).await
                };
                targets::recall(doubts.as_ref());
                return status;
            }
            Self::List { search, rerun_of, limit, format } => {
                let filter = [("search", search), ("rerun_of", rerun_of.map(|id| id.to_string()))];
                let mut listing = Listing::of::<Query>(format.format);
                let print = |query: Query| Ok(listing.push(&query)?);
                api.each_where(&["queries"], &filter, limit, print).await?;
                listing.finish()?;
            }
            Self::Show { id, format } => {
                let query = fetch(id).await?;
                match format.format {
                    Format::Table => describe(api, &query).await?,
                    format => print_record(&query, format)?,
                }
                if query.failed > 0 {
                    Failures::fetch(api, &query.id).await?.report(&query.id);
                }
                summary::note_reach(&query);
                targets::recall(query.doubts.as_ref());
            }
            Self::Cancel { id } => {
                let query = api.cancel(&id.to_string()).await?;
                let answered = query.succeeded + query.failed;
                let of = counted(query.expected, "node");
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
        let sql = self.sql.read()?;
        if self.dry_run {
            NewQuery::new(&sql).validate()?;
            osquery_sql::check(&sql)?;
            let warnings = Vec::from_iter(osquery_sql::doubt(&sql));
            targets::report(&Doubts { warnings, ..Doubts::default() });
            let format = self.sending.format.format;
            if !self.standing {
                return self.targets.dry_run(api, format).await;
            }
            // It may start with no node.
            let checked = self.targets.preview(api, format).await?;
            return Ok(self.targets.conclude(&checked.doubts, ExitCode::SUCCESS));
        }
        let request = CreateQuery {
            expect_nodes: None,
            query: sql,
            targets: self.targets.to_request(api).await?,
            expires_in: self.expires_in.map(|time| time.as_secs()),
            created_by: user(),
            name: self.sending.name.clone(),
            standing: self.standing,
        };
        let (doubts, status) = self.sending.send(api, &["queries"], &request).await?;
        Ok(self.targets.conclude(&doubts, status))
    }
}

impl Rerun {
    async fn run(self, api: &Api) -> Result<ExitCode> {
        let request = RerunQuery {
            expect_nodes: None,
            on: self.on,
            expires_in: self.expires_in.map(|time| time.as_secs()),
            created_by: user(),
            name: self.sending.name.clone(),
        };
        let path = ["queries", &self.id.to_string(), "rerun"];
        self.sending.send(api, &path, &request).await.map(|(_, status)| status)
    }
}

impl Sending {
    /// Creates the query, and prints it or waits for its results.
    async fn send(
        &self,
        api: &Api,
        path: &[&str],
        request: &impl Serialize,
    ) -> Result<(Doubts, ExitCode)> {
        ensure!(
            self.wait.waits() || !self.count.is_given(),
            "--count-by needs --wait or --timeout"
        );
        self.count.check()?;
        let created = creating::create(api, path, request, self.idempotency_key.as_deref()).await?;
        let CreatedQuery { query, doubts, replayed } = &created;
        let id: QueryId = query.id.parse()?;
        targets::report(doubts);
        let verb = if *replayed { "had already been created for" } else { "is waiting for" };
        let later = if query.standing { ", and for any that come to match" } else { "" };
        output::note(format_args!("Query {id} {verb} {}{later}.", counted(query.expected, "node")));
        // A wait says it after the results.
        if !self.wait.waits() {
            summary::note_reach(query);
        }
        let mut status = ExitCode::SUCCESS;
        match self.format.format {
            format if self.count.is_given() => {
                status = self.count.print(api, query.clone(), self.wait, format).await?;
            }
            format if self.wait.waits() => {
                status =
                    follow::print_results(api, query.clone(), self.wait, self.only, format).await?;
            }
            Format::Table => writeln!(io::stdout(), "{id}")?,
            Format::Jsonl => output::write_json(&mut io::stdout(), &created)?,
            Format::Csv => print_record(query, Format::Csv)?,
        }
        Ok((created.doubts, status))
    }
}

fn user() -> Option<String> {
    env::var("USER").ok().filter(|user| !user.trim().is_empty())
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

    let mut reruns = None;
    let add = |rerun: Query| {
        // Its id, its progress and its time.
        let header = &Query::COLUMNS[..6];
        let table = reruns.get_or_insert_with(|| Table::with_header(header));
        table.push(&rerun.cells()[..header.len()]);
        Ok(())
    };
    if !query.reruns.is_empty() {
        api.each_where(&["queries"], &[("rerun_of", &query.id)], usize::MAX, add).await?;
    }

    let mut out = output::stdout();
    fields.write(&mut out)?;
    if let Some(reruns) = reruns {
        writeln!(out, "\nReruns:")?;
        reruns.write(&mut out)?;
    }
    if let Some(silent) = silent {
        writeln!(out, "\nNot answered:")?;
        silent.write(&mut out)?;
    }
    Ok(out.flush()?)
}
