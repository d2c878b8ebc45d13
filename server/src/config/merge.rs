//! Laying a node's tags' files over the default.
//!
//! No tag outranks another, so the files' names decide nothing. What a file does decides: an
//! adjustment beats a definition, and a removal beats both. Two that do the same must agree,
//! except about a query's interval, where the longer one is safe for both.

use std::{collections::HashSet, fmt, mem};

use serde_json::{Map, Value};

use super::{
    parse::{Layer, path},
    schema::is_note,
};

/// Two tags' files that give one thing different values.
#[derive(Debug)]
pub(super) struct Conflict {
    files: [String; 2],
    path: String,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { files: [one, other], path } = self;
        write!(f, "{one} and {other} disagree about {path}")
    }
}

/// The config, which is of no use if there is a conflict.
pub(super) fn merge(default: &Layer, tags: &[&Layer]) -> (Value, Vec<Conflict>) {
    let mut merger = Merger::default();
    // Even over nothing, a file is merged and not copied, so that its nulls are left out.
    let base = merger.combine(None, &[Part::of(default)]);
    let parts: Vec<_> = tags.iter().copied().map(Part::of).collect();
    (merger.combine(base, &parts).unwrap_or_default(), merger.conflicts)
}

/// Whether a query or a table is given whole. Without SQL, it adjusts the one that is there.
pub(super) fn has_sql(value: &Value) -> bool {
    value["query"].is_string()
}

/// What one file has at the place in hand.
#[derive(Clone, Copy)]
struct Part<'a> {
    layer: &'a Layer,
    value: &'a Value,
}

impl<'a> Part<'a> {
    fn of(layer: &'a Layer) -> Self {
        Self { layer, value: &layer.config }
    }

    fn member(self, key: &str) -> Option<Self> {
        Some(Self { value: self.value.get(key)?, ..self })
    }
}

#[derive(Default)]
struct Merger<'a> {
    keys: Vec<&'a str>,
    conflicts: Vec<Conflict>,
}

