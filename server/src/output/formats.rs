//! The `--format` flag, and the two formats that are for other programs.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;

use super::text::{json_line, spreadsheet_cell};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// Aligned columns
    #[default]
    Table,
    /// JSON Lines, with every value exactly as the server has it
    Jsonl,
    /// CSV that is safe to open in a spreadsheet
    Csv,
}

/// Writes one line of JSON.
pub(crate) fn write_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    writeln!(out, "{}", json_line(&serde_json::to_string(value)?))
}

/// Writes JSON for a person to read, with no character that a terminal would act on.
pub(crate) fn write_indented_json(out: &mut impl Write, value: &Value) -> io::Result<()> {
    format!("{value:#}").lines().try_for_each(|line| writeln!(out, "{}", json_line(line)))
}

/// Writes one record of CSV, quoted as RFC 4180 says.
pub(crate) fn write_csv(
    out: &mut impl Write,
    cells: impl IntoIterator<Item: AsRef<str>>,
) -> io::Result<()> {
    // By way of memory, because csv's errors would hide that `out` is a closed pipe.
    let mut line = csv::Writer::from_writer(Vec::new());
    line.write_record(cells.into_iter().map(|cell| spreadsheet_cell(cell.as_ref())))?;
    line.flush()?;
    out.write_all(line.get_ref())
}
