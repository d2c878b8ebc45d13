//! A query's results in each format. Nodes need not agree on the columns.

#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    io::{self, Write},
    iter,
};

use anyhow::{Context, Result, ensure};

use super::{
    listing::host,
    rows::{self, Column},
};
use crate::{
    output::{self, Format, table::Table, text::spreadsheet_cell},
    wire::QueryResult,
};

/// Ours have a prefix because many of osquery's tables have a `hostname` or an `error`.
const OWN_COLUMNS: [&str; 4] = ["node_id", "node_host", "node_rows", "node_error"];
/// The most that SQLite, and so osquery, can return. Each column lengthens every line of CSV.
const MOST_CSV_COLUMNS: usize = 2_000;
/// A table is built in memory, where a row can take a hundred times the bytes that it came in.
const MOST_TABLE_ROWS: usize = 1_000_000;
const OTHER_FORMAT: &str = "print them with `qdispatch query results` and --format jsonl";

/// JSON Lines are written as they come. The other formats need every column first.
pub(super) struct Answers<W> {
    format: Format,
    out: W,
    held: Vec<QueryResult>,
}

impl<W: Write> Answers<W> {
    pub(super) fn new(format: Format, out: W) -> Self {
        Self { format, out, held: Vec::new() }
    }

    pub(super) fn add(&mut self, results: Vec<QueryResult>) -> io::Result<()> {
        if self.format == Format::Jsonl {
            results.iter().try_for_each(|result| output::write_json(&mut self.out, result))?;
        } else {
            self.held.extend(results);
        }
        self.out.flush()
    }

    pub(super) fn finish(mut self) -> Result<()> {
        self.held.sort_by_key(|result| result.node_id);
        match self.format {
            Format::Jsonl => {}
            Format::Table => write_tables(&mut self.out, &self.held)?,
            Format::Csv => write_csv(&mut self.out, &self.held)?,
        }
        Ok(self.out.flush()?)
    }
}

fn node_cells(result: &QueryResult) -> [String; 2] {
    [result.node_id.to_string(), host(&result.hostname, &result.host_identifier).to_owned()]
}

/// One table for each set of columns, and a last one for the nodes that have no row to show.
fn write_tables(out: &mut impl Write, results: &[QueryResult]) -> Result<()> {
    let header =
        |names: Vec<&str>| Table::with_header(OWN_COLUMNS[..2].iter().copied().chain(names));
    let mut tables = Vec::new();
    let mut places = HashMap::new();
    let mut rowless = None;
    let mut room = MOST_TABLE_ROWS;
    for result in results {
        let too_many = || format!("the results have over {MOST_TABLE_ROWS} rows: {OTHER_FORMAT}");
        room = room.checked_sub(rows::count(result.rows.as_deref())?).with_context(too_many)?;
        let rows = rows::parse(result.rows.as_deref())?;
        if rows.is_empty() {
            let error = result.error.as_ref().map(|error| format!("error: {error}"));
            let outcome = error.unwrap_or_else(|| "no rows".to_owned());
            let table = rowless.get_or_insert_with(|| header(vec!["outcome"]));
            table.push(node_cells(result).into_iter().chain([outcome]));
        }
        for row in rows {
            let place = *places.entry(row.columns).or_insert_with_key(|columns| {
                tables.push(header(columns.iter().map(|(name, _)| name.as_str()).collect()));
                tables.len() - 1
            });
            tables[place].push(node_cells(result).into_iter().chain(row.cells));
        }
    }
    for (number, table) in tables.iter().chain(&rowless).enumerate() {
        if number > 0 {
            writeln!(out)?;
        }
        table.write(out)?;
    }
    Ok(())
}

/// One header with every node's columns, then a line for each row, or for a node that has none.
fn write_csv(out: &mut impl Write, results: &[QueryResult]) -> Result<()> {
    let mut header = Header::new();
    let mut places = HashMap::<Column, usize>::new();
    for result in results {
        for column in rows::parse(result.rows.as_deref())?.into_iter().flat_map(|row| row.columns) {
            places.entry(column).or_insert_with_key(|(name, _)| header.add(name));
            ensure!(
                places.len() <= MOST_CSV_COLUMNS,
                "with node {}, the results have over {MOST_CSV_COLUMNS} columns: {OTHER_FORMAT}",
                result.node_id,
            );
        }
    }
    output::write_csv(out, &header.names)?;

    for result in results {
        let mut rows = rows::parse(result.rows.as_deref())?;
        let count = result.rows.as_ref().map(|_| rows.len().to_string()).unwrap_or_default();
        let outcome = [count, result.error.clone().unwrap_or_default()];
        rows.resize_with(rows.len().max(1), Default::default);
        for row in rows {
            let own = node_cells(result).into_iter().chain(outcome.clone());
            let mut line: Vec<_> =
                own.chain(iter::repeat(String::new())).take(header.names.len()).collect();
            for (column, cell) in row.columns.iter().zip(row.cells) {
                line[places[column]] = cell;
            }
            output::write_csv(out, line)?;
        }
    }
    Ok(())
}

/// Column names that all differ as printed, so that no node's column can pass for one of ours.
struct Header {
    names: Vec<String>,
    taken: HashSet<String>,
}

impl Header {
    fn new() -> Self {
        let mut header = Self { names: Vec::new(), taken: HashSet::new() };
        for name in OWN_COLUMNS {
            header.add(name);
        }
        header
    }

    /// Returns the column's place.
    fn add(&mut self, name: &str) -> usize {
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        let mut candidates = iter::once(name.to_owned()).chain(numbered);
        self.names.extend(candidates.find(|name| self.taken.insert(spreadsheet_cell(name))));
        self.names.len() - 1
    }
}