impl<'a> Merger<'a> {
    /// The value at the place in hand, of which there is at least one part.
    fn resolve(&mut self, base: Option<Value>, parts: &[Part<'a>]) -> Option<Value> {
        if parts.iter().any(|part| part.value.is_null()) {
            return None;
        }
        match self.keys[..] {
            ["schedule" | "auto_table_construction", _]
            | ["packs", _, "queries" | "auto_table_construction", _] => self.query(base, parts),
            ["packs", name] => self.pack(name, base, parts),
            ["schedule", _, "interval"] | ["packs", _, "queries", _, "interval"] => {
                longest(parts.iter().map(|part| part.value))
            }
            // One flag's value, and lists in which the position matters.
            [.., "options" | "feature_vectors", _]
            | [.., "auto_table_construction", _, "columns"] => {
                self.agreed(parts, |_, part| Some(part.value.clone()))
            }
            _ => self.combine(base, parts),
        }
    }

    /// New SQL is a new query, which would be wrong with the old one's fields.
    fn query(&mut self, base: Option<Value>, parts: &[Part<'a>]) -> Option<Value> {
        let (whole, adjusting): (Vec<_>, Vec<_>) = parts.iter().partition(|it| has_sql(it.value));
        // To repeat the query that is there with another interval is to adjust it.
        let is_retimed = |part: &&Part| {
            base.as_ref().is_some_and(|base| {
                base["query"] == part.value["query"]
                    && seconds(&base["interval"]) != seconds(&part.value["interval"])
            })
        };
        let interval_of = |part: &Part<'a>| &part.value["interval"];
        let retiming = whole.iter().filter(is_retimed).chain(&adjusting);
        let interval = match longest(adjusting.iter().map(interval_of)) {
            Some(_) => longest(retiming.map(interval_of)),
            None => longest(whole.iter().map(interval_of)),
        };
        let adjust = |this: &mut Self, query| {
            let mut query = this.combine(query, &adjusting)?;
            if let (Some(own), Some(interval)) = (query.get_mut("interval"), &interval) {
                own.clone_from(interval);
            }
            Some(query)
        };
        // The query to adjust may be in the file of a tag that this node lacks.
        self.replace(base, &whole, adjust).filter(has_sql)
    }

    fn pack(&mut self, name: &str, base: Option<Value>, parts: &[Part<'a>]) -> Option<Value> {
        let adds = |part: &Part| {
            part.value["queries"].as_object().is_some_and(|queries| queries.values().any(has_sql))
        };
        let all = base.iter().chain(parts.iter().map(|part| part.value));
        let platforms: HashSet<_> = all.filter_map(|pack| pack["platform"].as_str()).collect();
        let is_whole = |part: &&Part| {
            let has_own_platform = platforms.len() > 1 && part.value["platform"].is_string();
            part.layer.whole_packs.contains(name) || (adds(part) && has_own_platform)
        };
        let (whole, rest): (Vec<Part>, Vec<Part>) = parts.iter().partition(is_whole);
        let (adding, adjusting): (Vec<_>, Vec<_>) = rest.into_iter().partition(adds);
        self.replace(base, &whole, |this, pack| {
            let queries = this.queries(pack.as_ref(), &[&adding[..], &adjusting[..]].concat());
            let pack = this.combine(pack, &adding);
            let mut pack = this.combine(pack, &adjusting)?;
            if let (Some(own), Some(queries)) = (pack.get_mut("queries"), queries) {
                *own = queries;
            }
            Some(pack)
        })
    }

    /// A pack's queries from all its parts at once, so that they rank as those of a schedule do.
    fn queries(&self, pack: Option<&Value>, parts: &[Part<'a>]) -> Option<Value> {
        let parts: Vec<_> = parts.iter().filter_map(|part| part.member("queries")).collect();
        let keys = [&self.keys[..], &["queries"]].concat();
        // The merge of the pack itself reports the conflicts.
        let mut merger = Self { keys, conflicts: Vec::new() };
        merger.combine(pack.and_then(|pack| pack.get("queries")).cloned(), &parts)
    }

    /// Adjusts the base, or else each whole value. Those need agree only once they are adjusted.
    fn replace(
        &mut self,
        base: Option<Value>,
        whole: &[Part<'a>],
        adjust: impl Fn(&mut Self, Option<Value>) -> Option<Value>,
    ) -> Option<Value> {
        if whole.is_empty() {
            return adjust(self, base);
        }
        self.agreed(whole, |this, part| {
            let value = this.combine(None, &[part]);
            adjust(this, value)
        })
    }

    /// Objects merge key by key, lists are joined, and other values replace.
    fn combine(&mut self, base: Option<Value>, parts: &[Part<'a>]) -> Option<Value> {
        if parts.is_empty() {
            base
        } else if parts.iter().all(|part| part.value.is_object()) {
            let base = if let Some(Value::Object(base)) = base { base } else { Map::new() };
            Some(self.members(base, parts).into())
        } else if parts.iter().all(|part| part.value.is_array()) {
            let base = if let Some(Value::Array(base)) = base { base } else { Vec::new() };
            Some(joined(base, parts).into())
        } else {
            self.agreed(parts, |_, part| Some(part.value.clone()))
        }
    }

    fn members(&mut self, mut base: Map<String, Value>, parts: &[Part<'a>]) -> Map<String, Value> {
        let mut seen = HashSet::new();
        let keys = parts.iter().filter_map(|part| part.value.as_object()).flat_map(Map::keys);
        for key in keys.filter(|key| seen.insert(*key)) {
            let members: Vec<_> = parts.iter().filter_map(|part| part.member(key)).collect();
            self.keys.push(key);
            match self.resolve(base.get_mut(key).map(mem::take), &members) {
                Some(value) => base.insert(key.clone(), value),
                None => base.shift_remove(key),
            };
            self.keys.pop();
        }
        base
    }

    /// The value that every part comes to.
    fn agreed(
        &mut self,
        parts: &[Part<'a>],
        outcome: impl Fn(&mut Self, Part<'a>) -> Option<Value>,
    ) -> Option<Value> {
        let (last, others) = parts.split_last()?;
        let value = outcome(self, *last);
        // At the top of a config, osquery reads no single value.
        let is_ignored = self.keys.len() == 1 || self.keys.last().is_some_and(|key| is_note(key));
        for other in others.iter().filter(|_| !is_ignored) {
            if outcome(self, *other).as_ref().map(essence) != value.as_ref().map(essence) {
                let files = [other.layer.file.clone(), last.layer.file.clone()];
                self.conflicts.push(Conflict { files, path: path(&self.keys) });
                break;
            }
        }
        value
    }
}

fn seconds(interval: &Value) -> Option<u64> {
    interval.as_u64().or_else(|| interval.as_str()?.trim().parse().ok())
}

fn longest<'a>(intervals: impl Iterator<Item = &'a Value>) -> Option<Value> {
    intervals.filter(|it| !it.is_null()).max_by_key(|it| seconds(it)).cloned()
}

fn joined(mut list: Vec<Value>, parts: &[Part]) -> Vec<Value> {
    for items in parts.iter().filter_map(|part| part.value.as_array()) {
        let known: HashSet<_> = list.iter().collect();
        let new: Vec<_> = items.iter().filter(|item| !known.contains(item)).cloned().collect();
        list.extend(new);
    }
    list
}

/// A value as an agent sees it: with no notes, and with `"60"` the same as `60`.
fn essence(value: &Value) -> Value {
    match value {
        Value::Object(members) => {
            let members = members.iter().filter(|(key, value)| value.is_object() || !is_note(key));
            members.map(|(key, value)| (key, essence(value))).collect()
        }
        Value::Bool(_) | Value::Number(_) => value.to_string().into(),
        _ => value.clone(),
    }
}
