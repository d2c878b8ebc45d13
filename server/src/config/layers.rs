//! The parsed files, and the configs that they merge into.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
};

use anyhow::{Result, bail};
use axum::body::Bytes;
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    Withheld,
    folder::{DEFAULT, Snapshot},
    merge::merge,
    parse, scheduled,
};
use crate::limits;

#[derive(Debug)]
pub(super) struct Layers {
    default: Value,
    /// In the order in which they are merged.
    by_tag: BTreeMap<String, Layer>,
    merged: Mutex<Merged>,
    /// The first merge that was found to be too large.
    too_large: OnceLock<Arc<str>>,
}

#[derive(Debug)]
struct Layer {
    file: String,
    config: Value,
}

/// Each config that has been asked for, by which of the tags went into it.
#[derive(Debug, Default)]
struct Merged {
    configs: HashMap<Vec<bool>, Result<Bytes, Withheld>>,
    bytes: usize,
}

impl Layers {
    pub(super) fn parse(folder: &Snapshot) -> Result<Self> {
        folder.check_listed()?;
        let default = parse::config(folder, DEFAULT)?;
        let mut by_tag = BTreeMap::new();
        for (tag, file) in folder.tags() {
            let layer = Layer { file: file.to_owned(), config: parse::config(folder, file)? };
            if let Some(twin) = by_tag.insert(tag, layer) {
                bail!("{file}: {} is for the same tag, since letter case is ignored", twin.file);
            }
        }
        let tag_files = by_tag.values().map(|layer| (layer.file.as_str(), &layer.config));
        scheduled::check_each_has_sql(&Vec::from_iter(tag_files.chain([(DEFAULT, &default)])))?;
        let layers = Self { default, by_tag, merged: Mutex::default(), too_large: OnceLock::new() };
        // Finds what is too large before any node asks, but for combinations of tags.
        _ = layers.merged(|_| false);
        for tag in layers.tags() {
            _ = layers.merged(|other| other == tag);
        }
        Ok(layers)
    }

    /// The tags that have a file.
    pub(super) fn tags(&self) -> impl Iterator<Item = &str> {
        self.by_tag.keys().map(String::as_str)
    }

    pub(super) fn too_large(&self) -> Option<&str> {
        self.too_large.get().map(|cause| &**cause)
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
        let mut config = Value::Null;
        let mut files = vec![DEFAULT];
        merge(&mut config, &self.default);
        for (layer, _) in self.by_tag.values().zip(chosen).filter(|(_, chosen)| **chosen) {
            merge(&mut config, &layer.config);
            files.push(&layer.file);
        }
        let json = config.to_string();
        let bytes = json.len();
        let limit = limits::CONFIG_BYTES;
        if bytes <= limit {
            return Ok(json.into_bytes().into_boxed_slice().into());
        }
        let files = files.join(" + ");
        let cause = format!("{files}: the config is {bytes} bytes, and agents take {limit}").into();
        self.too_large.get_or_init(|| Arc::clone(&cause));
        Err(Withheld::TooLarge(cause))
    }
}
