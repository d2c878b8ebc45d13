//! Parsing one file, with the packs that it names put in their places.
//!
//! It refuses what an agent would pass over in silence, having dropped the schedule that it had.
//! The checks are made while parsing, so that each fault has its line.

use std::{cell::Cell, fmt};

use anyhow::{Result, anyhow, ensure};
use serde::{
    Deserializer,
    de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};
use strsim::osa_distance;

use super::{folder::Snapshot, scheduled, text::Text};
use crate::{limits, output::text::excerpt};

/// The name under which `packs` takes many packs at once.
const MANY: &str = "*";

/// The keys at the top whose members have names of the user's choice.
const OPEN_SECTIONS: [&str; 8] = [
    "auto_table_construction",
    "exclude_paths",
    "feature_vectors",
    "file_paths",
    "file_paths_query",
    "options",
    "views",
    "yara",
];

pub(super) fn config(folder: &Snapshot, name: &str) -> Result<Value> {
    file(folder, name, Place::Config, 0)
}

fn file(folder: &Snapshot, name: &str, place: Place, depth: usize) -> Result<Value> {
    let bytes = folder.file(name)?;
    ensure!(!bytes.contains(&0), "{name}: it holds a NUL, as UTF-16 does; save it as UTF-8");
    let text = Text::new(bytes);
    let in_pack = Cell::new(None);
    let mut json = serde_json::Deserializer::from_slice(text.json());
    let value = Reader { folder, place, depth, in_pack: &in_pack }.deserialize(&mut json);
    value.and_then(|value| json.end().map(|()| value)).map_err(|error| {
        let line = error.line();
        let column = error.column();
        let cause = error.to_string().replace(&format!(" at line {line} column {column}"), "");
        let here = || anyhow!("{name}, line {}: {cause}", text.line_of(line, column));
        in_pack.take().unwrap_or_else(here)
    })
}

/// What a value is to osquery, as far as that decides whether queries are scheduled.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Config,
    Packs,
    ManyPacks,
    Pack,
    PackFile,
    Queries,
    Query,
    /// Under a key that may be a wrapper, such as another server puts around a config.
    Unknown,
    Other,
}

impl Place {
    fn of_member(self, key: &str) -> Result<Self, &'static str> {
        const MISSPELT: &str = "osquery would not know this key here, or in this spelling";
        let folded = key.trim().to_ascii_lowercase();
        let is = |name: &str| folded == name;
        let is_near = |name: &str| key != name && osa_distance(&folded, name) <= 1;
        Ok(match (self, key) {
            (Self::Config, "schedule") | (Self::Pack | Self::PackFile, "queries") => Self::Queries,
            (Self::Config, "packs") => Self::Packs,
            (Self::Config, "error" | "node_invalid") => {
                return Err("an agent would take this key for a refusal");
            }
            (Self::Config, "queries") => {
                return Err("only a pack has `queries`: call it `schedule`, or move it to packs/");
            }
            (Self::Config | Self::Pack | Self::PackFile, _)
                if ["schedule", "packs", "queries"].into_iter().any(is) =>
            {
                return Err(MISSPELT);
            }
            (Self::Config, _) if is_near("schedule") || is_near("packs") => return Err(MISSPELT),
            (Self::Query, _) if is_near("interval") || is_near("query") => return Err(MISSPELT),
            (Self::Unknown, "schedule" | "packs") => {
                return Err("osquery looks for this key only at the top of a config");
            }
            (Self::Config, _) if !OPEN_SECTIONS.contains(&key) => Self::Unknown,
            (Self::Unknown, _) => Self::Unknown,
            (Self::Packs, MANY) => Self::ManyPacks,
            (Self::Packs | Self::ManyPacks, _) => Self::Pack,
            (Self::Queries, _) => Self::Query,
            _ => Self::Other,
        })
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    folder: &'a Snapshot,
    place: Place,
    depth: usize,
    /// A fault in a pack's file, which has its own name and line.
    in_pack: &'a Cell<Option<anyhow::Error>>,
}

impl Reader<'_> {
    fn within(self, place: Place) -> Self {
        Self { place, depth: self.depth + 1, ..self }
    }

    /// Takes a value that is not an object, where one may stand.
    fn plain<E: Error>(self, value: impl Into<Value>) -> Result<Value, E> {
        match self.place {
            Place::Unknown | Place::Other => Ok(value.into()),
            _ => Err(E::custom("expected an object")),
        }
    }

    /// The files in `packs/` that a path names. One `*` in it stands for any text, if `wild`.
    fn pack_files<E: Error>(&self, path: &str, wild: bool) -> Result<Vec<&str>, E> {
        let path = path.trim().trim_start_matches("./");
        let matches = |name: &&str| match path.split_once(['*', '%']) {
            Some((start, end)) if wild => {
                name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end))
            }
            _ => *name == path,
        };
        let names: Vec<_> = self.folder.packs().filter(matches).collect();
        let cause = "this names no file in the folder's packs/. Agents do not read a pack from \
            their own disk: copy it there, and give its path as packs/FILE";
        if names.is_empty() { Err(E::custom(cause)) } else { Ok(names) }
    }

    fn pack<E: Error>(self, name: &str) -> Result<Value, E> {
        file(self.folder, name, Place::PackFile, self.depth).map_err(|fault| {
            self.in_pack.set(Some(fault));
            E::custom("a pack is broken")
        })
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Value, D::Error> {
        if self.depth >= limits::CONFIG_NESTING {
            let limit = limits::CONFIG_NESTING;
            return Err(Error::custom(format!(
                "agents refuse more than {limit} levels of nesting"
            )));
        }
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        if matches!(self.place, Place::Config | Place::PackFile) {
            return self.plain(Value::Null);
        }
        Ok(Value::Null)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Value, E> {
        self.plain(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Value, E> {
        self.plain(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Value, E> {
        self.plain(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Value, E> {
        self.plain(value)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        match self.place {
            Place::Pack => self.pack(self.pack_files(text, false)?[0]),
            Place::ManyPacks => {
                let mut packs = Map::new();
                for name in self.pack_files(text, true)? {
                    let file = name.split_once('/').map_or(name, |(_, file)| file);
                    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
                    insert(&mut packs, stem.to_owned(), self.pack(name)?)?;
                }
                Ok(packs.into())
            }
            _ => self.plain(text),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        self.plain::<A::Error>(Value::Null)?;
        let mut array = Vec::new();
        while let Some(item) = items.next_element_seed(self.within(Place::Other))? {
            array.push(item);
        }
        Ok(array.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = members.next_key::<String>()? {
            let at_key = |cause| Error::custom(format!("{cause}: {:?}", excerpt(&key)));
            let place = self.place.of_member(&key).map_err(at_key)?;
            insert(&mut object, key.clone(), Value::Null)?;
            object[&key] = members.next_value_seed(self.within(place))?;
            if self.place == Place::Query {
                scheduled::check_field(&key, &object[&key]).map_err(Error::custom)?;
            }
        }
        // Under their own names, so that a tag can change one. Those named here take precedence.
        if self.place == Place::Packs
            && let Some(Value::Object(many)) = object.shift_remove(MANY)
        {
            for (name, pack) in many {
                object.entry(name).or_insert(pack);
            }
        }
        Ok(object.into())
    }
}

/// Of two that share a name, osquery keeps the first in some places and the last in others.
fn insert<E: Error>(object: &mut Map<String, Value>, key: String, value: Value) -> Result<(), E> {
    if object.contains_key(&key) {
        return Err(E::custom(format!("this name is given twice: {:?}", excerpt(&key))));
    }
    object.insert(key, value);
    Ok(())
}
