//! The parsed files, and the configs that they merge into.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail};
use axum::body::Bytes;
use parking_lot::Mutex;

use super::{
    Withheld,
    folder::{DEFAULT, Snapshot},
    merge::merge,
    parse::{Layer, Parser},
    references,
};
use crate::{limits, wire::paths::OtherServer};

#[derive(Debug)]
pub(super) struct Layers {
    default: Layer,
    by_tag: BTreeMap<String, Layer>,
    merged: Mutex<Merged>,
    /// The first config that is too large with no tag, or with only one.
    too_large: Option<Withheld>,
    warnings: Vec<String>,
}

/// Each config that has been asked for, by which of the tags went into it.
#[derive(Debug, Default)]
struct Merged {
    configs: HashMap<Vec<bool>, Result<Bytes, Withheld>>,
    bytes: usize,
}

impl Layers {
    pub(super) fn parse(folder: &Snapshot, also_served: &[OtherServer]) -> Result<Self> {
        folder.check_layout()?;
        let parser = Parser::new(folder, also_served);
        let default = parser.layer(DEFAULT)?;
        let mut by_tag = BTreeMap::new();
        for (tag, file) in folder.tags() {
            if let Some(twin) = by_tag.insert(tag, parser.layer(file)?) {
                bail!("{file}: {} is for the same tag, since letter case is ignored", twin.file);
            }
        }
        let tags: Vec<_> = by_tag.values().collect();
        references::check(&default, &tags)?;

        let mut warnings = parser.warnings();
        // Tags such as `prod` and `dev` disagree by design, so only a node with both is a fault.
        let (_, conflicts) = merge(&default, &tags);
        let warning = |conflict| format!("{conflict}, so a node with both tags gets no config");
        warnings.extend(conflicts.iter().map(warning));

        let mut layers =
            Self { default, by_tag, merged: Mutex::default(), too_large: None, warnings };
        let with_one_tag = |tag| layers.merged(|other| other == tag).err();
        let too_large =
            layers.merged(|_| false).err().or_else(|| layers.tags().find_map(with_one_tag));
        layers.too_large = too_large;
        Ok(layers)
    }

    /// The tags that have a file.
    pub(super) fn tags(&self) -> impl Iterator<Item = &str> {
        self.by_tag.keys().map(String::as_str)
    }

    pub(super) fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Finds what is too large before any node asks, but for combinations of tags.
    pub(super) fn check_sizes(&self) -> Result<()> {
        self.too_large.as_ref().map_or(Ok(()), |cause| bail!("{cause}"))
    }

    pub(super) fn merged(&self, has_tag: impl Fn(&str) -> bool) -> Result<Bytes, Withheld> {
        let chosen: Vec<_> = self.tags().map(has_tag).collect();
        if let Some(config) = self.merged.lock().configs.get(&chosen) {
            return config.clone();
        }
        let config = self.merge(&chosen);
        let bytes = chosen.len() + config.as_ref().map_or(0, Bytes::len);
        let mut cache = self.merged.lock();
        if cache.bytes + bytes > limits::MERGED_CONFIG_BYTES {
            *cache = Merged::default();
        }
        cache.bytes += bytes;
        cache.configs.insert(chosen, config.clone());
        config
    }

    fn merge(&self, chosen: &[bool]) -> Result<Bytes, Withheld> {
        let layers = self.by_tag.values().zip(chosen).filter(|(_, chosen)| **chosen);
        let layers: Vec<_> = layers.map(|(layer, _)| layer).collect();
        let (config, conflicts) = merge(&self.default, &layers);
        if let Some(conflict) = conflicts.first() {
            return Err(Withheld::Conflict(conflict.to_string().into()));
        }
        let json = config.to_string();
        let bytes = json.len();
        let limit = limits::CONFIG_BYTES;
        if bytes <= limit {
            return Ok(json.into_bytes().into_boxed_slice().into());
        }
        let files: Vec<_> = [&self.default].into_iter().chain(layers).map(|it| &*it.file).collect();
        let files = files.join(" + ");
        let cause = format!("{files}: the config is {bytes} bytes, and agents take {limit}");
        Err(Withheld::TooLarge(cause.into()))
    }
}
