//! Takes a write apart as it arrives, keeping only what can be stored.
//!
//! An agent never splits a write, and its key comes last. Reading a write whole, up to some size,
//! would let one huge result hide whose it is and cost every result beside it, at each poll until
//! the query expired. Here it costs only itself. So does one that is not even valid JSON, because
//! each is parsed alone.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, mem};

use dispatch_queries::{Outcome, QueryId};

use crate::{
    http::{
        json::{self, Nesting},
        reply::Refusal,
    },
    limits,
};

/// The most JSON in a name, a node key or a status.
const WORD_BYTES: usize = 1_024;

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

/// What the bytes now arriving are.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Part {
    #[default]
    Before,
    Name,
    NodeKey,
    /// Up to the brace that opens it, or all of it if it is not an object.
    Section(Section),
    Member(Section, QueryId),
    Ignored,
    After,
}

#[derive(Debug, Default)]
struct Token {
    /// Emptied once it is known not to fit.
    kept: Vec<u8>,
    bytes: usize,
    too_deep: bool,
}

#[derive(Debug, Default)]
pub(super) struct Splitter {
    write: Write,
    nesting: Nesting,
    /// The section whose members are being split.
    inside: Option<Section>,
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

impl Splitter {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// About how much memory it holds.
    pub(super) fn held(&self) -> usize {
        self.used + self.overhead + self.token.kept.len()
    }

    /// How many bytes of each query's rows have come so far.
    pub(super) fn sizes(&self) -> BTreeMap<QueryId, usize> {
        let mut sizes = self.sizes.clone();
        if let Part::Member(Section::Queries, id) = self.part {
            sizes.insert(id, self.token.bytes);
        }
        sizes
    }

    /// Takes out the entries that need no status, which comes after all the rows. A query that
    /// failed has no rows, so one that has some did not fail.
    pub(super) fn take_self_evident(&mut self) -> BTreeMap<QueryId, Entry> {
        let entries = self.write.entries.iter_mut();
        let take = |(&id, entry): (&QueryId, &mut Entry)| {
            let rows =
                entry.rows.take_if(|rows| !matches!(rows, Ok(json) if !json.contains(&b'{')))?;
            // So that its status alone is not taken for a result with no rows.
            entry.rows = Some(Err(Dropped::NoRoom));
            let status = entry.status.clone();
            let message = entry.message.clone();
            Some((id, Entry { rows: Some(rows), status, message }))
        };
        entries.filter_map(take).collect()
    }

    pub(super) fn feed(&mut self, piece: &[u8]) -> Result<(), Refusal> {
        let mut from = 0;
        for (at, &byte) in piece.iter().enumerate() {
            let depth = self.nesting.depth;
            if self.nesting.step(byte) && self.ends_token(byte, depth) {
                self.append(&piece[from..at]);
                from = at + 1;
                self.advance(byte).ok_or_else(Refusal::not_an_object)?;
            }
        }
        self.append(&piece[from..]);
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Write, Refusal> {
        let is_whole = self.part == Part::After && self.token.bytes == 0;
        is_whole.then_some(self.write).ok_or_else(Refusal::not_an_object)
    }

    /// Whether punctuation met at `depth` is the write's own, and not part of a value.
    fn ends_token(&mut self, byte: u8, depth: usize) -> bool {
        let own_depth = 1 + usize::from(self.inside.is_some());
        if depth > own_depth {
            self.token.too_deep |= self.nesting.depth - own_depth > limits::NESTING;
            return false;
        }
        match self.part {
            Part::Before | Part::After | Part::Name => true,
            Part::Section(_) if byte == b'{' => true,
            _ => matches!(byte, b',' | b'}' | b']'),
        }
    }

    fn append(&mut self, bytes: &[u8]) {
        let bytes = if self.token.bytes == 0 { bytes.trim_ascii_start() } else { bytes };
        self.token.bytes += bytes.len();
        let room = match self.part {
            Part::Member(Section::Queries | Section::Messages, _) => {
                self.result_limit().min(self.capacity - self.used)
            }
            _ => WORD_BYTES,
        };
        if self.token.bytes <= room {
            self.token.kept.extend_from_slice(bytes);
        } else {
            self.token.kept = Vec::new();
        }
    }

    fn result_limit(&self) -> usize {
        self.capacity.min(Outcome::MAX_BYTES)
    }

    /// Acts on the token that `byte` ends. `None` if the write is malformed.
    fn advance(&mut self, byte: u8) -> Option<()> {
        let token = mem::take(&mut self.token);
        self.part = match (self.part, byte) {
            (Part::Before, b'{') if token.bytes == 0 || token.kept.trim_ascii() == json::BOM => {
                Part::Name
            }
            (Part::Section(section), b'{') => {
                self.inside = Some(section);
                Part::Name
            }
            (Part::Name, b':') => self.part_named(&json::string(&token.kept).unwrap_or_default()),
            (Part::Before | Part::After, _) => return None,
            (Part::Name, _) if token.bytes > 0 => return None,
            (_, b',') => {
                self.keep(token);
                Part::Name
            }
            (_, b'}') => {
                self.keep(token);
                if self.inside.take().is_some() { Part::Ignored } else { Part::After }
            }
            _ => return None,
        };
        Some(())
    }

    fn part_named(&self, name: &str) -> Part {
        let entries = &self.write.entries;
        let fits =
            |id: &QueryId| entries.len() < limits::RESULTS_PER_WRITE || entries.contains_key(id);
        match (self.inside, name) {
            (Some(section), id) => {
                id.parse().ok().filter(fits).map_or(Part::Ignored, |id| Part::Member(section, id))
            }
            (None, "node_key") => Part::NodeKey,
            (None, "queries") => Part::Section(Section::Queries),
            (None, "statuses") => Part::Section(Section::Statuses),
            (None, "messages") => Part::Section(Section::Messages),
            (None, _) => Part::Ignored,
        }
    }

    fn keep(&mut self, Token { mut kept, bytes, too_deep }: Token) {
        let was_dropped = kept.len() < bytes;
        kept.truncate(kept.trim_ascii_end().len());
        if self.part == Part::NodeKey {
            self.write.node_key = json::string(&kept).map(Into::into);
        }
        let Part::Member(section, id) = self.part else { return };
        let limit = self.result_limit();
        let entry = self.write.entries.entry(id).or_default();
        self.overhead += size_of::<Entry>();
        if section == Section::Queries {
            self.sizes.insert(id, bytes);
        }
        match section {
            Section::Statuses => {
                self.overhead += kept.len();
                entry.status = Some(kept);
            }
            Section::Messages => {
                self.used += kept.len();
                entry.message = Some(kept);
            }
            Section::Queries if bytes > limit => {
                entry.rows = Some(Err(Dropped::TooLarge { bytes, limit }));
            }
            Section::Queries if too_deep => entry.rows = Some(Err(Dropped::TooDeep)),
            Section::Queries if was_dropped => entry.rows = Some(Err(Dropped::NoRoom)),
            Section::Queries => {
                self.used += kept.len();
                entry.rows = Some(Ok(kept));
            }
        }
    }
}
