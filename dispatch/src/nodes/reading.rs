//! One reading of a node's details, and what readings make of its row.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::{clones::RecentAgents, history};
use crate::{
    Enrollment, Error, ErrorKind,
    details::{Details, Digest, TABLES, members},
    names::{MAX_NAME_BYTES, better_name, storable},
    sql::operations::{details::DetailsWrite, history::Episode, nodes::StoredNode},
    validate,
};

const MAX_BYTES: usize = 32 << 10;
/// A reading's time is worked out from its age, so two that are closer than this have no order.
const UNCERTAINTY: Duration = Duration::from_secs(2);

pub(super) struct Reading {
    /// An object with the rows that came.
    json: String,
    pub(super) digest: Digest,
    at: Instant,
}

pub(super) enum Revised {
    Changed {
        write: Box<DetailsWrite>,
        history: Vec<Episode>,
    },
    Confirmed,
    /// The node has been removed, or something newer is stored.
    Outdated,
}

impl Reading {
    pub(super) fn new(json: &str) -> Result<Self, Error> {
        let kind = ErrorKind::InvalidInput;
        validate::text(kind, "the details' JSON", json, MAX_BYTES)?;
        let given = Details::parse(json);
        let hostname = storable(given.get("system_info", "hostname"));
        validate::range(kind, "the bytes in hostname", hostname.len(), 0..=MAX_NAME_BYTES)?;

        let mut rows = members(json);
        rows.retain(|table, _| is_a_row_of(table, &given));
        if rows.is_empty() {
            let cause = format!("the details have no row of {}", TABLES.join(" or "));
            return Err(Error::new(kind, cause));
        }
        let json = serde_json::to_string(&rows).map_err(|error| Error::new(kind, error))?;
        Ok(Self { digest: Details::parse(&json).digest(), json, at: Instant::now() })
    }

    /// Whether each table that it has is as in this digest.
    pub(super) fn agrees_with(&self, digest: &Digest) -> bool {
        let mut tables = self.digest.chunks(4).zip(digest.chunks(4));
        tables.all(|(own, other)| own == other || own == [0; 4])
    }

    /// These details with its rows in place of theirs.
    fn over(&self, details: &str) -> String {
        let mut merged = members(details);
        merged.extend(members(&self.json));
        let merged = serde_json::to_string(&merged).ok();
        let fitting = merged.filter(|json| json.len() <= Enrollment::MAX_DETAILS_BYTES);
        fitting.unwrap_or_else(|| self.json.clone())
    }
}

/// So that a row of something else, or one that osquery could not fill, wipes nothing.
fn is_a_row_of(table: &str, details: &Details) -> bool {
    let columns: &[&str] = match table {
        "system_info" => &["hostname", "computer_name", "uuid"],
        "os_version" => &["name", "version"],
        "osquery_info" => &["version", "pid", "start_time"],
        _ => &[],
    };
    columns.iter().any(|column| !details.get(table, column).is_empty())
}

/// What a node's readings, oldest first, make of it. `now` is just before the row was read.
pub(super) fn revise(
    stored: &StoredNode,
    readings: &[&Reading],
    now: Instant,
    revision: i64,
    period: Duration,
) -> Revised {
    let mut json = stored.details.clone();
    let mut details = Details::parse(&json);
    let mut agents = RecentAgents::parse(&stored.recent_agents, &details, stored.enrolled_at);
    let mut contested_until = stored.contested_until;
    let mut has_changed = false;
    let mut read_at = None;
    // A time in the future comes from a clock that has since gone back.
    let is_after = |at: SystemTime, time: SystemTime| at >= time || time > stored.now;
    for reading in readings {
        let at = stored.now - (now - reading.at);
        // Another instance may have been quicker with a later one.
        let is_news =
            is_after(at, stored.enrolled_at) && is_after(at + UNCERTAINTY, agents.latest_since());
        if stored.removed || !is_news {
            continue;
        }
        json = reading.over(&json);
        details = Details::parse(&json);
        has_changed |= Some(details.digest()) != stored.details_digest;
        read_at = Some(at);
        if let Some(time) = agents.hear(&details, at, period) {
            contested_until = contested_until.max(stored.now + time);
        }
    }
    let Some(read_at) = read_at else { return Revised::Outdated };
    if !has_changed {
        return Revised::Confirmed;
    }

    let hostname = hostname_in(&details, &json).unwrap_or_else(|| stored.hostname.clone());
    let mut history = Vec::from_iter(history::rename(stored, &hostname));
    if contested_until > stored.contested_until {
        history.push(history::contest(stored.id, stored.now - period, contested_until, period));
    }
    let write = Box::new(DetailsWrite {
        node: stored.id,
        revision,
        summary: details.summary(&stored.host_identifier, &hostname),
        hostname,
        details: json,
        read_at,
        recent_agents: agents.to_json(),
        contested_until,
    });
    Revised::Changed { write, history }
}

/// By the same rule as at an enrolment.
fn hostname_in(details: &Details, json: &str) -> Option<String> {
    let hostname = storable(details.get("system_info", "hostname"));
    let hostname = better_name(&hostname, json).unwrap_or(hostname);
    (!hostname.trim().is_empty() && hostname.len() <= MAX_NAME_BYTES).then_some(hostname)
}
