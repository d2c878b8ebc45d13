//! What a node's answer to a carve's query means.

use dispatch_queries::Outcome;
use serde::Deserialize;
use serde_json::Value;

use super::left_out::Omissions;
use crate::output::text::printable;

const CAUSE_BYTES: usize = 1_000;

/// The `status` of each kind of row that [our SQL](super::search) adds.
pub(super) mod status {
    pub(crate) const CARVER_OFF: &str = "DISABLED";
    pub(crate) const TOO_LARGE: &str = "TOO_LARGE";
    pub(crate) const TOO_OLD: &str = "TOO_OLD";
    /// Counts the rows of the kinds below, of which only the first are sent.
    pub(crate) const LEFT_OUT: &str = "LEFT_OUT";
    pub(crate) const NOT_A_FILE: &str = "NOT_A_FILE";
    pub(crate) const LINK: &str = "LINK";
    pub(crate) const NAME: &str = "NAME";
    pub(crate) const NO_SIZE: &str = "NO_SIZE";
    pub(crate) const CLOSED: &str = "CLOSED";
}

pub(super) struct Answer {
    pub(super) finding: Finding,
    pub(super) omissions: Omissions,
}

pub(super) enum Finding {
    Scheduled(Promise),
    NoSuchFile,
    Failed(String),
}

/// An upload that the node will make.
pub(super) struct Promise {
    pub(super) guid: String,
    /// With commas between them.
    pub(super) paths: String,
    /// Of the files together, if the node said.
    pub(super) bytes: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Row {
    carve_guid: String,
    status: String,
    path: String,
    number: Value,
}

impl Row {
    fn number(&self) -> Option<u64> {
        self.number.as_u64().or_else(|| self.number.as_str()?.parse().ok())
    }

    fn why_left_out(&self) -> Option<&'static str> {
        Some(match &*self.status {
            status::NOT_A_FILE => "it is not a plain file",
            status::LINK => "it is a link to a folder, which ** does not follow",
            status::NAME => "osquery cannot fetch a path that has a comma, or ends in white space",
            status::NO_SIZE => "it reports no size, so osquery would fetch none of it",
            status::CLOSED => "the agent may not look into this folder",
            _ => return None,
        })
    }
}

impl Answer {
    pub(super) fn of(outcome: &Outcome) -> Self {
        if let Some(error) = outcome.error() {
            return Self::failed(printable(&error[..error.floor_char_boundary(CAUSE_BYTES)]));
        }
        let rows = outcome.rows().and_then(|rows| serde_json::from_str::<Vec<Row>>(rows).ok());
        let Some(rows) = rows else { return Self::failed(NO_UPLOAD.to_owned()) };
        let mut omissions = Omissions::default();
        for row in &rows {
            if let Some(cause) = row.why_left_out() {
                omissions.add(&row.path, cause);
            }
        }
        let count = rows.iter().find(|row| row.status == status::LEFT_OUT).and_then(Row::number);
        omissions.count = omissions.count.max(count.unwrap_or(0));
        Self { finding: finding(&rows), omissions }
    }

    fn failed(cause: String) -> Self {
        Self { finding: Finding::Failed(cause), omissions: Omissions::default() }
    }

    pub(super) fn guid(self) -> Option<String> {
        match self.finding {
            Finding::Scheduled(promise) => Some(promise.guid),
            Finding::NoSuchFile | Finding::Failed(_) => None,
        }
    }
}

const NO_UPLOAD: &str = "the node's answer names no upload";

fn finding(rows: &[Row]) -> Finding {
    let with = |status: &str| rows.iter().find(|row| row.status == status);
    let bytes = |row: &Row| row.number().unwrap_or_default();
    if let Some(row) = rows.iter().find(|row| is_guid(&row.carve_guid)) {
        let guid = row.carve_guid.clone();
        return Finding::Scheduled(Promise { guid, paths: row.path.clone(), bytes: row.number() });
    }
    let is_no_file = |row: &Row| matches!(&*row.status, status::LEFT_OUT | status::NOT_A_FILE);
    Finding::Failed(if with(status::CARVER_OFF).is_some() {
        "the agent's carver is off: see `agent-files --carver`".to_owned()
    } else if let Some(row) = with(status::TOO_LARGE) {
        format!("it found {} bytes, which is more than --max-carve-mib allows", bytes(row))
    } else if let Some(row) = with(status::TOO_OLD) {
        format!(
            "it found {} bytes, and before osquery 5.21.0 an archive of 2 GiB breaks every later \
            carve: upgrade the agent",
            bytes(row)
        )
    } else if rows.iter().all(is_no_file) {
        return Finding::NoSuchFile;
    } else if let Some(cause) = rows.iter().find_map(Row::why_left_out) {
        format!("nothing could be fetched: {cause}")
    } else {
        NO_UPLOAD.to_owned()
    })
}

/// osqueryd's are UUIDs. Any short word will do.
pub(super) fn is_guid(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}
