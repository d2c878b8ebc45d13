//! Queries and nodes, one to a line, in each format.

use std::{
    io::{self, BufWriter, Stdout, Write},
    time::Duration,
};

use humantime::format_duration;
use serde::Serialize;

use crate::{
    output::{self, Format, table::Table},
    wire::{Field, Node, Query, Targets},
};

#[derive(Clone, Copy, Debug, clap::Args)]
pub(super) struct FormatArg {
    /// How to print
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub(super) format: Format,
}

/// What a list holds. JSON has all of its fields, and the other formats have these.
pub(super) trait Item: Serialize {
    const COLUMNS: &[&str];
    /// The columns that CSV has last, so that the older ones keep their places for scripts.
    const LAST_IN_CSV: &[&str] = &[];

    fn cells(&self) -> Vec<String>;
}

impl Item for Query {
    const COLUMNS: &[&str] = &[
        "id",
        "status",
        "expected",
        "succeeded",
        "failed",
        "created_at",
        "expires_at",
        "created_by",
        "token_name",
        "name",
        "target",
        "standing",
        "rerun_of",
        "query",
    ];
    const LAST_IN_CSV: &[&str] = &["token_name", "name", "target", "standing", "rerun_of"];

    fn cells(&self) -> Vec<String> {
        let team = self.team.as_ref().map(|tags| format!("team {}", tags.join(" or ")));
        let target: Vec<_> = self.target.iter().map(in_words).chain(team).collect();
        vec![
            self.id.clone(),
            self.status.to_string(),
            self.expected.to_string(),
            self.succeeded.to_string(),
            self.failed.to_string(),
            self.created_at.clone(),
            self.expires_at.clone(),
            self.created_by.clone().unwrap_or_default(),
            self.token_name.clone().unwrap_or_default(),
            self.name.clone().unwrap_or_default(),
            target.join(", "),
            if self.standing { "yes" } else { "no" }.to_owned(),
            self.rerun_of.clone().unwrap_or_default(),
            self.query.clone(),
        ]
    }
}

/// A target on one line, with the first few values of each list.
fn in_words(targets: &Targets) -> String {
    const MOST_NAMED: usize = 10;
    let mut parts = Vec::from_iter(targets.all.then(|| "all".to_owned()));
    for (field, values) in targets.lists() {
        let (label, between) = match field {
            Field::Hosts => ("host", " or "),
            Field::Tags => ("tag", " or "),
            Field::Platforms => ("platform", " or "),
            Field::AllTags => ("tag", " and "),
            Field::NotTags => ("not tag", " or "),
        };
        let mut named: Vec<_> = values.iter().take(MOST_NAMED).cloned().collect();
        if values.len() > MOST_NAMED {
            named.push(format!("{} more", values.len() - MOST_NAMED));
        }
        parts.push(format!("{label} {}", named.join(between)));
    }
    if let Some(seconds) = targets.seen_within {
        parts.push(format!("seen within {}", format_duration(Duration::from_secs(seconds))));
    }
    parts.join(", ")
}

impl Item for Node {
    const COLUMNS: &[&str] =
        &["id", "hostname", "host_identifier", "platform", "tags", "last_seen", "contested"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.id.to_string(),
            self.hostname.clone(),
            self.host_identifier.clone(),
            self.platform.clone(),
            self.tags.join(","),
            self.last_seen.clone(),
            if self.contested { "yes" } else { "no" }.to_owned(),
        ]
    }
}

/// A list on its way to standard output. Only a table waits for the last item.
pub(super) struct Listing {
    format: Format,
    table: Table,
    out: BufWriter<Stdout>,
    /// Held back, so that a list that cannot be fetched prints nothing.
    csv_header: Option<Vec<&'static str>>,
}

impl Listing {
    pub(super) fn of<T: Item>(format: Format) -> Self {
        let csv_header = (format == Format::Csv).then(|| in_csv_order::<T, _>(T::COLUMNS.to_vec()));
        Self { format, table: Table::with_header(T::COLUMNS), out: output::stdout(), csv_header }
    }

    pub(super) fn push<T: Item>(&mut self, item: &T) -> io::Result<()> {
        self.write_csv_header()?;
        match self.format {
            Format::Table => self.table.push(item.cells()),
            Format::Jsonl => output::write_json(&mut self.out, item)?,
            Format::Csv => output::write_csv(&mut self.out, in_csv_order::<T, _>(item.cells()))?,
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.write_csv_header()?;
        if self.format == Format::Table {
            self.table.write(&mut self.out)?;
        }
        self.out.flush()
    }

    fn write_csv_header(&mut self) -> io::Result<()> {
        self.csv_header.take().map_or(Ok(()), |header| output::write_csv(&mut self.out, header))
    }
}

fn in_csv_order<T: Item, Cell>(cells: Vec<Cell>) -> Vec<Cell> {
    let mut named: Vec<_> = T::COLUMNS.iter().zip(cells).collect();
    named.sort_by_key(|&(name, _)| T::LAST_IN_CSV.contains(name));
    named.into_iter().map(|(_, cell)| cell).collect()
}

/// What to call a node: its host name, or its identifier if it gave none. It is cut at the
/// length of the longest real name, because it is repeated for each of the node's rows.
pub(super) fn host<'a>(hostname: &'a str, host_identifier: &'a str) -> &'a str {
    let name = if hostname.is_empty() { host_identifier } else { hostname };
    &name[..name.floor_char_boundary(255)]
}
