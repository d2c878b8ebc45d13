//! `--host`, and `--hosts-file`: a list with a host to a line, or a table as a spreadsheet saves it.

mod header;
mod results;
mod table;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, path::Path};

use anyhow::{Context, Result, bail, ensure};
use header::Column;
use table::Row;

use super::api::Api;
use crate::{
    limits::MIB,
    output::{self, counted, text::excerpt},
    text_file::{self, NOT_UTF8, Text},
    wire::{CheckedTargets, Targets},
};

const MOST_BYTES: usize = 64 * MIB;

/// The hosts of `--host` and `--hosts-file` together, if either was given.
pub(super) async fn given(
    api: &Api,
    hosts: Option<&[String]>,
    file: Option<&Path>,
    column: Option<&str>,
) -> Result<Option<Vec<String>>> {
    let Some(file) = file else { return Ok(hosts.map(<[_]>::to_vec)) };
    let found = Text::of_argument(file, MOST_BYTES).and_then(|text| read(&text, column));
    let found =
        found.with_context(|| format!("cannot read hosts from {}", text_file::name_of(file)))?;
    found.notes.iter().for_each(output::note);
    results::check_ids(api, &found.hosts, &found.names).await?;
    Ok(Some([hosts.unwrap_or_default(), &found.hosts].concat()))
}

/// The hosts that some node has, with a warning for each other.
///
/// Asked about one at a time, the server would search the whole fleet for each one's nearest name.
pub(super) async fn known(api: &Api, hosts: &[String]) -> Result<Vec<String>> {
    // So many names of the greatest length fit in a request.
    const AT_ONCE: usize = 10_000;
    let mut known = Vec::new();
    for hosts in hosts.chunks(AT_ONCE) {
        let target = Targets { host_list: Some(hosts.to_vec()), ..Targets::default() };
        let unmatched = api.post::<CheckedTargets>(&["targets"], &target).await?.doubts.unmatched;
        unmatched.iter().for_each(output::warn);
        let unknown: HashSet<_> = unmatched.into_iter().map(|host| host.value).collect();
        known.extend(hosts.iter().filter(|it| !unknown.contains(&it.to_lowercase())).cloned());
    }
    Ok(known)
}

#[derive(Debug)]
struct Found {
    /// At least one, and none twice: results have a row for each of a node's rows.
    hosts: Vec<String>,
    /// The name beside each, if they are ids that `--column` did not ask for.
    names: Vec<String>,
    /// They account for every row that gave no host.
    notes: Vec<String>,
}

fn read(text: &Text, column: Option<&str>) -> Result<Found> {
    ensure!(!text.as_str().contains('\0'), "it {NOT_UTF8}, and a workbook as CSV");
    let column = Column::parse(column)?;
    let rows = table::rows(text.as_str(), |rows| column.fit(rows))?;
    let header = column.header(&rows)?;
    let place = match (&column, header) {
        (_, Some(header)) => header.place,
        (Column::Numbered(place), None) => *place,
        (Column::Headed(heading), None) => bail!("no column has the heading {heading:?}"),
        (Column::Usual, None) => only_column(&rows)?,
    };
    let (above, body) = rows.split_at(header.map_or(0, |header| header.row + 1));
    let (header, titles) = above.split_last().unzip();
    let is_of_counts = header.is_some_and(|it| it.cell(0) == "nodes" && it.cell(1) == "rows");
    ensure!(
        !is_of_counts || !matches!(column, Column::Usual),
        "it counts the values that nodes gave: list the nodes behind one with --value, or give \
        --column if the values are the hosts"
    );
    // A result has the name that its node had then, which another may share or have since taken.
    let is_of_results =
        header.is_some_and(|it| it.cell(0) == "node_id" && it.cell(1) == "node_host");
    let by_id = is_of_results && (place == 0 || matches!(column, Column::Usual));
    let place = if by_id { 0 } else { place };

    let mut hosts = Vec::new();
    let mut names = Vec::new();
    let mut seen = HashSet::new();
    let mut passed_over: Vec<_> = titles.unwrap_or_default().iter().map(|row| row.line).collect();
    for row in body {
        let host = row.cell(place);
        // In another column than the hosts', `#` may start a value such as a ticket's number.
        let is_comment =
            row.starts_with_hash() && (row.first_filled() == place || row.filled() == 1);
        let is_header_again = header.is_some_and(|header| header.cells == row.cells);
        if is_comment || is_header_again {
            passed_over.push(row.line);
            continue;
        }
        let line = row.line;
        let is_list = header.is_some_and(|header| header.cells.len() == 1);
        ensure!(!is_list || row.filled() == 1, "line {line} has several values under one heading");
        // A delimiter that is not quoted moves every later value along.
        ensure!(
            place == 0 || header.is_none_or(|header| row.width() <= header.cells.len()),
            "line {line} has more values than there are headings, so its host is in doubt"
        );
        ensure!(!host.is_empty(), "line {line} has no host in column {}", place + 1);
        ensure!(!text.is_damaged(host), "the host on line {line} {NOT_UTF8}");
        if seen.insert(host) {
            hosts.push(if by_id { format!("id:{host}") } else { host.to_owned() });
            if by_id && matches!(column, Column::Usual) {
                names.push(row.cell(1).to_owned());
            }
        }
    }
    ensure!(!hosts.is_empty(), "it holds no host");

    let heading = header.map(|header| {
        let heading = excerpt(header.cell(place));
        format!("Reading the hosts under the heading {heading:?} on line {}.", header.line)
    });
    let notes = heading.into_iter().chain(account_for(&passed_over)).collect();
    Ok(Found { hosts, names, notes })
}

/// The column of a file that has no header, which must then be the only one in use.
fn only_column(rows: &[Row]) -> Result<usize> {
    let mut values = rows.iter().filter(|row| !row.starts_with_hash());
    let first = values.clone().next().context("it holds no host")?;
    if let Some(Row { line, .. }) = values.find(|row| row.filled() > 1) {
        bail!(
            "line {line} has several values, and no heading such as `hostname` says which is the \
            host: give --column, or put one host on each line"
        );
    }
    Ok(first.first_filled())
}

fn account_for(lines: &[usize]) -> Option<String> {
    const MOST_NAMED: usize = 10;
    let mut named: Vec<_> = lines.iter().take(MOST_NAMED).map(usize::to_string).collect();
    named.extend((lines.len() > MOST_NAMED).then(|| "…".to_owned()));
    let count = counted(lines.len() as u64, "line");
    let note = format!("Took {count} for a title, comment or heading: {}.", named.join(", "));
    (!lines.is_empty()).then_some(note)
}
