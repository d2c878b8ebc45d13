//! The body of a write, of which only what can be stored is kept.
//!
//! An agent never splits a write, and its key comes last. Reading a write whole, up to some size,
//! would let one huge result hide whose it is and cost every result beside it, at each poll until
//! the query expired. Here it costs only itself. So does one that is not even valid JSON, because
//! each is parsed alone.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, mem};

use dispatch_queries::{Outcome, QueryId};

use super::splitter::{Container, Sink, Token, WORD_BYTES};
use crate::{
    http::{json, reply::Refusal},
    limits,
};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Write {
    pub(super) node_key: Option<String>,
    /// Leaves out names that no query could have.
    pub(super) entries: BTreeMap<QueryId, Entry>,
}

/// What a write says about one query, as unparsed JSON.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Entry {
    pub(super) rows: Option<Result<Vec<u8>, Dropped>>,
    pub(super) status: Option<Vec<u8>>,
    pub(super) message: Option<Vec<u8>>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Dropped {
    TooLarge {
        bytes: usize,
        limit: usize,
    },
    TooDeep,
    /// Those before it took what one write may keep.
    NoRoom,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Section {
    Queries,
    Statuses,
    Messages,
}

/// What the value now arriving is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Part {
    NodeKey,
    Element(Section, QueryId),
    #[default]
    Ignored,
}

#[derive(Debug, Default)]
pub(super) struct WriteBody {
    write: Write,
    /// The member of the body that is arriving, if it is a section.
    section: Option<Section>,
    part: Part,
    token: Token,
    /// What the write may keep, and has kept, of rows and messages.
    capacity: usize,
    used: usize,
    /// What it has kept besides, which the number of entries bounds.
    overhead: usize,
    /// The length of each query's rows, kept or not.
    sizes: BTreeMap<QueryId, usize>,
}

impl WriteBody {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// How many bytes of each query's rows have come so far.
    pub(super) fn sizes(&self) -> BTreeMap<QueryId, usize> {
        let mut sizes = self.sizes.clone();
        if let Part::Element(Section::Queries, id) = self.part {
            sizes.insert(id, self.token.length());
        }
        sizes
    }

    /// Takes out the entries that need no status, which comes after all the rows. A query that
    /// failed has no rows, so one that has some did not fail.
    pub(super) fn take_self_evident(&mut self) -> BTreeMap<QueryId, Entry> {
        let mut taken = BTreeMap::new();
        for (&id, entry) in &mut self.write.entries {
            let has_rows = match &entry.rows {
                Some(Ok(json)) => json.contains(&b'{'),
                Some(Err(_)) => true,
                None => false,
            };
            if has_rows {
                // So that its status alone is not taken for a result with no rows.
                let rows = entry.rows.replace(Err(Dropped::NoRoom));
                let status = entry.status.clone();
                let message = entry.message.clone();
                taken.insert(id, Entry { rows, status, message });
            }
        }
        taken
    }

    fn result_limit(&self) -> usize {
        self.capacity.min(Outcome::MAX_BYTES)
    }

    fn begin(&mut self, part: Part) {
        let limit = match part {
            Part::Element(Section::Queries | Section::Messages, _) => {
                self.result_limit().min(self.capacity - self.used)
            }
            Part::Element(Section::Statuses, _) | Part::NodeKey => WORD_BYTES,
            Part::Ignored => 0,
        };
        self.part = part;
        self.token.restart(limit);
    }

    fn has_room_for(&self, id: QueryId) -> bool {
        let entries = &self.write.entries;
        entries.len() < limits::RESULTS_PER_WRITE || entries.contains_key(&id)
    }

    fn keep(&mut self, section: Section, id: QueryId, token: Token, depth: usize) {
        let limit = self.result_limit();
        let bytes = token.length();
        let fits = token.fits();
        let json = token.into_json();
        let entry = self.write.entries.entry(id).or_default();
        self.overhead += size_of::<Entry>();
        match section {
            Section::Statuses => {
                self.overhead += json.len();
                entry.status = Some(json);
            }
            Section::Messages => {
                self.used += json.len();
                entry.message = Some(json);
            }
            Section::Queries => {
                self.sizes.insert(id, bytes);
                entry.rows = Some(if bytes > limit {
                    Err(Dropped::TooLarge { bytes, limit })
                } else if depth > limits::NESTING {
                    Err(Dropped::TooDeep)
                } else if !fits {
                    Err(Dropped::NoRoom)
                } else {
                    self.used += json.len();
                    Ok(json)
                });
            }
        }
    }
}

impl Sink for WriteBody {
    type Output = Write;

    fn member(&mut self, name: &[u8]) -> Option<Container> {
        let name = json::string(name).unwrap_or_default();
        self.begin(if name == "node_key" { Part::NodeKey } else { Part::Ignored });
        self.section = match &*name {
            "queries" => Some(Section::Queries),
            "statuses" => Some(Section::Statuses),
            "messages" => Some(Section::Messages),
            _ => None,
        };
        self.section.map(|_| Container::Object)
    }

    fn element(&mut self, name: &[u8]) {
        let id = json::string(name).and_then(|name| name.parse().ok());
        self.begin(match (self.section, id) {
            (Some(section), Some(id)) if self.has_room_for(id) => Part::Element(section, id),
            _ => Part::Ignored,
        });
    }

    fn bytes(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        self.token.push(bytes);
        Ok(())
    }

    fn end(&mut self, depth: usize) -> Result<(), Refusal> {
        let token = mem::take(&mut self.token);
        match mem::take(&mut self.part) {
            Part::NodeKey => self.write.node_key = json::string(token.json()).map(Into::into),
            Part::Element(section, id) => self.keep(section, id, token, depth),
            Part::Ignored => {}
        }
        Ok(())
    }

    fn held(&self) -> usize {
        self.used + self.overhead + self.token.held()
    }

    fn finish(self) -> Result<Write, Refusal> {
        Ok(self.write)
    }
}
