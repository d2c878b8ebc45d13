//! Finding names that lead nowhere, in whichever file they should have been defined.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::{
    merge::has_sql,
    parse::{Layer, path},
};

/// The keys that lead to a query, a table, a pack or a group of paths.
type Keys<'a> = Vec<&'a str>;

pub(super) fn check(default: &Layer, tags: &[&Layer]) -> Result<()> {
    let layers = [&[default], tags].concat();
    let all = Defined::in_any_of(&layers);
    let own = Defined::in_any_of(&[default]);
    for (keys, value) in entries(&default.config).filter(|(_, value)| !value.is_null()) {
        // Every tag's file comes later, so it has nothing to adjust.
        own.check_entry(default, &keys, value)?;
    }
    for layer in tags {
        entries(&layer.config)
            .try_for_each(|(keys, value)| all.check_entry(layer, &keys, value))?;
    }
    layers.iter().try_for_each(|layer| all.check_groups(layer))
}

struct Defined<'a>(HashSet<Keys<'a>>);

impl<'a> Defined<'a> {
    fn in_any_of(layers: &[&'a Layer]) -> Self {
        let entries = layers.iter().flat_map(|layer| entries(&layer.config));
        let defined = entries.filter(|(keys, value)| defines(keys, value)).map(|(keys, _)| keys);
        // These include any that a file's wildcard takes and its `null` leaves out.
        let packs = layers.iter().flat_map(|layer| &layer.whole_packs);
        Self(defined.chain(packs.map(|name| vec!["packs", name])).collect())
    }

    fn check_entry(&self, layer: &Layer, keys: &[&'a str], value: &Value) -> Result<()> {
        let file = &layer.file;
        let place = path(keys);
        if !self.0.contains(keys) {
            let namesakes = self.0.iter().filter(|other| other.last() == keys.last());
            let hint = namesakes.min().map(|other| format!(" (there is {})", path(other)));
            let hint = hint.unwrap_or_default();
            match keys {
                _ if value.is_null() => {
                    bail!("{file}: {place} is null, but no file has it to remove{hint}")
                }
                ["packs", _] => bail!("{file}: {place} adjusts a pack that no file has{hint}"),
                _ => bail!("{file}: {place} has no `query`, and there is none to adjust{hint}"),
            }
        }
        if matches!(keys, [.., "auto_table_construction", _]) && has_sql(value) {
            let is_whole = value["path"].is_string() && value["columns"].is_array();
            ensure!(is_whole, "{file}: {place} needs `path` and `columns` beside its `query`");
        }
        let has_schedule = || self.0.iter().any(|keys| keys[0] == "schedule");
        ensure!(
            keys != ["packs", "main"] || !has_schedule(),
            "{file}: {place} would replace the schedule, which osquery calls `main`: rename it"
        );
        Ok(())
    }

    /// Groups of paths and of YARA rules, which other sections name.
    fn check_groups(&self, layer: &Layer) -> Result<()> {
        let file = &layer.file;
        let has_paths =
            |keys: &Keys| matches!(keys[..], [.., "file_paths" | "file_paths_query", _]);
        let is_watched =
            |name| self.0.iter().any(|keys| has_paths(keys) && keys.ends_with(&[name]));
        for (top, source) in sources(&layer.config) {
            let at = |keys: &[&str]| path(&[&top, keys].concat());
            let scanned = members(&source["yara"]["file_paths"]).filter(|(_, it)| !it.is_null());
            let accessed = strings(&source["file_accesses"]).map(|name| ("file_accesses", name));
            for (section, name) in accessed.chain(scanned.clone().map(|(name, _)| ("yara", name))) {
                let place = at(&[section]);
                ensure!(
                    is_watched(name),
                    "{file}: {place} names {name:?}, and no `file_paths` has it"
                );
            }
            for name in scanned.flat_map(|(_, groups)| strings(groups)) {
                let is_known = self.0.iter().any(|keys| keys.ends_with(&["signatures", name]));
                let place = at(&["yara", "file_paths"]);
                ensure!(is_known, "{file}: {place} names {name:?}, and no `signatures` has it");
            }
            // osquery reads these only in a config or a pack that has paths of its own.
            let watches = self.0.iter().any(|it| has_paths(it) && it[..it.len() - 2] == top[..]);
            let excludes = members(&source["exclude_paths"]).any(|(_, paths)| !paths.is_null());
            let modifies = excludes || strings(&source["file_accesses"]).next().is_some();
            let section = if excludes { "exclude_paths" } else { "file_accesses" };
            let place = at(&[section]);
            ensure!(
                watches || !modifies,
                "{file}: {place} is ignored with no `file_paths` beside it"
            );
        }
        Ok(())
    }
}

fn defines(keys: &[&str], value: &Value) -> bool {
    let is_restriction = |key| matches!(key, "platform" | "version" | "shard" | "discovery");
    match keys {
        _ if value.is_null() => false,
        ["packs", _] => {
            members(value).next().is_none() || !members(value).all(|(key, _)| is_restriction(key))
        }
        [.., "schedule" | "queries" | "auto_table_construction", _] => {
            has_sql(value) || !value.is_object()
        }
        _ => true,
    }
}

/// Everything that has a name of the user's choice, by which another file can refer to it.
fn entries(config: &Value) -> impl Iterator<Item = (Keys<'_>, &Value)> {
    const SECTIONS: [&[&str]; 9] = [
        &["packs"],
        &["schedule"],
        &["queries"],
        &["auto_table_construction"],
        &["exclude_paths"],
        &["file_paths"],
        &["file_paths_query"],
        &["views"],
        &["yara", "signatures"],
    ];
    sources(config).flat_map(|(top, source)| {
        SECTIONS.into_iter().flat_map(move |section| {
            let keys = [&top, section].concat();
            let object = section.iter().fold(source, |value, key| &value[key]);
            members(object).map(move |(name, value)| ([&keys[..], &[name]].concat(), value))
        })
    })
}

/// The config itself, and each of its packs.
fn sources(config: &Value) -> impl Iterator<Item = (Keys<'_>, &Value)> {
    let packs = members(&config["packs"]).map(|(name, pack)| (vec!["packs", name], pack));
    [(Vec::new(), config)].into_iter().chain(packs)
}

fn members(object: &Value) -> impl Iterator<Item = (&str, &Value)> + Clone {
    object.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}
