//! Single values, and whether an agent would read each as it was meant.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use crate::{
    osquery_sql::check_pasted,
    wire::paths::{self, OtherServer},
};

pub(super) const IGNORED: &str = "osquery ignores";
/// osquery's limit, which is a week.
const LONGEST_INTERVAL: u64 = 604_800;
/// osquery takes `ubuntu` and `centos` for any Linux.
const PLATFORMS: [&str; 10] =
    ["linux", "darwin", "windows", "freebsd", "posix", "any", "all", "null", "ubuntu", "centos"];
/// One of osquery's own packs has this platform, which no agent matches.
const GENTOO: &str = "gentoo";
/// How an option's value may be spelt.
const ON: [&str; 5] = ["true", "t", "yes", "y", "1"];
const OFF: [&str; 5] = ["false", "f", "no", "n", "0"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Text,
    Sql,
    Interval,
    Platform,
    Shard,
    Version,
    Count,
    /// A query's `true` or `false`.
    Switch,
    /// A switch that osquery ignores, with the value that does no harm.
    Only(bool),
    /// An option's `true` or `false`, which has more spellings than a query's.
    Flag,
    Integer,
    /// An option that takes any text or number.
    Setting,
    /// An option that takes any JSON.
    Custom,
    /// An option with the path of this route.
    Endpoint(&'static str),
    /// An option that has this one value, or agents lose the server.
    Fixed(&'static str),
    /// A flag with which agents take no query from the server.
    StopsQueries,
    /// An option that agents ignore, with the values that are only boilerplate.
    CommandLine(&'static [&'static str]),
}

impl Kind {
    /// The value to serve. An error quotes none of it, since health shows the error to anyone.
    pub(super) fn check(self, value: Value, also_served: &[OtherServer]) -> Result<Value> {
        let text = text_of(&value);
        let number = text.parse::<u64>().ok();
        let is_one_of = |words: &[&str]| words.contains(&&*text.to_lowercase());
        match self {
            Self::Text => ensure!(value.is_string(), "expected a string"),
            Self::Sql => {
                ensure!(value.is_string() && !text.trim().is_empty(), "expected a string of SQL");
                check_pasted(&text).map_err(anyhow::Error::msg)?;
            }
            // An agent drops a query whose interval is out of range, and reads "1h" as a second.
            Self::Interval => ensure!(
                number.is_some_and(|seconds| (1..=LONGEST_INTERVAL).contains(&seconds)),
                "`interval` must be a whole number of seconds, from 1 to {LONGEST_INTERVAL}"
            ),
            Self::Platform => {
                check_platforms(&text)?;
                return Ok(text.replace(GENTOO, "linux").into());
            }
            Self::Shard => ensure!(
                number.is_some_and(|percent| percent <= 100),
                "`shard` must be a whole percentage of the machines, from 1 to 100"
            ),
            Self::Version => ensure!(
                value.is_string() && (is_one_of(&["", "null"]) || is_version(&text)),
                "`version` must be the oldest osquery to run it, as a string such as \"5.12.0\""
            ),
            Self::Count => ensure!(number.is_some(), "expected a whole number, with no unit"),
            Self::Integer => {
                ensure!(text.parse::<i32>().is_ok(), "expected a whole number, with no unit");
            }
            // Any other string is false to an agent, even "1" and "yes".
            Self::Switch => ensure!(
                value.is_i64() || is_one_of(&["true", "t", "false", "f", "no", "0"]),
                "expected true or false"
            ),
            Self::Only(harmless) => ensure!(
                is_one_of(&[&harmless.to_string()]),
                "osquery has no such switch, and would run this: delete it, or set it to null"
            ),
            Self::CommandLine(boilerplate) => ensure!(
                is_one_of(boilerplate),
                "agents ignore this option in a config: move it to their flags file"
            ),
            Self::Flag | Self::StopsQueries => {
                ensure!(is_one_of(&ON) || is_one_of(&OFF), "expected true or false")
            }
            Self::Setting | Self::Custom => {}
            // An agent ignores an empty option.
            Self::Endpoint(_) | Self::Fixed(_) if text.is_empty() => {}
            Self::Endpoint(route) => ensure!(
                paths::leads_to(&text, route, also_served),
                "this server does not answer at that path, so agents would be cut off: delete the \
                option, make it /osquery/{route}, or give --agent-paths for osctrl's or Fleet's"
            ),
            Self::Fixed(only) => ensure!(
                text == only,
                "with any value but {only}, agents would be cut off: delete the option"
            ),
        }
        Ok(value)
    }

    /// Words to put before the key of a value that is allowed, and may not be meant.
    pub(super) fn warning(self, value: &Value) -> Option<&'static str> {
        match self {
            Self::CommandLine(_) => Some(IGNORED),
            Self::StopsQueries if ON.contains(&&*text_of(value).to_lowercase()) => {
                Some("agents take no query or carve from this server under")
            }
            _ => None,
        }
    }
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn check_platforms(list: &str) -> Result<()> {
    let words = list.split(|it: char| it.is_whitespace() || ",;|/".contains(it));
    for word in words.filter(|word| !word.is_empty()) {
        if PLATFORMS.contains(&word) || word == GENTOO {
            continue;
        }
        let word = word.to_lowercase();
        let advice = match &*word {
            _ if PLATFORMS.contains(&&*word) => "write it in lower case",
            _ if word.contains("mac") || word.contains("osx") => "macOS is `darwin`",
            _ if word.starts_with("win") => "write `windows`",
            _ => "it knows `linux` (for every distribution), `darwin`, `windows` and `posix`",
        };
        bail!("osquery would not know this platform, and would run this nowhere on it: {advice}");
    }
    ensure!(list.is_empty() || list.contains(char::is_alphabetic), "this names no platform");
    Ok(())
}

/// A build's suffix may follow the last number.
fn is_version(text: &str) -> bool {
    let numbers = text.split_once('-').map_or(text, |(numbers, _)| numbers);
    numbers.split('.').all(|number| number.parse::<u16>().is_ok())
}

/// A name without its case and separators, which people mistype.
pub(super) fn letters(key: &str) -> String {
    key.to_lowercase().replace(|it: char| !it.is_alphanumeric(), "")
}
