//! `--count-by`: how many nodes have each value, and which nodes those are.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use dispatch_queries::CountBy;
use indicatif::HumanCount;

use super::{
    api::Api,
    follow::{self, WaitArgs},
    listing::{Item, Listing, host},
    summary,
};
use crate::{
    interrupt::INTERRUPTED,
    output::{self, Format, counted, table::Table},
    wire::{
        Query,
        counts::{Counts, NotCovered, Order, ValueCount, ValueHolder},
    },
};

#[derive(Debug, clap::Args)]
pub(super) struct CountArgs {
    /// In place of the results, print how many nodes and rows have each value of this column.
    /// Repeat it for each combination of several
    #[arg(long, value_name = "COLUMN", conflicts_with = "only")]
    count_by: Vec<String>,
    /// Which values to print first [default: common]
    #[arg(long, value_enum, ignore_case = true, requires = "count_by")]
    order: Option<Order>,
    /// Print the nodes that have this value. Give it once for each column of --count-by
    #[arg(long, requires = "count_by", conflicts_with = "order", allow_hyphen_values = true)]
    value: Vec<String>,
}

impl CountArgs {
    pub(super) fn is_given(&self) -> bool {
        !self.count_by.is_empty()
    }

    /// Finds a slip before any query is sent, or waited for.
    pub(super) fn check(&self) -> Result<()> {
        let columns = self.columns().count();
        ensure!(
            self.value.is_empty() || self.value.len() == columns,
            "give one --value for each column of --count-by, which has {columns}"
        );
        Ok(())
    }

    pub(super) async fn print(
        &self,
        api: &Api,
        mut query: Query,
        wait: WaitArgs,
        format: Format,
    ) -> Result<ExitCode> {
        let was_interrupted = follow::wait_for_end(api, &mut query, wait).await?;
        let status = if self.value.is_empty() {
            self.print_counts(api, query, format).await?
        } else {
            self.print_holders(api, query, format).await?
        };
        Ok(if was_interrupted { INTERRUPTED.into() } else { status })
    }

    /// A comma parts names too, except in one such as `max(a, b)`.
    fn columns(&self) -> impl Iterator<Item = &str> {
        self.count_by.iter().flat_map(|given| {
            let is_expression = given.contains('(');
            given.split(move |it| it == ',' && !is_expression).map(str::trim)
        })
    }

    fn parameters(&self) -> Vec<(&str, &str)> {
        let columns = self.columns().map(|name| ("by", name));
        columns.chain(self.value.iter().map(|value| ("value", value.as_str()))).collect()
    }

    async fn print_counts(&self, api: &Api, query: Query, format: Format) -> Result<ExitCode> {
        let limit = CountBy::MAX_VALUES.to_string();
        let mut parameters = self.parameters();
        parameters.push(("limit", &limit));
        parameters.extend((self.order == Some(Order::Rare)).then_some(("order", "rare")));
        let counts: Counts = api.get_where(&["queries", &query.id, "counts"], &parameters).await?;

        let NotCovered { unanswered, failed, truncated, .. } = counts.not_covered;
        let has_columns = check_columns(&counts);
        // The coverage is given even if this fails, as it does when `head` has read enough.
        let printed = if has_columns.is_ok() { write(&counts, format) } else { Ok(()) };
        summary::warn_of_clones(counts.contested);
        output::note(coverage(&counts));
        let succeeded = counts.expected - unanswered - failed;
        let query = Query { expected: counts.expected, succeeded, failed, ..query };
        let status = summary::conclude(api, &query).await?;

        has_columns?;
        ensure!(
            truncated == 0,
            "the count is not whole: it holds at most {} distinct values, in {} MiB. Count by fewer \
            columns, or by one that has fewer values",
            HumanCount(CountBy::MAX_VALUES as u64),
            CountBy::MAX_VALUE_BYTES >> 20
        );
        printed?;
        Ok(status)
    }

