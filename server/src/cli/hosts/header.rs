//! Finding a table's header, and the column of hosts in it.

use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};

use super::table::Row;

/// The headings that mark a column of hosts, best first, by their letters and digits alone.
const HEADINGS: [&str; 20] = [
    // Results, ours and Fleet's. Their other columns are the query's, whatever those are called.
    "nodehost",
    "hosthostname",
    "hostdisplayname",
    "hostidentifier",
    "hostname",
    "hostnames",
    "fqdn",
    "dnshostname",
    "dnsname",
    "computername",
    "devicename",
    "machinename",
    "servername",
    "host",
    "hosts",
    "computer",
    "name",
    "serialnumber",
    "hardwareserial",
    "uuid",
];
/// Those that could as well be a value, or the start of a title.
const COMMON_WORDS: [&str; 4] = ["host", "hosts", "computer", "name"];
/// Those that may name the machine that is meant, beside a `Host` that does not.
const GUESTS: [&str; 5] = ["name", "vm", "vmname", "virtualmachine", "guest"];
/// How far down a header is looked for.
const TOP_ROWS: usize = 100;

/// What `--column` says.
pub(super) enum Column {
    Usual,
    Headed(String),
    /// From 0.
    Numbered(usize),
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    /// Its index among the rows.
    pub(super) row: usize,
    /// That of the hosts' column.
    pub(super) place: usize,
    /// That of its heading in [`HEADINGS`].
    rank: usize,
}

impl Column {
    pub(super) fn parse(flag: Option<&str>) -> Result<Self> {
        let Some(flag) = flag else { return Ok(Self::Usual) };
        Ok(match flag.trim().parse::<usize>() {
            Ok(0) => bail!("--column counts from 1"),
            Ok(number) => Self::Numbered(number - 1),
            Err(_) if letters(flag).is_empty() => bail!("--column takes a heading or a number"),
            Err(_) => Self::Headed(flag.to_owned()),
        })
    }

    /// How well a delimiter suits a file, by the rows that it gives.
    pub(super) fn fit(&self, rows: &[Row]) -> impl Ord + use<> {
        let is_parted = |row: &Row| row.cells.len() > 1;
        let header = self.find(rows).filter(|header| is_parted(&rows[header.row]));
        let parted = rows.iter().filter(|row| is_parted(row)).count();
        (header.is_some(), parted, header.map(|header| Reverse(header.rank)))
    }

    /// Fails if taking the header that it finds could lose a host.
    pub(super) fn header(&self, rows: &[Row]) -> Result<Option<Header>> {
        let Some(header) = self.find(rows) else { return Ok(None) };
        let row = &rows[header.row];
        let line = row.line;
        let heading = row.cell(header.place);
        let could_be_host = |above: &&Row| {
            let cell = above.cell(header.place);
            let is_one_word = !cell.is_empty() && !cell.contains(' ') && !cell.ends_with(':');
            is_one_word && above.width() >= row.width() && !above.starts_with_hash()
        };
        if let Some(above) = rows[..header.row].iter().find(could_be_host) {
            if !matches!(self, Self::Headed(_)) && is_common_word(heading) {
                return Ok(None);
            }
            bail!(
                "line {line} is a header, and line {} above it could be a title or a host: move \
                it, or start it with #",
                above.line
            );
        }
        let namesakes = row.cells.iter().filter(|cell| letters(cell) == letters(heading)).count();
        ensure!(
            namesakes == 1 || matches!(self, Self::Numbered(_)),
            "line {line} has the heading {heading:?} more than once: give --column a number"
        );
        // In a list of virtual machines, the host is the hypervisor that each runs on.
        if matches!(self, Self::Usual)
            && letters(heading) == "host"
            && let Some(other) = row.cells.iter().find(|it| GUESTS.contains(&&*letters(it)))
        {
            bail!("line {line} has both {other:?} and {heading:?}: say which with --column");
        }
        Ok(Some(header))
    }

    /// The first row with a heading, and by preference one that does not look like a title.
    fn find(&self, rows: &[Row]) -> Option<Header> {
        let top = &rows[..rows.len().min(TOP_ROWS)];
        let mut widths: Vec<_> =
            top.iter().filter(|row| !row.starts_with_hash()).map(Row::width).collect();
        widths.sort_unstable();
        let usual_width = widths.get(widths.len() / 2).copied();
        let headers = top.iter().enumerate().filter_map(|(index, row)| self.as_header(index, row));
        headers
            // In a list, such a row is a comment. A table's first heading may well be `#`.
            .filter(|header| !top[header.row].starts_with_hash() || usual_width != Some(1))
            .min_by_key(|header| {
                let row = &top[header.row];
                let is_narrow = row.width() < usual_width.unwrap_or(0);
                let is_remark = row.starts_with_hash() || row.cell(header.place).ends_with(':');
                (is_narrow, is_remark && is_common_word(row.cell(header.place)))
            })
    }

    fn as_header(&self, index: usize, row: &Row) -> Option<Header> {
        let cells: Vec<_> = row.cells.iter().map(|cell| letters(cell)).collect();
        let place_of = |heading: &str| cells.iter().position(|cell| cell == heading);
        let usual = (0..).zip(HEADINGS).find_map(|(rank, it)| Some((rank, place_of(it)?)));
        let (rank, place) = match self {
            Self::Usual => usual?,
            Self::Headed(heading) => (0, place_of(&letters(heading))?),
            Self::Numbered(place) => {
                let (rank, found) = usual?;
                if found != *place && is_common_word(row.cell(found)) {
                    return None;
                }
                (rank, *place)
            }
        };
        Some(Header { row: index, place, rank })
    }
}

fn is_common_word(heading: &str) -> bool {
    COMMON_WORDS.contains(&&*letters(heading))
}

fn letters(heading: &str) -> String {
    heading.to_lowercase().replace(|it: char| !it.is_alphanumeric(), "")
}
