//! Finding scheduled queries that an agent would pass over or misread, in silence.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use serde_json::Value;

/// osquery's limit, which is a week.
const LONGEST_INTERVAL: u64 = 604_800;

/// An agent drops a query whose interval is out of range, and reads `"1h"` as one second.
pub(super) fn check_field(name: &str, value: &Value) -> Result<()> {
    let seconds = || value.as_u64().or_else(|| value.as_str()?.parse().ok());
    match name {
        _ if value.is_null() => {}
        "interval" => ensure!(
            seconds().is_some_and(|seconds| (1..=LONGEST_INTERVAL).contains(&seconds)),
            "`interval` must be a whole number of seconds, from 1 to {LONGEST_INTERVAL}"
        ),
        "query" => ensure!(
            value.as_str().is_some_and(|sql| !sql.trim().is_empty()),
            "`query` must be a string of SQL"
        ),
        _ => {}
    }
    Ok(())
}

/// One file may adjust a query that another defines, so any of them can give the SQL.
pub(super) fn check_each_has_sql(files: &[(&str, &Value)]) -> Result<()> {
    let all = files.iter().flat_map(|(_, config)| queries(config));
    let defined: HashSet<_> =
        all.filter(|(_, query)| query["query"].is_string()).map(|(name, _)| name).collect();
    for (file, config) in files {
        for ((pack, name), _) in queries(config) {
            let place = pack.map_or("the schedule".to_owned(), |pack| format!("the pack {pack:?}"));
            ensure!(
                defined.contains(&(pack, name)),
                "{file}: {name:?} in {place} has no `query`, here or in any other file"
            );
        }
    }
    Ok(())
}

/// A query's pack, if it is in one, and its own name.
type Name<'a> = (Option<&'a str>, &'a str);

fn queries(config: &Value) -> impl Iterator<Item = (Name<'_>, &Value)> {
    let packs = members(&config["packs"]).map(|(name, pack)| (Some(name), &pack["queries"]));
    packs.chain([(None, &config["schedule"])]).flat_map(|(pack, queries)| {
        members(queries).map(move |(name, query)| ((pack, name), query))
    })
}

/// Leaves out those that are `null`, which only remove something.
fn members(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let members = object.as_object().into_iter().flatten();
    members.filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.as_str(), value))
}
