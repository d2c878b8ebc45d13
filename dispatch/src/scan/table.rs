//! Makes the reads: merges check-ins, hands each row to its node, and pages through scans.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Once},
    time::Duration,
};

use dispatch_merge::{Limits, Merger, RoundTrip};
use sqlx::{FromRow, Pool};

use super::{
    column::{NodeColumn, Value},
    connections::Connections,
    dialect::{Dialect, ending},
    keys::Spellings,
    start_up::Found,
    statements::{Ending, Statements},
};
use crate::{
    Error, ErrorKind, async_trait, defaults,
    id::{Fingerprint, Id},
    task::READ_LIMIT,
};

/// The nodes in one statement. Each takes up to five parameters, or two columns of a look-up.
const MERGED: usize = 128;

/// A [`Table`], whichever database it is in.
#[async_trait]
pub(super) trait Reads<R>: Send + Sync {
    /// `None` if only the database can tell, and it has not been asked yet.
    fn fingerprint(&self, id: Id<'_>) -> Option<Fingerprint>;

    /// The fingerprints of these ids, in any order, asking the database where it must.
    async fn look_up(&self, ids: Vec<Id<'_>>) -> Result<Vec<Fingerprint>, Error>;

    async fn rows(&self, id: Id<'_>) -> Result<Vec<R>, Error>;

    /// A page of the nodes that have rows, and where to go on from if there may be more.
    async fn scan(&self, after: Option<Cursor>, limit: usize) -> Result<Page, Error>;

    fn index(&self) -> &str;
}

type Page = (Vec<Fingerprint>, Option<Cursor>);

/// The last node of a page, as the database gave it.
#[derive(Debug)]
pub struct Cursor(Value);

pub(super) struct Table<DB: Dialect> {
    shared: Arc<Shared<DB>>,
    check_ins: Merger<ReadRows<DB>>,
    look_ups: Merger<LookUp<DB>>,
    /// Apart from the check-ins' connections, so that repair never waits for one.
    for_scans: Connections<DB>,
    index: String,
    stray_warning: Once,
}

struct Shared<DB: Dialect> {
    column: NodeColumn,
    statements: Statements,
    spellings: Spellings,
    for_check_ins: Connections<DB>,
}

impl<DB: Dialect> Table<DB> {
    pub(super) fn new(pool: &Pool<DB>, found: Found) -> Self {
        let Found { column, statements, index, .. } = found;
        let (spellings, for_check_ins) = (Spellings::default(), Connections::new(pool));
        let shared = Arc::new(Shared { column, statements, spellings, for_check_ins });
        // The engine's `max_waiting` is what bounds the queue.
        let limits = |lanes| Limits { lanes, merged: MERGED, queued: usize::MAX };
        Self {
            check_ins: Merger::new(ReadRows(Arc::clone(&shared)), limits(2)),
            look_ups: Merger::new(LookUp(Arc::clone(&shared)), limits(1)),
            shared,
            for_scans: Connections::new(pool),
            index,
            stray_warning: Once::new(),
        }
    }

    fn warn_of_stray(&self, value: &Value) {
        self.stray_warning.call_once(|| {
            tracing::warn!(
                ?value,
                "a pending row names its node in a form that no check-in asks for, so it may \
                never be delivered. Correct the row, or the type of the store's node ids"
            );
        });
    }
}

#[async_trait]
impl<DB: Dialect, R: for<'r> FromRow<'r, DB::Row>> Reads<R> for Table<DB> {
    fn fingerprint(&self, id: Id<'_>) -> Option<Fingerprint> {
        self.shared.fingerprint(id)
    }

    async fn look_up(&self, ids: Vec<Id<'_>>) -> Result<Vec<Fingerprint>, Error> {
        let (mut prints, mut unknown) = (Vec::new(), Vec::new());
        for id in ids {
            match (self.shared.fingerprint(id.clone()), id) {
                (Some(print), _) => prints.push(print),
                (None, Id::Text(text)) => unknown.push(text.into_owned()),
                (None, id) => prints.push(Fingerprint::of(&id)),
            }
        }
        for ids in unknown.chunks(MERGED) {
            prints.extend(self.look_ups.call((ids.to_vec(), read_limit())).await?);
        }
        Ok(prints)
    }

    async fn rows(&self, id: Id<'_>) -> Result<Vec<R>, Error> {
        let node = Reads::<R>::look_up(self, vec![id.clone()]).await?[0];
        let id = self.shared.column.normal(id);
        let values = self.shared.column.values(&id);
        let has_no_key =
            self.shared.statements.has_collation_keys() && node == Fingerprint::of(&id);
        if values.is_empty() || has_no_key {
            // The column cannot hold this id.
            return Ok(Vec::new());
        }
        let rows = self.check_ins.call(CheckIn { node, values, limit: read_limit() }).await?;
        // Decoded here, so that a row that does not fit fails no other node's check-in.
        rows.iter().map(|row| R::from_row(row).map_err(Error::database)).collect()
    }

    async fn scan(&self, after: Option<Cursor>, limit: usize) -> Result<Page, Error> {
        let Shared { column, statements, spellings, .. } = &*self.shared;
        let after = after.map(|Cursor(value)| value);
        let statement = statements.scan(after.clone(), limit);
        let rows = self.for_scans.fetch(&statement, read_limit()).await?;
        let (mut prints, mut last) = (Vec::with_capacity(rows.len()), None);
        for row in &rows {
            let Some(value) = ending::<DB>(row, Ending::Node)? else { continue };
            let id = column.id(&value);
            if !id.as_ref().is_some_and(|id| column.is_asked_for(id, &value)) {
                self.warn_of_stray(&value);
            }
            if let Some(id) = id {
                let print = self.shared.owner(row, &id)?;
                // The collation has changed, as it may when the server is upgraded.
                if statements.has_collation_keys()
                    && spellings.node(Fingerprint::of(&id)).is_some_and(|known| known != print)
                {
                    self.shared.forget_collation();
                }
                prints.push(print);
            }
            last = Some(value);
        }
        let next = last.filter(|_| rows.len() >= limit);
        if next.is_some() && next == after {
            return Err(Error::database("the scan cannot get past a node, so it would never end"));
        }
        Ok((prints, next.map(Cursor)))
    }

    fn index(&self) -> &str {
        &self.index
    }
}

impl<DB: Dialect> Shared<DB> {
    fn fingerprint(&self, id: Id<'_>) -> Option<Fingerprint> {
        let id = self.column.normal(id);
        let print = Fingerprint::of(&id);
        if !self.statements.has_collation_keys() {
            return Some(print);
        }
        self.spellings.node(print).or_else(|| self.column.values(&id).is_empty().then_some(print))
    }

    fn forget_collation(&self) {
        // A prepared statement may go on using the old one.
        self.for_check_ins.close_idle();
        self.spellings.forget_all();
    }

    /// The node whose row this is, given the id in it.
    fn owner(&self, row: &DB::Row, id: &Id<'_>) -> Result<Fingerprint, Error> {
        if !self.statements.has_collation_keys() {
            return Ok(Fingerprint::of(id));
        }
        of_collation_key(ending::<DB>(row, Ending::CollationKey)?)
    }
}

fn of_collation_key(key: Option<Value>) -> Result<Fingerprint, Error> {
    match key {
        Some(Value::Text(key)) => Ok(Fingerprint::of_collation_key(&key)),
        _ => Err(Error::database("the database gave no collation key for a node")),
    }
}

/// How long the engine will wait for the read that this task is making.
fn read_limit() -> Duration {
    READ_LIMIT.try_with(|limit| *limit).unwrap_or(defaults::DATABASE_TIMEOUT)
}

fn abandoned() -> Error {
    Error::new(ErrorKind::Overloaded, "the read was abandoned")
}

struct CheckIn {
    node: Fingerprint,
    values: Vec<Value>,
    limit: Duration,
}

/// Reads the rows of many nodes at once.
struct ReadRows<DB: Dialect>(Arc<Shared<DB>>);

impl<DB: Dialect> RoundTrip for ReadRows<DB> {
    type Request = CheckIn;
    type Reply = Vec<Arc<DB::Row>>;
    type Error = Error;

    async fn run(&self, check_ins: Vec<CheckIn>) -> Result<Vec<Self::Reply>, Error> {
        let Shared { column, statements, for_check_ins, .. } = &*self.0;
        let limit = check_ins.iter().map(|check_in| check_in.limit).max().unwrap_or_default();
        let nodes: Vec<_> = check_ins.iter().map(|check_in| check_in.node).collect();
        let values = check_ins.into_iter().flat_map(|check_in| check_in.values).collect();

        let mut rows = HashMap::<Option<Fingerprint>, Vec<_>>::new();
        for row in for_check_ins.fetch(&statements.check_in(values), limit).await? {
            if let Some(value) = ending::<DB>(&row, Ending::Node)? {
                let owner = column.id(&value).map(|id| self.0.owner(&row, &id)).transpose()?;
                rows.entry(owner).or_default().push(Arc::new(row));
            }
        }

        // The database matched a row to an id that we take for another, and any caller may own it.
        let asked: HashSet<_> = nodes.iter().copied().map(Some).collect();
        if rows.keys().any(|owner| !asked.contains(owner)) {
            self.0.forget_collation();
            return Err(Error::database(
                "the node column compares ids in another way than it seemed to at start-up",
            ));
        }
        Ok(nodes
            .into_iter()
            .map(|node| rows.get(&Some(node)).cloned().unwrap_or_default())
            .collect())
    }

    fn overloaded(&self) -> Error {
        abandoned()
    }
}

/// Asks the database which node each of many spellings is.
struct LookUp<DB: Dialect>(Arc<Shared<DB>>);

impl<DB: Dialect> RoundTrip for LookUp<DB> {
    type Request = (Vec<String>, Duration);
    type Reply = Vec<Fingerprint>;
    type Error = Error;

    async fn run(&self, requests: Vec<Self::Request>) -> Result<Vec<Self::Reply>, Error> {
        let Shared { statements, spellings, for_check_ins, .. } = &*self.0;
        let limit = requests.iter().map(|(_, limit)| *limit).max().unwrap_or_default();
        let ids = requests.iter().flat_map(|(ids, _)| ids).cloned().map(Value::Text).collect();
        let rows = for_check_ins.fetch(&statements.look_up(ids), limit).await?;
        let row = rows.first().ok_or_else(|| Error::database(sqlx::Error::RowNotFound))?;

        let (column, mut at) = (|at| DB::value(row, at).map_err(Error::database), 0);
        let mut node_of = |id: &String| {
            let (held, key) = (column(at)?, column(at + 1)?);
            at += 2;
            let spelling = Fingerprint::of(&Id::Text(id.into()));
            // MySQL writes `?` for a character that the column's set lacks. That is another node.
            let is_held = matches!(held,
                Some(Value::Text(held)) if held.trim_end_matches(' ') == id.trim_end_matches(' '));
            let node = if is_held { of_collation_key(key)? } else { spelling };
            spellings.remember(spelling, node);
            Ok(node)
        };
        requests.iter().map(|(ids, _)| ids.iter().map(&mut node_of).collect()).collect()
    }

    fn overloaded(&self) -> Error {
        abandoned()
    }

    fn weight((ids, _): &Self::Request) -> usize {
        ids.len()
    }
}
