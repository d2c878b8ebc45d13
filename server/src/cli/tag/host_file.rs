//! A file of hosts: a list with one to a line, or a table such as a spreadsheet saves.

use std::{fs::File, io, path::Path};

use anyhow::{Context, Result, bail, ensure};

use crate::{
    cli::text_file,
    limits::MIB,
    output::{self, text::excerpt},
};

const MOST_BYTES: usize = 64 * MIB;
const DELIMITERS: [u8; 4] = *b",;\t|";
/// The headings that mark a column of hosts, best first, by their letters and digits alone.
const HEADINGS: [&str; 13] = [
    "hostidentifier",
    "hostname",
    "hostnames",
    "host",
    "hosts",
    "nodehost",
    "fqdn",
    "dnshostname",
    "computername",
    "computer",
    "devicename",
    "machinename",
    "name",
];

/// A row that is neither empty nor a comment.
struct Row {
    line: usize,
    cells: Vec<String>,
}

/// `column` is a heading, or a number from 1. There is at least one host.
pub(super) fn read(file: &Path, column: Option<&str>) -> Result<Vec<String>> {
    let (name, text) = if file.as_os_str() == "-" {
        ("standard input".into(), text_file::read(io::stdin(), "it", MOST_BYTES))
    } else {
        let opened = File::open(file).map_err(Into::into);
        (file.display().to_string(), opened.and_then(|it| text_file::read(it, "it", MOST_BYTES)))
    };
    let hosts = text.and_then(|text| hosts(&text, column));
    hosts.with_context(|| format!("cannot read hosts from {name}"))
}

fn hosts(text: &str, column: Option<&str>) -> Result<Vec<String>> {
    let number = column.and_then(|column| column.trim().parse::<usize>().ok());
    ensure!(number != Some(0), "--column counts from 1");
    let heading = if number.is_none() { column.map(letters) } else { None };
    let headings = heading.as_deref().map_or(HEADINGS.to_vec(), |heading| vec![heading]);

    let rows = widest(text)?;
    let header = header(&rows, &headings);
    let (place, body) = match (number, header) {
        (Some(number), Some((row, _))) => (number - 1, &rows[row + 1..]),
        (Some(number), None) => (number - 1, &rows[..]),
        (None, Some((row, place))) => (place, &rows[row + 1..]),
        (None, None) => {
            if let Some(column) = column {
                bail!("no column has the heading {column:?}");
            }
            (only_column(&rows)?, &rows[..])
        }
    };
    // It could also have been a host.
    if let Some((row, _)) = header {
        let Row { line, cells } = &rows[row];
        let heading = excerpt(cells.get(place).map_or("", String::as_str));
        output::note(format_args!(
            "Reading the hosts under the heading {heading:?} on line {line}."
        ));
    }
    ensure!(!body.is_empty(), "it holds no host");
    let is_list = header.is_some_and(|(row, _)| rows[row].filled() == 1);
    let host = |row: &Row| {
        let line = row.line;
        ensure!(!is_list || row.filled() == 1, "line {line} has several values under one heading");
        let host = row.cells.get(place).filter(|cell| !cell.is_empty());
        host.cloned().with_context(|| format!("line {line} has no host in column {}", place + 1))
    };
    body.iter().map(host).collect()
}

/// The rows, by the delimiter that parts the most of them.
fn widest(text: &str) -> Result<Vec<Row>> {
    let mut best = (0, rows(text, DELIMITERS[0])?);
    for delimiter in DELIMITERS.into_iter().filter(|byte| text.as_bytes().contains(byte)) {
        let rows = rows(text, delimiter)?;
        let parted = rows.iter().filter(|row| row.cells.len() > 1).count();
        if parted > best.0 {
            best = (parted, rows);
        }
    }
    Ok(best.1)
}

fn rows(text: &str, delimiter: u8) -> Result<Vec<Row>> {
    // Excel may say what its delimiter is. These lines stay as empty ones, to keep the numbering.
    let is_remark = |line: &str| line.trim_start().starts_with('#') || line.starts_with("sep=");
    let lines: Vec<_> = text.lines().map(|line| if is_remark(line) { "" } else { line }).collect();
    let text = lines.join("\n");
    let mut reader = csv::ReaderBuilder::new();
    reader.has_headers(false).flexible(true).delimiter(delimiter);

    let mut rows = Vec::new();
    for record in reader.from_reader(text.as_bytes()).records() {
        let record = record?;
        let start = record.position().context("a row has no position")?;
        let empty_lines =
            text.as_bytes()[start.byte() as usize..].iter().take_while(|&&it| it == b'\n');
        let line = start.line() as usize + empty_lines.count();
        let row = Row { line, cells: record.iter().map(value).collect() };
        if row.filled() > 0 {
            rows.push(row);
        }
    }
    Ok(rows)
}

/// Joining files leaves a byte order mark where each began, and a space before a quote hides it
/// from the parser.
fn value(cell: &str) -> String {
    let cell = cell.trim_matches(|it: char| it.is_whitespace() || it == '\u{feff}');
    cell.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(cell).trim().to_owned()
}

/// The index of the header, and of the hosts' column in it.
///
/// A table's header may follow a title. A list's must come first, since what is above it could be
/// hosts.
fn header(rows: &[Row], headings: &[&str]) -> Option<(usize, usize)> {
    let column = |row: &Row| {
        let cells: Vec<_> = row.cells.iter().map(|cell| letters(cell)).collect();
        headings.iter().find_map(|heading| cells.iter().position(|cell| cell == heading))
    };
    let first_wide = rows.iter().position(|row| row.filled() > 1);
    first_wide.into_iter().chain([0]).find_map(|row| Some((row, column(rows.get(row)?)?)))
}

/// The column of a file that has no header, which must then be the only one in use.
fn only_column(rows: &[Row]) -> Result<usize> {
    if let Some(Row { line, .. }) = rows.iter().find(|row| row.filled() > 1) {
        bail!(
            "line {line} has several values, and no heading such as `hostname` says which is the \
            host: give --column, or put one host on each line"
        );
    }
    Ok(rows.first().and_then(|row| row.cells.iter().position(|it| !it.is_empty())).unwrap_or(0))
}

fn letters(heading: &str) -> String {
    heading.to_lowercase().replace(|it: char| !it.is_alphanumeric(), "")
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}
