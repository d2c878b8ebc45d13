//! How many nodes have each value of some columns, in one pass over a query's results.

mod counts;
mod rows;
mod tally;

use std::{sync::Arc, time::SystemTime};

pub use counts::{Counts, Coverage, ValueCount};
use futures_util::future::try_join;
use tally::Tally;

use super::{
    SqlStore,
    database::Purpose,
    operations::{counting::NodeRows, queries::Progress},
    scoped::Members,
    status::no_such_query,
};
use crate::{Cursor, Error, ErrorKind, NodeId, Page, PageRequest, QueryId, validate};

/// The most results that one statement reads, and the most bytes unless it reads only one.
const LONGEST_RUN: i64 = 8_192;
const RUN_BYTES: u64 = 4 << 20;

/// Which columns of a query's results to count by.
///
/// Names and values are compared exactly. A value that is not a string counts as its JSON, and null
/// as the empty text, which is how osquery sends it.
///
/// ```
/// let releases = dispatch_queries::CountBy::columns(["name", "version"]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct CountBy {
    columns: Arc<[String]>,
}

impl CountBy {
    /// The most columns in one count.
    pub const MAX_COLUMNS: usize = 16;
    /// The most distinct values that a count holds. It meets them in the order of the results.
    pub const MAX_VALUES: usize = 100_000;
    /// The most text that those values hold between them: 16 MiB.
    pub const MAX_VALUE_BYTES: usize = 16 << 20;

    /// With several, each combination of their values is counted.
    pub fn columns(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: names.into_iter().map(Into::into).collect() }
    }

    fn validate(&self) -> Result<(), Error> {
        let kind = ErrorKind::InvalidInput;
        validate::range(kind, "the number of columns", self.columns.len(), 1..=Self::MAX_COLUMNS)?;
        for (place, name) in self.columns.iter().enumerate() {
            validate::text(kind, "a column's name", name, 1 << 10)?;
            if self.columns[..place].contains(name) {
                return Err(Error::new(kind, format!("the column {name:?} is given twice")));
            }
        }
        Ok(())
    }
}

/// A node that has some values, and in how many rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueHolder {
    ordinal: i64,
    node: NodeId,
    answered_at: SystemTime,
    rows: u64,
}

impl ValueHolder {
    /// The node.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// When its answer was stored.
    pub fn answered_at(&self) -> SystemTime {
        self.answered_at
    }

    /// How many of its rows have the values.
    pub fn rows(&self) -> u64 {
        self.rows
    }
}

impl SqlStore {
    /// Counts the nodes and the rows that have each value, over the results that have come so far.
    ///
    /// Beyond a few pages of results, its memory grows only with the distinct values, up to
    /// [`CountBy::MAX_VALUES`] and [`CountBy::MAX_VALUE_BYTES`]. Later values are left out, and their
    /// nodes are [`truncated`](Coverage::truncated). Every count that is given is exact, and each row
    /// is in one of them or in [`Counts::rows_not_counted`].
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound); [`InvalidInput`](ErrorKind::InvalidInput) for no column,
    /// too many, or one that is blank or given twice; or a database failure.
    pub async fn count_by(&self, id: QueryId, by: &CountBy) -> Result<Counts, Error> {
        let mut scan = Scan::start(self, id, by, 0).await?;
        let mut tally = Tally::new(Arc::clone(&by.columns));
        let mut run = scan.next_run().await?;
        while let Some(results) = run {
            // While these are counted, the next are read.
            let counting = off_the_runtime(move || tally.with(&results));
            (tally, run) = try_join(counting, scan.next_run()).await?;
        }
        let expected = scan.expected().await?;
        scan.finish().await?;
        let read_to = Cursor(scan.after);
        off_the_runtime(move || Ok(tally.into_counts(expected, read_to))).await
    }

    /// A page of the nodes that have these values, one for each column, in the order of the results.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for another number of values or a limit out of
    /// range, and those of [`count_by`](Self::count_by).
    pub async fn nodes_with_values(
        &self,
        id: QueryId,
        by: &CountBy,
        values: &[impl AsRef<str> + Sync],
        request: PageRequest,
    ) -> Result<Page<ValueHolder>, Error> {
        if values.len() != by.columns.len() {
            return Err(Error::new(ErrorKind::InvalidInput, "give one value for each column"));
        }
        let values: Arc<[String]> = values.iter().map(|it| it.as_ref().to_owned()).collect();
        let to_fetch = request.items_to_fetch()?;
        let mut scan = Scan::start(self, id, by, request.start().unwrap_or(0).max(0)).await?;
        let mut found = Vec::new();
        while found.len() < to_fetch
            && let Some(results) = scan.next_run().await?
        {
            let columns = Arc::clone(&by.columns);
            let values = Arc::clone(&values);
            found.extend(off_the_runtime(move || holders(&results, &columns, &values)).await?);
        }
        scan.finish().await?;
        Ok(request.page(found, |holder| holder.ordinal))
    }
}

