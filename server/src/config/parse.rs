//! Parsing one file, with the packs that it names put in their places.
//!
//! It refuses what an agent would pass over in silence, having dropped the schedule that it had.
//! The checks are made while parsing, so that each fault has its line.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use anyhow::{Result, anyhow};
use serde::{
    Deserializer,
    de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

use super::{
    folder::Snapshot,
    schema::{MANY, Place},
    text::Json,
    values::IGNORED,
};
use crate::{limits, output::text::excerpt, wire::paths::OtherServer};

/// `default.json`, or a tag's file.
#[derive(Debug)]
pub(super) struct Layer {
    pub(super) file: String,
    pub(super) config: Value,
    /// The packs that it takes from files.
    pub(super) whole_packs: BTreeSet<String>,
}

/// Parses the files of one folder.
pub(super) struct Parser<'a> {
    folder: &'a Snapshot,
    also_served: &'a [OtherServer],
    /// Those of the layer in hand.
    whole_packs: RefCell<BTreeSet<String>>,
    /// A fault in a pack's file, which has its own name and line.
    in_pack: Cell<Option<anyhow::Error>>,
    packs_read: RefCell<BTreeSet<&'a str>>,
    /// The first about each key in each file, since a pack may have one in every query.
    key_warnings: RefCell<BTreeMap<(&'a str, String), String>>,
}

impl<'a> Parser<'a> {
    pub(super) fn new(folder: &'a Snapshot, also_served: &'a [OtherServer]) -> Self {
        Self {
            folder,
            also_served,
            whole_packs: RefCell::default(),
            in_pack: Cell::default(),
            packs_read: RefCell::default(),
            key_warnings: RefCell::default(),
        }
    }

    pub(super) fn layer(&self, file: &'a str) -> Result<Layer> {
        let config = self.file(file, Place::Config, 0)?;
        Ok(Layer { file: file.to_owned(), config, whole_packs: self.whole_packs.take() })
    }

    /// What has no effect on osquery itself, and may be meant to have none.
    pub(super) fn warnings(self) -> Vec<String> {
        let packs_read = self.packs_read.into_inner();
        let unread = self.folder.likely_packs().filter(|file| !packs_read.contains(file));
        let unread = unread.map(|file| format!("{file}: no config names it, so no agent gets it"));
        self.key_warnings.into_inner().into_values().chain(unread).collect()
    }

    fn file(&self, file: &'a str, place: Place, depth: usize) -> Result<Value> {
        let text =
            Json::new(self.folder.file(file)?).map_err(|cause| anyhow!("{file}, {cause}"))?;
        let mut json = serde_json::Deserializer::from_slice(text.bytes());
        let reader = Reader { parser: self, file, place, depth, keys: &[] };
        let value = reader.deserialize(&mut json);
        value.and_then(|value| json.end().map(|()| value)).map_err(|error| {
            self.in_pack.take().unwrap_or_else(|| anyhow!("{file}, {}", text.describe(&error)))
        })
    }
}

#[derive(Clone, Copy)]
struct Reader<'a, 'p> {
    parser: &'p Parser<'a>,
    file: &'a str,
    place: Place,
    depth: usize,
    /// Those that lead here from the top of the file.
    keys: &'p [&'p str],
}

