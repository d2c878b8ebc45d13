//! Tells which node an id is, and whose a row is. The database decides which ids are equal.

use std::{collections::HashMap, sync::Arc, time::Duration};

use dispatch_merge::RoundTrip;
use parking_lot::RwLock;
use sqlx::Row;

use super::{
    column::{NodeColumn, Value},
    connections::Connections,
    dialect::Dialect,
    statements::{self, NodeValues},
};
use crate::{
    Error, ErrorKind,
    id::{Fingerprint, Id},
};

/// One part of an id, as its node column takes it.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub(super) print: Fingerprint,
    /// False if the column's character set lacks one of its characters.
    pub(super) is_held: bool,
}

pub(super) fn fingerprint(parts: &[Part]) -> Fingerprint {
    let prints: Vec<_> = parts.iter().map(|part| part.print).collect();
    Fingerprint::of_parts(&prints)
}

/// Whose a row is.
pub(super) enum Owner {
    /// A node column is `NULL`.
    Nobody,
    /// A node column holds what no id stands for.
    Stray(Value),
    Node {
        print: Fingerprint,
        /// A value that stands for the id, but that its check-in does not ask for.
        misspelt: Option<Value>,
        /// Whether its collation key is not the one that was learnt for the same spelling.
        is_outdated: bool,
    },
}

pub(super) struct Nodes {
    columns: Vec<NodeColumn>,
    /// For each column, what the database has said of each spelling. Forgetting costs a look-up.
    spellings: Vec<RwLock<HashMap<Fingerprint, Fingerprint>>>,
}

impl Nodes {
    /// About 70 MB.
    const MOST_SPELLINGS: usize = 3_000_000;

    pub(super) fn new(columns: &[NodeColumn]) -> Self {
        let spellings = columns.iter().map(|_| RwLock::default()).collect();
        Self { columns: columns.to_vec(), spellings }
    }

    /// The part of an id that is in this column, or else the text to [look up](LookUp).
    pub(super) fn part(&self, column: usize, id: &Id<'_>) -> Result<Part, Spelling> {
        let node_column = &self.columns[column];
        let id = node_column.normal(id.clone());
        let spelling = Fingerprint::of(&id);
        let as_spelt = Part { print: spelling, is_held: true };
        let (Id::Text(text), Some(_)) = (&id, &node_column.sql.collation) else {
            return Ok(as_spelt);
        };
        match self.spellings[column].read().get(&spelling) {
            Some(&print) => Ok(Part { print, is_held: print != spelling }),
            None if node_column.values(&id).is_empty() => Ok(as_spelt),
            None => Err(Spelling { column, text: text.clone().into_owned() }),
        }
    }

    /// What to ask the columns for, or `None` if one of them cannot hold its part.
    pub(super) fn values(&self, ids: &[Id<'_>]) -> Option<NodeValues> {
        let values = |(column, id): (&NodeColumn, &Id<'_>)| {
            let values = column.values(&column.normal(id.clone()));
            (!values.is_empty()).then_some(values)
        };
        self.columns.iter().zip(ids).map(values).collect()
    }

    /// Reads the columns that a statement [ends with](statements::Statement::has_ending).
    pub(super) fn owner<DB: Dialect>(&self, row: &DB::Row) -> Result<Owner, Error> {
        let first = row.len() - 1 - 2 * self.columns.len();
        let read = |at| DB::value(row, first + at).map_err(Error::database);
        let mut prints = Vec::with_capacity(self.columns.len());
        let mut misspelt = None;
        let mut is_outdated = false;
        for (nth, column) in self.columns.iter().enumerate() {
            let Some(value) = read(2 * nth)? else { return Ok(Owner::Nobody) };
            let Some(id) = column.id(&value) else { return Ok(Owner::Stray(value)) };
            let mut print = Fingerprint::of(&id);
            if column.sql.collation.is_some() {
                let key = of_collation_key(read(2 * nth + 1)?)?;
                let known = self.spellings[nth].read().get(&print).copied();
                is_outdated |= known.is_some_and(|known| known != key);
                print = key;
            }
            prints.push(print);
            if !column.is_asked_for(&id, &value) {
                misspelt = Some(value.clone());
            }
        }
        Ok(Owner::Node { print: Fingerprint::of_parts(&prints), misspelt, is_outdated })
    }

    pub(super) fn forget_spellings(&self) {
        for spellings in &self.spellings {
            spellings.write().clear();
        }
    }

    /// Takes in the database's answer about a spelling.
    fn learn(
        &self,
        Spelling { column, text }: &Spelling,
        held: Option<Value>,
        key: Option<Value>,
    ) -> Result<Part, Error> {
        let spelling = Fingerprint::of(&Id::Text(text.into()));
        // MySQL writes `?` for a character that the column's set lacks. That is another node.
        let is_held = matches!(held,
            Some(Value::Text(held)) if held.trim_end_matches(' ') == text.trim_end_matches(' '));
        let print = if is_held { of_collation_key(key)? } else { spelling };

        let mut spellings = self.spellings[*column].write();
        if spellings.len() >= Self::MOST_SPELLINGS {
            spellings.clear();
        }
        spellings.insert(spelling, print);
        Ok(Part { print, is_held })
    }
}

fn of_collation_key(key: Option<Value>) -> Result<Fingerprint, Error> {
    match key {
        Some(Value::Text(key)) => Ok(Fingerprint::of_collation_key(&key)),
        _ => Err(Error::database("the database gave no collation key for a node")),
    }
}

pub(super) fn abandoned() -> Error {
    Error::new(ErrorKind::Overloaded, "the read was abandoned")
}

/// Text for a column that has a collation, of which the database has not been asked yet.
#[derive(Clone)]
pub(super) struct Spelling {
    column: usize,
    text: String,
}

pub(super) struct Question {
    pub(super) spellings: Vec<Spelling>,
    pub(super) time_limit: Duration,
}

/// Asks the database about many spellings at once.
pub(super) struct LookUp<DB: Dialect> {
    pub(super) nodes: Arc<Nodes>,
    pub(super) connections: Arc<Connections<DB>>,
}

impl<DB: Dialect> RoundTrip for LookUp<DB> {
    type Request = Question;
    type Reply = Vec<Part>;
    type Error = Error;

    async fn run(&self, questions: Vec<Question>) -> Result<Vec<Self::Reply>, Error> {
        let mut texts = Vec::new();
        let mut time_limit = Duration::ZERO;
        for question in &questions {
            time_limit = time_limit.max(question.time_limit);
            for Spelling { column, text } in &question.spellings {
                let collation = self.nodes.columns[*column].sql.collation.as_ref();
                texts.push((collation.expect("only such a column has spellings"), text.as_str()));
            }
        }
        let statement = statements::look_up(DB::SYNTAX, texts);
        let rows = self.connections.fetch(&statement, time_limit).await?;
        let row = rows.first().ok_or_else(|| Error::database(sqlx::Error::RowNotFound))?;

        let mut at = 0;
        let mut replies = Vec::new();
        for question in &questions {
            let mut parts = Vec::new();
            for spelling in &question.spellings {
                let held = DB::value(row, at).map_err(Error::database)?;
                let key = DB::value(row, at + 1).map_err(Error::database)?;
                at += 2;
                parts.push(self.nodes.learn(spelling, held, key)?);
            }
            replies.push(parts);
        }
        Ok(replies)
    }

    fn overloaded(&self) -> Error {
        abandoned()
    }

    fn weight(question: &Question) -> usize {
        question.spellings.len()
    }
}