    async fn print_holders(&self, api: &Api, query: Query, format: Format) -> Result<ExitCode> {
        let mut listing = Listing::of::<ValueHolder>(format);
        let mut holders = 0;
        let mut contested = 0;
        let print = |holder: ValueHolder| {
            holders += 1;
            contested += u64::from(holder.contested);
            Ok(listing.push(&holder)?)
        };
        let path = ["queries", &query.id, "counts", "nodes"];
        api.each_where(&path, &self.parameters(), usize::MAX, print).await?;
        listing.finish()?;
        if holders == 0 {
            let by: Vec<_> =
                self.columns().map(|name| ("by", name)).chain([("limit", "1")]).collect();
            check_columns(&api.get_where(&path[..3], &by).await?)?;
        }
        summary::warn_of_clones(contested);
        output::note(format_args!("Showing {} with that value.", counted(holders, "node")));
        summary::conclude(api, &query).await
    }
}

/// "No node has it" must not come of a mistyped column.
fn check_columns(counts: &Counts) -> Result<()> {
    let NotCovered { no_column, truncated, .. } = counts.not_covered;
    ensure!(
        no_column == 0 || counts.distinct > 0 || truncated > 0,
        "no row has the columns {:?}: the first result's are {:?}",
        counts.columns,
        counts.columns_seen
    );
    Ok(())
}

impl Item for ValueHolder {
    const COLUMNS: &[&str] = &["node_id", "node_host", "node_rows"];

    fn cells(&self) -> Vec<String> {
        let host = host(&self.hostname, &self.host_identifier);
        vec![self.node_id.to_string(), host.to_owned(), self.rows.to_string()]
    }
}

fn write(counts: &Counts, format: Format) -> io::Result<()> {
    let mut out = output::stdout();
    let header = header(&counts.columns);
    match format {
        Format::Jsonl => counts.items.iter().try_for_each(|it| output::write_json(&mut out, it))?,
        Format::Csv => {
            output::write_csv(&mut out, header)?;
            counts.items.iter().try_for_each(|it| output::write_csv(&mut out, cells(it)))?;
        }
        Format::Table => {
            let mut table = Table::with_header(header);
            counts.items.iter().for_each(|it| table.push(cells(it)));
            table.write(&mut out)?;
        }
    }
    out.flush()
}

/// A column that has one of our names gets a suffix.
fn header(columns: &[String]) -> Vec<String> {
    let mut names = vec!["nodes".to_owned(), "rows".to_owned(), "node_ids".to_owned()];
    for column in columns {
        let mut name = column.clone();
        while names.contains(&name) {
            name += "_2";
        }
        names.push(name);
    }
    // The ids go last.
    names[2..].rotate_left(1);
    names
}

fn cells(count: &ValueCount) -> Vec<String> {
    let mut ids: Vec<_> = count.node_ids.iter().map(i64::to_string).collect();
    ids.extend((count.nodes > ids.len() as u64).then(|| "…".to_owned()));
    let mut cells = vec![count.nodes.to_string(), count.rows.to_string()];
    cells.extend_from_slice(&count.values);
    cells.push(ids.join(" "));
    cells
}

fn coverage(counts: &Counts) -> String {
    let NotCovered { unanswered, failed, no_rows, no_column, truncated } = counts.not_covered;
    let causes = [
        (unanswered, "with no answer"),
        (failed, "with an error"),
        (no_rows, "with no rows"),
        (no_column, "with rows that lack a column"),
        (truncated, "with values past the limit"),
    ];
    let causes = causes.iter().filter(|(nodes, _)| *nodes > 0);
    let causes: Vec<_> =
        causes.map(|&(nodes, why)| format!("{} {why}", HumanCount(nodes))).collect();
    let mut said = format!(
        "Counted {} on {} of {}.",
        counted(counts.distinct, "distinct value"),
        HumanCount(counts.counted),
        counted(counts.expected, "node")
    );
    if !causes.is_empty() {
        said += &format!(" Not covered: {}.", causes.join(", "));
    }
    if counts.rows_not_counted > 0 {
        let rows = counted(counts.rows_not_counted, "row");
        said += &format!(" That leaves out {rows}. Those nodes' other rows are counted.");
    }
    said
}