impl<'a> Reader<'a, '_> {
    /// With the keys too, since a file may be all on one line.
    fn fault<E: Error>(&self, cause: impl fmt::Display) -> E {
        match self.keys {
            [] => E::custom(cause),
            keys => E::custom(format!("{cause} (at {})", path(keys))),
        }
    }

    fn warn(&self, words: &str) {
        let key = self.keys.last().copied().unwrap_or_default().to_owned();
        let warning = || format!("{}: {words} {}", self.file, path(self.keys));
        self.parser.key_warnings.borrow_mut().entry((self.file, key)).or_insert_with(warning);
    }

    fn wrong_shape<E: Error>(&self) -> E {
        self.fault(format_args!("expected {}", self.place.expected()))
    }

    /// Takes a value that is neither an object nor a list, where one may stand.
    fn plain<E: Error>(self, value: impl Into<Value>) -> Result<Value, E> {
        match self.place {
            Place::Unknown | Place::Any => Ok(value.into()),
            Place::One(kind) => {
                let value = value.into();
                if let Some(words) = kind.warning(&value) {
                    self.warn(words);
                }
                kind.check(value, self.parser.also_served).map_err(|it| self.fault(it))
            }
            _ => Err(self.wrong_shape()),
        }
    }

    /// The files in `packs/` that a path names. One `*` in it stands for any name, if `wild`.
    fn pack_files<E: Error>(&self, path: &str, wild: bool) -> Result<Vec<&'a str>, E> {
        let path = path.trim().trim_start_matches("./");
        let matches = |name: &&str| match path.split_once(['*', '%']) {
            Some((start, end)) if wild => {
                let middle = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
                middle.is_some_and(|middle| !middle.contains('/'))
            }
            _ => *name == path,
        };
        let names: Vec<_> = self.parser.folder.packs().filter(matches).collect();
        let cause = if !wild && path.contains(['*', '%']) {
            "this names no file: a path with a wildcard goes under the name \"*\""
        } else {
            "this names no file in the folder's packs/. Agents do not read a pack from their own \
            disk: copy it there, and give its path as packs/FILE"
        };
        if names.is_empty() { Err(self.fault(cause)) } else { Ok(names) }
    }

    fn pack<E: Error>(self, name: &str, file: &'a str) -> Result<Value, E> {
        self.parser.whole_packs.borrow_mut().insert(name.to_owned());
        self.parser.packs_read.borrow_mut().insert(file);
        self.parser.file(file, Place::PackFile, self.depth).map_err(|fault| {
            self.parser.in_pack.set(Some(fault));
            E::custom("a pack is broken")
        })
    }

    /// The place of the value under this reader's last key, which is new in `object`.
    fn place_in<E: Error>(&self, object: &Map<String, Value>, key: &str) -> Result<Place, E> {
        // Of two that share a name, osquery keeps the first in some places and the last in others.
        if object.contains_key(key) {
            return Err(self.fault("this name is given twice"));
        }
        let place = self.place.of_member(key).map_err(|cause| self.fault(cause))?;
        if place == Place::Unknown && self.place != Place::Unknown {
            self.warn(IGNORED);
        }
        Ok(place)
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_, '_> {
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

impl<'de> Visitor<'de> for Reader<'_, '_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        if self.keys.is_empty() { Err(self.wrong_shape()) } else { Ok(Value::Null) }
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
        match (self.place, self.keys) {
            (Place::Pack, [.., name]) => self.pack(name, self.pack_files(text, false)?[0]),
            (Place::ManyPacks, _) => {
                let mut packs = Map::new();
                for file in self.pack_files(text, true)? {
                    let name = file.rsplit_once('/').map_or(file, |(_, name)| name);
                    let name = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
                    if packs.insert(name.to_owned(), self.pack(name, file)?).is_some() {
                        return Err(self.fault(format_args!("two files give the pack {name:?}")));
                    }
                }
                Ok(packs.into())
            }
            _ => self.plain(text),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let place = match self.place {
            Place::List(kind) => Place::One(kind),
            Place::Unknown | Place::Any => self.place,
            Place::Config | Place::PackFile | Place::Pack | Place::Query | Place::One(_) => {
                return Err(self.wrong_shape());
            }
            // Some programs write an empty object so.
            _ => {
                let wrong_shape = self.wrong_shape();
                let is_empty = matches!(items.next_element::<()>(), Ok(None));
                return if is_empty { Ok(Map::new().into()) } else { Err(wrong_shape) };
            }
        };
        let mut list = Vec::new();
        let item = Reader { place, depth: self.depth + 1, ..self };
        while let Some(value) = items.next_element_seed(item)? {
            list.push(value);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        if matches!(self.place, Place::List(_) | Place::One(_)) {
            return Err(self.wrong_shape());
        }
        let mut object = Map::new();
        while let Some(key) = members.next_key::<String>()? {
            let keys = [self.keys, &[&key]].concat();
            let mut member = Reader { keys: &keys, depth: self.depth + 1, ..self };
            member.place = member.place_in(&object, &key)?;
            let value = members.next_value_seed(member)?;
            object.insert(key, value);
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

/// Keys within keys, for a message.
pub(super) fn path(keys: &[&str]) -> String {
    keys.iter().map(|key| excerpt(key)).collect::<Vec<_>>().join(".")
}
