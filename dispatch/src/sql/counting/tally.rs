//! A count that is under way.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use super::{
    CountBy, Counts, Coverage, ValueCount,
    rows::{self, Cell},
};
use crate::{Cursor, Error, NodeId, sql::operations::counting::NodeRows};

const FIRST_NODES: usize = 5;
/// Ends each value in a key. UTF-8 never has this byte.
const END: u8 = 0xff;

pub(super) struct Tally {
    columns: Arc<[String]>,
    groups: Groups,
    answered: u64,
    coverage: Coverage,
    rows_not_counted: u64,
    columns_seen: Vec<String>,
}

impl Tally {
    pub(super) fn new(columns: Arc<[String]>) -> Self {
        Self {
            columns,
            groups: Groups::with_room(CountBy::MAX_VALUES, CountBy::MAX_VALUE_BYTES),
            answered: 0,
            coverage: Coverage::default(),
            rows_not_counted: 0,
            columns_seen: Vec::new(),
        }
    }

    pub(super) fn with(mut self, results: &[NodeRows]) -> Result<Self, Error> {
        for result in results {
            self.answered += 1;
            match &result.json {
                Some(json) => self.add_rows(result.node, json)?,
                None => self.coverage.failed += 1,
            }
        }
        Ok(self)
    }

    fn add_rows(&mut self, node: NodeId, json: &str) -> Result<(), Error> {
        let mut worst = None;
        rows::each(json, &self.columns, |cells| {
            let fate = self.groups.add(node, cells);
            self.rows_not_counted += u64::from(fate != Fate::Counted);
            worst = worst.max(Some(fate));
        })?;
        match worst {
            None => self.coverage.no_rows += 1,
            Some(Fate::Counted) => self.coverage.counted += 1,
            Some(Fate::NoColumn) => self.coverage.no_column += 1,
            Some(Fate::NoRoom) => self.coverage.truncated += 1,
        }
        if worst == Some(Fate::NoColumn) && self.columns_seen.is_empty() {
            self.columns_seen = rows::some_columns(json)?;
        }
        Ok(())
    }

    pub(super) fn into_counts(self, expected: u64, read_to: Cursor) -> Counts {
        let mut values: Vec<_> = self.groups.by_key.into_iter().map(value_count).collect();
        values.sort_unstable_by(|a, b| {
            let size = |it: &ValueCount| Reverse((it.nodes, it.rows));
            size(a).cmp(&size(b)).then_with(|| a.values.cmp(&b.values))
        });
        let unanswered = expected.saturating_sub(self.answered);
        let coverage = Coverage { unanswered, ..self.coverage };
        Counts {
            values,
            coverage,
            rows_not_counted: self.rows_not_counted,
            columns_seen: self.columns_seen,
            read_to,
        }
    }
}

/// What became of a row, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Counted,
    NoColumn,
    NoRoom,
}

struct Groups {
    by_key: HashMap<Box<[u8]>, Group>,
    /// The room only shrinks, so a value that was turned away once is never let in with a short count.
    values_left: usize,
    bytes_left: usize,
    /// Kept, so that a value which is known costs no allocation.
    key: Vec<u8>,
}

struct Group {
    nodes: u64,
    rows: u64,
    first_nodes: Vec<NodeId>,
    /// A node's rows come together, so this is enough to count it once.
    latest_node: NodeId,
}

impl Groups {
    fn with_room(values_left: usize, bytes_left: usize) -> Self {
        Self { by_key: HashMap::new(), values_left, bytes_left, key: Vec::new() }
    }

    fn add(&mut self, node: NodeId, cells: &[Cell]) -> Fate {
        self.key.clear();
        for cell in cells {
            let Some(value) = cell else { return Fate::NoColumn };
            self.key.extend_from_slice(value.as_bytes());
            self.key.push(END);
        }
        if let Some(group) = self.by_key.get_mut(&*self.key) {
            group.add(node);
            return Fate::Counted;
        }

        let bytes = self.key.len() - cells.len();
        if self.values_left == 0 || self.bytes_left < bytes {
            return Fate::NoRoom;
        }
        self.values_left -= 1;
        self.bytes_left -= bytes;
        let group = Group { nodes: 1, rows: 1, first_nodes: vec![node], latest_node: node };
        self.by_key.insert(self.key.as_slice().into(), group);
        Fate::Counted
    }
}

impl Group {
    fn add(&mut self, node: NodeId) {
        self.rows += 1;
        if node != self.latest_node {
            self.latest_node = node;
            self.nodes += 1;
            if self.first_nodes.len() < FIRST_NODES {
                self.first_nodes.push(node);
            }
        }
    }
}

fn value_count((key, group): (Box<[u8]>, Group)) -> ValueCount {
    let values = key[..key.len() - 1].split(|&byte| byte == END);
    ValueCount {
        values: values.map(|value| String::from_utf8_lossy(value).into_owned()).collect(),
        nodes: group.nodes,
        rows: group.rows,
        first_nodes: group.first_nodes,
    }
}