fn holders(
    results: &[NodeRows],
    columns: &[String],
    values: &[String],
) -> Result<Vec<ValueHolder>, Error> {
    let mut holders = Vec::new();
    for &NodeRows { ordinal, node, answered_at, ref json } in results {
        let Some(json) = json else { continue };
        let mut rows = 0;
        rows::each(json, columns, |cells| {
            let has = |(cell, value): (&rows::Cell, &String)| cell.as_deref() == Some(&**value);
            rows += u64::from(cells.iter().zip(values).all(has));
        })?;
        if rows > 0 {
            holders.push(ValueHolder { ordinal, node, answered_at, rows });
        }
    }
    Ok(holders)
}

async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::database)?
}

/// A pass over the results that a query had at its start.
struct Scan<'a> {
    store: &'a SqlStore,
    id: QueryId,
    query: Progress,
    /// The only nodes to take.
    members: Members,
    /// The ordinal of the last result that was read.
    after: i64,
    run_length: i64,
}

impl<'a> Scan<'a> {
    async fn start(
        store: &'a SqlStore,
        id: QueryId,
        by: &CountBy,
        after: i64,
    ) -> Result<Self, Error> {
        by.validate()?;
        let mut connection = store.db.connection(Purpose::Read).await?;
        let query = connection.query_progress(id).await?.ok_or_else(|| no_such_query(id))?;
        connection.check_visible(&store.scope, id).await?;
        let members = connection.members(&store.scope).await?;
        Ok(Self { store, id, query, members, after, run_length: LONGEST_RUN })
    }

    async fn next_run(&mut self) -> Result<Option<Vec<NodeRows>>, Error> {
        if self.after >= self.query.answered {
            return Ok(None);
        }
        let mut connection = self.store.db.connection(Purpose::Read).await?;
        let mut length = self.run_length;
        let mut bytes = connection.bytes_in_run(&self.query, self.after, length).await?;
        while bytes > RUN_BYTES && length > 1 {
            length /= 2;
            bytes = connection.bytes_in_run(&self.query, self.after, length).await?;
        }
        self.run_length = if bytes < RUN_BYTES / 2 { LONGEST_RUN.min(length * 2) } else { length };

        let up_to = self.query.answered.min(self.after + length);
        let mut results = connection.rows_between(self.query.seq, self.after, up_to).await?;
        self.after = up_to;
        results.retain(|result| self.members.has(result.node));
        Ok(Some(results))
    }

    /// How many of the query's nodes it would take, had they all answered.
    async fn expected(&self) -> Result<u64, Error> {
        if self.store.scope.is_all() {
            return Ok(self.query.expected);
        }
        Ok(self.store.status(self.id).await?.expected())
    }

    /// A purge may have begun to delete the results, and what is left must not pass for all.
    async fn finish(&self) -> Result<(), Error> {
        let seq = self.store.db.connection(Purpose::Read).await?.query_seq(self.id).await?;
        seq.map(drop).ok_or_else(|| no_such_query(self.id))
    }
}
