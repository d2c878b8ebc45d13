//! Handing a carve to only as many nodes at a time as can upload together.
//!
//! Every agent that has run a carve's query begins its upload on the next whole minute, and gives
//! up within a minute if it is not served. So the place to slow a fleet down is before it is asked.
//! A node's *turn* lasts from the check-in that gives it the query until its upload ends. Turns are
//! kept in the database, so all instances share one [`Window`].

mod spacing;
mod window;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use dispatch_merge::{Limits, Merger, RoundTrip};
use dispatch_queries::{Error, ErrorKind, NodeId, PendingQuery, QueryId, tables::Tables};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

pub(super) use self::spacing::Spacing;
use self::window::{Decision, Window};
use super::{
    Carves, limits, search,
    statements::{carves, turns, uploads},
};
use crate::{limits::AGENT_TIME, telemetry::throttled_warning};

/// How long a window that was found full is believed to be.
const FULL_FOR: Duration = Duration::from_millis(250);
/// How long a check-in waits to learn of its turn. Its other queries wait with it.
const PATIENCE: Duration = Duration::from_secs(3);
const MERGING: Limits = Limits { lanes: 1, merged: 1_000, queued: 16_384 };

pub(super) struct Turns {
    asking: Merger<Granter>,
    latest: Arc<Mutex<Option<Sighting>>>,
    settling: Arc<tokio::sync::Mutex<()>>,
}

/// The window as this instance last saw it.
struct Sighting {
    at: Instant,
    /// The carves that had no room.
    full: HashSet<QueryId>,
    /// The nodes and the carves that had turns.
    nodes: HashSet<NodeId>,
    carves: Vec<QueryId>,
}

impl Turns {
    pub(super) fn new(tables: Tables, limits: limits::Limits) -> Self {
        let latest = Arc::default();
        let granter = Granter { tables, limits, latest: Arc::clone(&latest) };
        Self { asking: Merger::new(granter, MERGING), latest, settling: Arc::default() }
    }

    /// The carves among these whose turn has not come.
    async fn waiting(&self, node: NodeId, pending: &[PendingQuery]) -> Vec<QueryId> {
        let to_run = pending.iter().filter(|query| !query.is_recall() && !query.is_hopeless());
        let carves = to_run.filter(|query| search::is_carve(query.sql()));
        let mut carves: Vec<_> = carves.map(PendingQuery::id).collect();
        if !carves.is_empty() {
            let granted = self.granted(node, &carves).await;
            carves.retain(|carve| !granted.contains(carve));
        }
        carves
    }

    /// Those of the carves that the node may be given now.
    async fn granted(&self, node: NodeId, carves: &[QueryId]) -> Vec<QueryId> {
        let is_full = |seen: &Sighting| {
            seen.at.elapsed() < FULL_FOR
                && !seen.nodes.contains(&node)
                && carves.iter().all(|carve| seen.full.contains(carve))
        };
        if self.latest.lock().as_ref().is_some_and(is_full) {
            return Vec::new();
        }
        let granted = timeout(PATIENCE, self.asking.call((node, carves.to_vec()))).await;
        granted.unwrap_or_else(|_| Err(late())).unwrap_or_else(|error| {
            throttled_warning!(%error, node = node.get(), "cannot give a node its turn at a carve");
            Vec::new()
        })
    }
}

fn late() -> Error {
    Error::new(ErrorKind::Timeout, "it did not say whose turn it is")
}

impl Carves {
    /// Takes out the carves that the node must wait for, and returns whether there were any.
    pub(crate) async fn hold_back(
        &self,
        node: NodeId,
        pending: &mut Vec<PendingQuery>,
    ) -> Result<bool, Error> {
        let mut held = Vec::new();
        loop {
            let waiting = self.in_flight.turns.waiting(node, pending).await;
            if waiting.is_empty() {
                return Ok(!held.is_empty());
            }
            self.read_answers_soon();
            pending.retain(|query| !waiting.contains(&query.id()));
            if !pending.is_empty() {
                return Ok(true);
            }
            // A check-in loads only its first queries, and the others must not wait for these.
            held.extend(waiting);
            *pending = self.services.queries.store().pending_except(node, &held).await?;
        }
    }

    /// An answer may end a turn, or show that the carve is light, but only once it has been read.
    fn read_answers_soon(&self) {
        let turns = &self.in_flight.turns;
        let Ok(only_one) = Arc::clone(&turns.settling).try_lock_owned() else { return };
        let ids = turns.latest.lock().as_ref().map(|seen| seen.carves.clone());
        let carves = self.clone();
        tokio::spawn(async move {
            for id in ids.unwrap_or_default() {
                // A database that fails here fails the next turn too, which says so.
                _ = timeout(AGENT_TIME, carves.get(id)).await;
            }
            sleep(FULL_FOR).await;
            drop(only_one);
        });
    }
}

struct Granter {
    tables: Tables,
    limits: limits::Limits,
    latest: Arc<Mutex<Option<Sighting>>>,
}

type Ask = (NodeId, Vec<QueryId>);

impl Granter {
    async fn grant(&self, asks: Vec<Ask>) -> Result<Vec<Vec<QueryId>>, Error> {
        let mut db = self.tables.begin().await?;
        uploads::reserve(&mut db, 0).await?;
        let running = turns::running(&mut db).await?;
        let mut window = Window::new(self.limits.uploads, running, turns::open(&mut db).await?);

        let mut replies = Vec::new();
        let mut new_turns = BTreeMap::<_, Vec<_>>::new();
        let mut full = HashSet::new();
        for (node, mut ids) in asks {
            ids.retain(|&id| match window.ask(node, id) {
                Decision::Granted(carve) => {
                    new_turns.entry(carve).or_default().push(node);
                    true
                }
                Decision::NeedsNoTurn => true,
                Decision::NodeIsBusy => false,
                Decision::Full => {
                    full.insert(id);
                    false
                }
            });
            replies.push(ids);
        }
        for (carve, nodes) in new_turns {
            carves::lock_row(&mut db, carve).await?;
            turns::begin(&mut db, carve, &nodes, self.limits.timeout).await?;
        }
        db.commit().await?;

        let nodes = window.nodes().collect();
        let carves = window.carves().collect();
        *self.latest.lock() = Some(Sighting { at: Instant::now(), full, nodes, carves });
        Ok(replies)
    }
}

impl RoundTrip for Granter {
    type Request = Ask;
    type Reply = Vec<QueryId>;
    type Error = Error;

    async fn run(&self, asks: Vec<Ask>) -> Result<Vec<Vec<QueryId>>, Error> {
        timeout(AGENT_TIME, self.grant(asks)).await.map_err(|_| late())?
    }

    fn overloaded(&self) -> Error {
        Error::new(ErrorKind::Overloaded, "too many nodes are asking for their turn")
    }
}
