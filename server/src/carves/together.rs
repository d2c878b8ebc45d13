//! Writes that share a commit with those that arrive at the same time.
//!
//! A fleet's uploads make hundreds of writes a second, and a disk may manage far fewer commits.
//! Each kind has few transactions at once, and short ones, so that it never takes every connection,
//! or every turn at SQLite's one writer, from the other kinds or from the results of queries.

use std::marker::PhantomData;

use dispatch_merge::{Limits, Merger, RoundTrip};
use dispatch_queries::{
    Error, ErrorKind,
    tables::{Connection, Tables},
};
use tokio::time::timeout;

use crate::limits::{MIB, REQUEST_TIME};

/// What a write's statements cost, in bytes that would take as long to store.
const OVERHEAD: usize = 16 << 10;

pub(super) trait Write: Send + 'static {
    type Outcome: Send;
    /// How many transactions may be open at once.
    const LANES: usize = 1;
    /// Whether it may use the last room on the disk.
    const IS_CLEARING: bool = false;

    /// Every transaction makes its writes in this order, so that two cannot deadlock.
    fn rank(&self) -> i64;

    fn bytes(&self) -> usize {
        0
    }

    fn make(
        self,
        db: &mut Connection<'_>,
    ) -> impl Future<Output = Result<Self::Outcome, Error>> + Send;
}

pub(super) type Together<W> = Merger<Commit<W>>;

pub(super) fn together<W: Write>(tables: &Tables) -> Together<W> {
    let limits = Limits { lanes: W::LANES, merged: MIB, queued: 16_384 };
    Merger::new(Commit { tables: tables.clone(), writes: PhantomData }, limits)
}

pub(super) struct Commit<W> {
    tables: Tables,
    writes: PhantomData<fn(W)>,
}

impl<W: Write> Commit<W> {
    async fn commit(&self, writes: Vec<W>) -> Result<Vec<W::Outcome>, Error> {
        let mut writes: Vec<_> = writes.into_iter().enumerate().collect();
        writes.sort_by_key(|(_, write)| write.rank());
        let mut db = match W::IS_CLEARING {
            true => self.tables.begin_clearing().await?,
            false => self.tables.begin().await?,
        };
        let mut outcomes = Vec::new();
        for (index, write) in writes {
            outcomes.push((index, write.make(&mut db).await?));
        }
        db.commit().await?;
        outcomes.sort_by_key(|&(index, _)| index);
        Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
    }
}

impl<W: Write> RoundTrip for Commit<W> {
    type Request = W;
    type Reply = W::Outcome;
    type Error = Error;

    async fn run(&self, writes: Vec<W>) -> Result<Vec<W::Outcome>, Error> {
        let late = |_| Error::new(ErrorKind::Timeout, "it did not store part of an upload");
        timeout(REQUEST_TIME, self.commit(writes)).await.map_err(late)?
    }

    fn overloaded(&self) -> Error {
        Error::new(ErrorKind::Overloaded, "too many uploads are waiting for the database")
    }

    fn weight(write: &W) -> usize {
        write.bytes() + OVERHEAD
    }
}
