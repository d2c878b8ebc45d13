//! Telling clones that share a key from one machine that changes.
//!
//! A copy of an agent's database has its key and every id that the agent keeps. But a machine that
//! is renamed, restarted or upgraded only moves on, while clones take turns: an agent's process is
//! heard from again after another has answered in its place.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::{details::Details, id::hash};

const REMEMBERED: usize = 8;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// A contest lasts for this many chances to see it again.
const CHANCES: u32 = 3;
/// The longest that a clone's absence is put down to a slow poll.
const LONGEST_POLL: Duration = Duration::from_secs(20 * 60);
/// For readings to be written and followed, however short the period.
const SLACK: Duration = Duration::from_secs(5);

/// A run of readings that came from one process on one machine.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Turn {
    process: i64,
    machine: i64,
    /// When the process started, on its own clock.
    started: Option<i64>,
    since: SystemTime,
}

/// The last few turns, oldest first. There is at least one.
pub(super) struct RecentAgents(Vec<Turn>);

impl Turn {
    fn new(details: &Details, since: SystemTime) -> Self {
        let agent = |column| details.get("osquery_info", column);
        let system = |column| details.get("system_info", column);
        let of = |values: &[&str]| hash(b'a', values.join("\0").as_bytes());
        Self {
            process: of(&[agent("pid"), agent("start_time"), agent("uuid"), system("uuid")]),
            machine: of(&[system("hostname"), system("hardware_serial")]),
            started: agent("start_time").parse().ok(),
            since,
        }
    }

    /// Whether this is another machine, whose process was there before that one's began.
    fn predates(&self, other: &Self) -> bool {
        let starts = self.started.zip(other.started);
        self.machine != other.machine && starts.is_some_and(|(this, that)| this < that)
    }
}

impl RecentAgents {
    /// If none is stored, the only one is the agent that enrolled.
    pub(super) fn parse(json: &str, details: &Details, enrolled_at: SystemTime) -> Self {
        let mut turns: Vec<_> = serde_json::from_str(json).unwrap_or_default();
        if turns.is_empty() {
            turns.push(Turn::new(details, enrolled_at));
        }
        Self(turns)
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::to_string(&self.0).unwrap_or_default()
    }

    /// Since when the latest has been answering.
    pub(super) fn latest_since(&self) -> SystemTime {
        self.latest().since
    }

    /// Adds a reading. If it shows clones, returns for how long the node counts as contested.
    pub(super) fn hear(
        &mut self,
        details: &Details,
        at: SystemTime,
        period: Duration,
    ) -> Option<Duration> {
        let next = Turn::new(details, at);
        let latest = self.latest();
        if next.process == latest.process && next.machine == latest.machine {
            return None;
        }
        let lately = period * CHANCES;
        let absence = self.absence_of(&next).filter(|absence| *absence <= lately.max(DAY));
        let is_clone = absence.is_some()
            || self.keeps_going_back(&next, lately)
            || self.keeps_swapping_names(&next, lately);
        self.0.push(next);
        self.0.drain(..self.0.len().saturating_sub(REMEMBERED));

        let poll = absence.unwrap_or_default().min(LONGEST_POLL);
        is_clone.then(|| period.max(poll) * CHANCES + SLACK)
    }

    fn latest(&self) -> &Turn {
        &self.0[self.0.len() - 1]
    }

    /// For how long others have answered in this process's place, if it has answered before.
    fn absence_of(&self, next: &Turn) -> Option<Duration> {
        let place = self.0.iter().rposition(|turn| turn.process == next.process)?;
        self.0.get(place + 1).map(|successor| age(successor, next))
    }

    /// Of many clones, none may come twice. Once could be a clock that was set back.
    fn keeps_going_back(&self, next: &Turn, lately: Duration) -> bool {
        let went_back = |pair: &[Turn]| pair[1].predates(&pair[0]) && age(&pair[1], next) <= lately;
        next.predates(self.latest()) && self.0.windows(2).any(went_back)
    }

    /// Copies of a running machine share its process too. A laptop also goes back and forth
    /// between two names, but not four times in a few periods.
    fn keeps_swapping_names(&self, next: &Turn, lately: Duration) -> bool {
        let Some([first, second, third]) = self.0.last_chunk() else { return false };
        let is_back = [first, second].iter().any(|turn| turn.machine == next.machine);
        is_back && self.0.len() > 3 && age(first, next) <= lately && third.process == next.process
    }
}

fn age(turn: &Turn, now: &Turn) -> Duration {
    now.since.duration_since(turn.since).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const HOUR: Duration = Duration::from_secs(60 * 60);

    /// The place of the first reading that shows clones. Each is a host name's letter and its
    /// process's start, and they come so many minutes apart.
    fn first_sign(readings: &str, minutes: u32) -> Option<u32> {
        let details = |reading: &str| {
            let (hostname, start) = reading.split_at(1);
            let agent = json!({"pid": "7", "start_time": start});
            let tables = json!({"system_info": {"hostname": hostname}, "osquery_info": agent});
            Details::parse(&tables.to_string())
        };
        let mut readings = readings.split(' ').map(details);
        let mut agents = RecentAgents::parse("", &readings.next()?, SystemTime::UNIX_EPOCH);
        for (place, details) in (1..).zip(readings) {
            let at = SystemTime::UNIX_EPOCH + HOUR / 60 * minutes * place;
            if agents.hear(&details, at, HOUR).is_some() {
                return Some(place);
            }
            agents = RecentAgents::parse(&agents.to_json(), &details, at);
        }
        None
    }

    #[test]
    fn one_machine_is_never_taken_for_clones() {
        for (what, readings, minutes) in [
            ("renames", "a1 b1 c1 d1 e1 f1", 1),
            ("a rename that is undone, and made again", "a1 b1 a1 b1", 1),
            ("restarts", "a1 a2 a3 a4 a5 a6", 1),
            ("a rename at each restart", "a1 b2 a3 b4 a5 b6", 1),
            ("a clock that starts anywhere", "a9 a3 a7 a2 a1", 1),
            ("a rename, and a clock that was set back", "a9 b3 b4", 1),
            ("a laptop that has a name on each network", "a1 b1 a1 b1 a1 b1 a1", 8 * 60),
        ] {
            assert_eq!(first_sign(readings, minutes), None, "{what}");
        }
    }

    #[test]
    fn clones_show_by_taking_turns() {
        for (what, readings, place) in [
            ("the original and a copy", "a1 b2 a1", 2),
            ("two copies of an image", "a1 b2 c3 b2", 3),
            ("copies that keep its name", "a1 a2 a3 a3 a2", 4),
            ("so many that none comes twice", "a1 b7 c4 d9 e2", 4),
            ("copies of a running machine", "a1 b1 a1 b1 a1", 4),
        ] {
            assert_eq!(first_sign(readings, 1), Some(place), "{what}");
        }
    }
}
