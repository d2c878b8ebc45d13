//! Carves: fetching files from nodes.
//!
//! A carve is a query, with the same id, that tells each of its *targets* to pack the files into an
//! archive. A target answers with a *guid*, and makes an *upload* under that guid, block by block.
//! The answer and the upload may come in either order, to any instance. An answer is stored as
//! any query's result is, so `progress` matches the two whenever a carve is read, and once a minute.

mod archive;
mod clearing;
mod decoder;
mod limits;
mod progress;
mod request;
mod statements;
mod upload;

use std::sync::Arc;

pub(crate) use archive::Archive;
pub(crate) use decoder::Decoder;
use dispatch_queries::{Error, ErrorKind, NewQuery, NodeId, QueryId, tables::Tables};
pub(crate) use limits::{BLOCK_BYTES, CarveArgs};
pub(crate) use request::Wanted;
pub(crate) use statements::carves::{Carve, Finished};
use statements::{carves, targets};
use tokio::sync::Semaphore;
pub(crate) use upload::{Announcement, Block, Rejected};

use crate::{access::Signature, services::Services, wire::carves::CarveState};

/// Uploads that write at once. A fleet begins its uploads on the same second, and must not take
/// every connection, or every turn at SQLite's one writer, from the results of queries.
const WRITERS: usize = 2;
const TARGETS_PER_INSERT: usize = 50_000;

#[derive(Clone, Debug)]
pub(crate) struct Carves {
    services: Services,
    tables: Tables,
    limits: limits::Limits,
    writers: Arc<Semaphore>,
}

/// How a carve stands on one node.
pub(crate) struct Target {
    pub(crate) node: NodeId,
    pub(crate) state: CarveState,
    pub(crate) cause: Option<String>,
    /// The size of its archive, and how much of that has come.
    pub(crate) bytes: Option<(u64, u64)>,
}

impl Carves {
    /// `buffer_share` is the most of the server's buffer that one request may hold.
    pub(crate) fn new(services: Services, args: &CarveArgs, buffer_share: usize) -> Self {
        let tables = Tables::of(services.queries.store());
        let limits = args.limits(buffer_share);
        Self { services, tables, limits, writers: Arc::new(Semaphore::new(WRITERS)) }
    }

    /// Creates a carve and its query, both or neither. `query` has the SQL of `wanted`.
    pub(crate) async fn create(
        &self,
        wanted: &Wanted,
        query: &NewQuery,
        nodes: &[NodeId],
        signature: &Signature,
    ) -> Result<Carve, Error> {
        let running = carves::count_running(&mut self.tables.read().await?).await?;
        if running >= limits::RUNNING_CARVES {
            let cause = format!(
                "{} carves are running, which is the limit: wait, or cancel the query of one",
                limits::RUNNING_CARVES
            );
            return Err(Error::new(ErrorKind::Overloaded, cause));
        }
        let id = QueryId::unique();
        let mut transaction = self.tables.begin().await?;
        let carve = carves::insert(&mut transaction, id, wanted, query, nodes.len()).await?;
        for nodes in nodes.chunks(TARGETS_PER_INSERT) {
            targets::insert(&mut transaction, carve.seq, nodes).await?;
        }
        signature.store(&mut transaction, id, nodes.len()).await?;
        self.services.queries.create_and_commit(transaction, id, query, nodes).await?;
        Ok(carve)
    }

    pub(crate) async fn get(&self, id: QueryId) -> Result<Carve, Error> {
        self.up_to_date(self.stored(id).await?).await
    }

    /// Newest first.
    pub(crate) async fn list(
        &self,
        before: Option<i64>,
        limit: usize,
    ) -> Result<Vec<Carve>, Error> {
        let before = before.unwrap_or(i64::MAX);
        let stored = carves::before(&mut self.tables.read().await?, before, limit).await?;
        let mut carves = Vec::new();
        for carve in stored {
            carves.push(self.up_to_date(carve).await?);
        }
        Ok(carves)
    }

    /// In order of node.
    pub(crate) async fn targets(
        &self,
        id: QueryId,
        after: Option<i64>,
        limit: usize,
    ) -> Result<Vec<Target>, Error> {
        let carve = self.get(id).await?;
        let after = after.unwrap_or(i64::MIN);
        targets::after(&mut self.tables.read().await?, carve.seq, after, limit).await
    }

    async fn stored(&self, id: QueryId) -> Result<Carve, Error> {
        let carve = carves::find(&mut self.tables.read().await?, id).await?;
        carve.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("there is no carve {id}")))
    }
}
