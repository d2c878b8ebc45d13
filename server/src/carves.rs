//! Carves: fetching files from nodes.
//!
//! A carve is a query, with the same id, that tells each of its *targets* to pack the files into an
//! archive. A target answers with a *guid*, and makes an *upload* under that guid, block by block.
//! The answer and the upload may come in either order, to any instance. An answer is stored as
//! any query's result is, so `progress` matches the two whenever a carve is read, and once a minute.

mod answer;
mod archive;
mod blocks;
mod clearing;
mod decoder;
mod left_out;
mod limits;
mod members;
mod progress;
mod request;
mod scoped;
mod seal;
mod search;
mod statements;
mod stopping;
mod together;
mod turns;
mod upload;

use std::sync::Arc;

pub(crate) use archive::Archive;
pub(crate) use blocks::Block;
pub(crate) use decoder::Decoder;
use dispatch_queries::{
    Error, ErrorKind, NewQuery, NodeId, QueryId,
    tables::{Tables, Transaction},
};
use left_out::Omissions;
pub(crate) use limits::{BLOCK_BYTES, CarveArgs};
pub(crate) use request::Wanted;
pub(crate) use scoped::ScopedCarves;
pub(crate) use statements::carves::{Carve, Finished};
use statements::{carves, targets};
use together::{Together, together};
use tokio::sync::{Mutex, Semaphore};
use turns::{Spacing, Turns};
pub(crate) use upload::{Announcement, Rejected};

use crate::{access::Signature, services::Services, wire::carves::CarveState};

/// Archives that are read through at once.
const SEALERS: usize = 2;
const TARGETS_PER_INSERT: usize = 50_000;

#[derive(Clone)]
pub(crate) struct Carves {
    services: Services,
    tables: Tables,
    limits: limits::Limits,
    in_flight: Arc<InFlight>,
}

/// The work that this instance has under way, for all its requests.
struct InFlight {
    turns: Turns,
    spacing: Spacing,
    starts: Together<upload::Start>,
    blocks: Together<blocks::NewBlock>,
    seals: Together<seal::Seal>,
    sealers: Semaphore,
    sealing_the_rest: Mutex<()>,
    /// Whether SQLite's log may hold bytes of an archive that has been deleted.
    has_log_to_empty: Mutex<bool>,
}

/// How a carve stands on one node.
pub(crate) struct Target {
    pub(crate) node: NodeId,
    pub(crate) state: CarveState,
    pub(crate) cause: Option<String>,
    /// The size of its archive, and how much of that has come.
    pub(crate) bytes: Option<(u64, u64)>,
    pub(crate) sha256: Option<[u8; 32]>,
    pub(crate) omissions: Omissions,
}

impl Carves {
    /// `buffer_share` is the most of the server's buffer that one request may hold.
    pub(crate) fn new(services: Services, args: &CarveArgs, buffer_share: usize) -> Self {
        let tables = Tables::of(services.queries.store());
        let limits = args.limits(buffer_share);
        let in_flight = Arc::new(InFlight {
            turns: Turns::new(tables.clone(), limits),
            spacing: Spacing::new(limits.uploads),
            starts: together(&tables),
            blocks: together(&tables),
            seals: together(&tables),
            sealers: Semaphore::new(SEALERS),
            sealing_the_rest: Mutex::new(()),
            // The last process may have stopped before it could.
            has_log_to_empty: Mutex::new(true),
        });
        Self { services, tables, limits, in_flight }
    }

    /// What a carve's query asks.
    pub(crate) fn sql(&self, wanted: &Wanted) -> String {
        search::sql(wanted, self.limits.archive_bytes)
    }

    /// Creates a carve and its query, both or neither, as the last step of `transaction`.
    /// `query` has the [SQL](Self::sql) of `wanted`.
    pub(crate) async fn create(
        &self,
        mut transaction: Transaction<'_>,
        id: QueryId,
        wanted: &Wanted,
        query: &NewQuery,
        nodes: &[NodeId],
        signature: &Signature,
    ) -> Result<Carve, Error> {
        let running = carves::count_running(&mut transaction).await?;
        if running >= limits::RUNNING_CARVES {
            let cause = format!(
                "{} carves are running, which is the limit: wait, or cancel one",
                limits::RUNNING_CARVES
            );
            return Err(Error::new(ErrorKind::Overloaded, cause));
        }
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
    async fn targets(&self, id: QueryId, which: targets::Which<'_>) -> Result<Vec<Target>, Error> {
        let carve = self.get(id).await?;
        let read = async || targets::read(&mut self.tables.read().await?, carve.seq, &which).await;
        let targets = read().await?;
        // A release without seals left them so.
        if targets.iter().any(|it| it.state == CarveState::Done && it.sha256.is_none()) {
            self.seal_the_rest_soon().await;
            return read().await;
        }
        Ok(targets)
    }

    async fn stored(&self, id: QueryId) -> Result<Carve, Error> {
        let carve = carves::find(&mut self.tables.read().await?, id).await?;
        carve.ok_or_else(|| no_such_carve(id))
    }
}

fn no_such_carve(id: QueryId) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no carve {id}"))
}
