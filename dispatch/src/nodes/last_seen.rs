//! When each node last used its key: noted in memory, and written in batches.
//!
//! Every sighting is written once a period. One that is far ahead of the last that this registry
//! wrote, as when a laptop wakes, does not wait for that. So the stored time of a node that is
//! checking in is never more than [two periods](LastSeen::greatest_lag) behind, on any instance.
//!
//! The time at which a node's details were found unchanged goes along, and so costs no statement.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    Error, Node, NodeId, defaults,
    sql::{
        database::{Database, Purpose},
        operations::sightings::Sighting,
    },
    task::{Outage, Restarts},
};

/// How often in a period to look for nodes that are back. If there is none, it costs no statement.
const LOOKS: u32 = 10;
const NODES_AT_A_TIME: usize = 50_000;

pub(super) struct LastSeen {
    db: Arc<Database>,
    period: Duration,
    recent: Mutex<HashMap<NodeId, Seen>>,
}

#[derive(Clone, Copy)]
struct Seen {
    at: Instant,
    /// The latest `at` that the database has been given.
    written: Option<Instant>,
    details_read_at: Option<SystemTime>,
}

impl Seen {
    fn leads_by(self, lead: Duration) -> bool {
        self.written.is_none_or(|written| self.at > written + lead)
    }
}

impl LastSeen {
    pub(super) fn new(db: Arc<Database>, period: Duration) -> Self {
        Self { db, period, recent: Mutex::default() }
    }

    pub(super) fn record(&self, node: NodeId, at: Instant) {
        let first = Seen { at, written: None, details_read_at: None };
        self.recent.lock().entry(node).or_insert(first).at = at;
    }

    /// Notes that a node has just sent the details that are stored, which is also a sighting.
    pub(super) fn record_reading(&self, node: NodeId) {
        let at = Instant::now();
        let mut recent = self.recent.lock();
        let seen = recent.entry(node).or_insert(Seen { at, written: None, details_read_at: None });
        seen.at = at;
        seen.details_read_at = Some(SystemTime::now());
    }

    /// Adds the readings that may not have been written yet.
    pub(super) fn add_readings(&self, nodes: &mut [Node]) {
        let recent = self.recent.lock();
        for node in nodes {
            if let Some(time) = recent.get(&node.id).and_then(|seen| seen.details_read_at) {
                node.details_read_at = node.details_read_at.max(time);
            }
        }
    }

    /// Those of these nodes that are sure not to have been seen for this long, in ascending order.
    pub(super) async fn unseen_among(
        &self,
        nodes: &[NodeId],
        time: Duration,
    ) -> Result<Vec<NodeId>, Error> {
        let mut connection = self.db.connection(Purpose::Read).await?;
        let mut unseen = Vec::new();
        for nodes in nodes.chunks(NODES_AT_A_TIME) {
            let mut stale = connection.last_seen_before(nodes, time + self.greatest_lag()).await?;
            let recent = self.recent.lock();
            let now = Instant::now();
            stale.retain(|node| recent.get(node).is_none_or(|seen| now - seen.at > time));
            unseen.extend(stale);
        }
        unseen.sort_unstable();
        Ok(unseen)
    }

    /// Whether this registry has itself seen one of these nodes within this time.
    pub(super) fn has_any_within(&self, nodes: &[NodeId], time: Duration) -> bool {
        let now = Instant::now();
        // A few at a time, since every check-in needs the lock.
        nodes.chunks(256).any(|nodes| {
            let recent = self.recent.lock();
            nodes.iter().any(|node| recent.get(node).is_some_and(|seen| now - seen.at <= time))
        })
    }

    /// Whether this registry has seen the node since this time, and has yet to write that.
    pub(super) fn has_unwritten_since(&self, node: NodeId, time: SystemTime) -> bool {
        let Ok(age) = time.elapsed() else { return false };
        let seen = self.recent.lock().get(&node).copied();
        seen.is_some_and(|seen| seen.leads_by(Duration::ZERO) && seen.at.elapsed() <= age)
    }

    /// Every instance sees a node that polls through a balancer. One write is enough.
    fn least_advance(&self) -> Duration {
        self.period / 2
    }

    /// A sighting that leads by more than this is of a node that is back.
    fn greatest_lead(&self) -> Duration {
        self.period * 3 / 2
    }

    pub(super) fn greatest_lag(&self) -> Duration {
        self.greatest_lead() + self.least_advance()
    }

    pub(super) async fn keep_writing(self: Arc<Self>, restarts: Restarts) {
        let outage = Outage::new("writing last_seen");
        for look in (1..=LOOKS).cycle() {
            sleep(self.period / LOOKS).await;
            let sightings = if look == LOOKS {
                self.forget_old();
                self.leading_by(Duration::ZERO)
            } else {
                self.leading_by(self.greatest_lead())
            };
            if !sightings.is_empty() {
                let write = self.write(&sightings, self.least_advance());
                restarts.despite_panic(async { outage.observe(write.await) }).await;
            }
        }
    }

    pub(super) async fn write_all(&self) -> Result<(), Error> {
        self.write(&self.leading_by(Duration::ZERO), Duration::ZERO).await
    }

    /// Forgets each node that will count as back anyway, and has nothing left to write.
    fn forget_old(&self) {
        let now = Instant::now();
        let age = self.greatest_lead();
        self.recent.lock().retain(|_, seen| now - seen.at <= age || seen.leads_by(Duration::ZERO));
    }

    /// In order of node.
    fn leading_by(&self, lead: Duration) -> Vec<(NodeId, Seen)> {
        let due = |(&node, seen): (&NodeId, &Seen)| seen.leads_by(lead).then_some((node, *seen));
        let mut sightings: Vec<_> = self.recent.lock().iter().filter_map(due).collect();
        sightings.sort_unstable_by_key(|&(node, _)| node);
        sightings
    }

    /// Writes each time that is more than `least_advance` later than the stored one.
    async fn write(
        &self,
        sightings: &[(NodeId, Seen)],
        least_advance: Duration,
    ) -> Result<(), Error> {
        for page in sightings.chunks(defaults::PAGE_SIZE) {
            self.write_page(page, least_advance).await?;
            let mut recent = self.recent.lock();
            for &(node, Seen { at, .. }) in page {
                recent.entry(node).and_modify(|seen| seen.written = Some(at));
            }
        }
        Ok(())
    }

    async fn write_page(
        &self,
        page: &[(NodeId, Seen)],
        least_advance: Duration,
    ) -> Result<(), Error> {
        let mut transaction = self.db.begin().await?;
        let now = Instant::now();
        let sighting = |&(node, seen): &(NodeId, Seen)| Sighting {
            node,
            ago: now - seen.at,
            read_ago: seen.details_read_at.map(|time| time.elapsed().unwrap_or_default()),
        };
        let sightings: Vec<_> = page.iter().map(sighting).collect();
        transaction.write_last_seen(&sightings, least_advance).await?;
        transaction.commit().await
    }
}
