//! Queries and nodes, one to a line, in each format.

use std::io::{self, BufWriter, Stdout, Write};

use serde::Serialize;

use crate::{
    output::{self, Format, table::Table},
    wire::{Node, Query},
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
    /// A column that CSV has last, so that the older ones keep their places for scripts.
    const LAST_IN_CSV: Option<&str> = None;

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
        "query",
    ];
    const LAST_IN_CSV: Option<&str> = Some("token_name");

    fn cells(&self) -> Vec<String> {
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
            self.query.clone(),
        ]
    }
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

fn in_csv_order<T: Item, Cell>(mut cells: Vec<Cell>) -> Vec<Cell> {
    if let Some(place) = T::COLUMNS.iter().position(|name| Some(*name) == T::LAST_IN_CSV) {
        cells[place..].rotate_left(1);
    }
    cells
}

/// What to call a node: its host name, or its identifier if it gave none. It is cut at the
/// length of the longest real name, because it is repeated for each of the node's rows.
pub(super) fn host<'a>(hostname: &'a str, host_identifier: &'a str) -> &'a str {
    let name = if hostname.is_empty() { host_identifier } else { hostname };
    &name[..name.floor_char_boundary(255)]
}
