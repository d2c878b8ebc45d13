//! The rows of a file, whichever delimiter it has.

use anyhow::{Result, bail};

use crate::cli::names::trimmed;

const DELIMITERS: [u8; 4] = *b",;\t|";

/// A row that is not empty.
pub(super) struct Row {
    pub(super) line: usize,
    pub(super) cells: Vec<String>,
    /// Whether it runs over several lines through a quote that is not properly closed.
    has_open_quote: bool,
}

/// Unless the file names its delimiter, that is the one whose rows `fit` best.
pub(super) fn rows<Fit: Ord>(text: &str, fit: impl Fn(&[Row]) -> Fit) -> Result<Vec<Row>> {
    // Then even the last row's open quote takes in a line break.
    let text = format!("{text}\n");
    let first_line = text.lines().next().unwrap_or_default().trim_matches([' ', '"']);
    let rows = match first_line.to_ascii_lowercase().strip_prefix("sep=").map(str::as_bytes) {
        // Excel's own first line, which it may pad as it does any row.
        Some(&[delimiter, ..]) => parse(&text, delimiter)?.into_iter().skip(1).collect(),
        _ => {
            let mut best = parse(&text, DELIMITERS[0])?;
            for delimiter in DELIMITERS[1..].iter().filter(|it| text.as_bytes().contains(it)) {
                let rows = parse(&text, *delimiter)?;
                if fit(&rows) > fit(&best) {
                    best = rows;
                }
            }
            best
        }
    };
    if let Some(Row { line, .. }) = rows.iter().find(|row| row.has_open_quote) {
        bail!("line {line} opens a quote that is not closed, which would hide the rows after it");
    }
    Ok(rows)
}

fn parse(text: &str, delimiter: u8) -> Result<Vec<Row>> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(text.as_bytes());
    let mut rows = Vec::new();
    let mut record = csv::StringRecord::new();
    loop {
        let start = reader.position().clone();
        if !reader.read_record(&mut record)? {
            return Ok(rows);
        }
        let source = &text.as_bytes()[start.byte() as usize..reader.position().byte() as usize];
        let empty_lines = source.iter().take_while(|&&byte| byte == b'\n').count();
        let row = Row {
            line: start.line() as usize + empty_lines,
            cells: record.iter().map(value).collect(),
            has_open_quote: record.iter().any(|cell| has_open_quote(cell, source)),
        };
        // PowerShell and Markdown draw a rule under their headings, and Markdown ends code so.
        if !row.cells.iter().all(|cell| cell.trim_matches(['-', ':', '`']).is_empty()) {
            rows.push(row);
        }
    }
}

/// csv never fails on a quote: it reads on to the next one, or to the end. So a cell of several
/// lines is believed only if its row's source has it properly quoted.
fn has_open_quote(cell: &str, source: &[u8]) -> bool {
    let quoted = || format!("\"{}\"", cell.replace('"', "\"\""));
    cell.contains('\n') && memchr::memmem::find(source, quoted().as_bytes()).is_none()
}

/// A space before a quote hides it from the parser.
fn value(cell: &str) -> String {
    let cell = trimmed(cell);
    let unquoted = cell.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    trimmed(unquoted.unwrap_or(cell)).to_owned()
}

impl Row {
    pub(super) fn cell(&self, place: usize) -> &str {
        self.cells.get(place).map_or("", String::as_str)
    }

    pub(super) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    pub(super) fn first_filled(&self) -> usize {
        self.cells.iter().position(|cell| !cell.is_empty()).unwrap_or(0)
    }

    /// How many cells it has, less the empty ones at its end.
    pub(super) fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub(super) fn starts_with_hash(&self) -> bool {
        self.cell(self.first_filled()).starts_with('#')
    }
}
