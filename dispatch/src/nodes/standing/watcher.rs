//! Matching the standing queries again whenever the registry's follower finds a new version.
//!
//! Every enrolment, change of a name or a tag, and create of a standing query makes one in its own
//! commit. So whichever of a create and a change commits second, a pass follows that sees both. Adding
//! a node twice does nothing, so instances need no leader.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    mem,
    time::Duration,
};

use tokio::{
    task::yield_now,
    time::{Instant, sleep},
};

use crate::{
    DispatchCache, Error, ErrorKind, NodeId, NodeRegistry, Queries, QueryId, SqlStore, TagHolders,
    Target, defaults,
    nodes::target::Fleet,
    sql::{
        database::Purpose,
        operations::{changes::Version, queries::Seq, standing::StandingQuery},
    },
    task::{Outage, Restarts, within},
};

/// How often to look in memory for a reason to make a pass.
const LOOK_EVERY: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// Frees a pass from a database that never answers.
const PASS_TIME: Duration = Duration::from_secs(120);

pub(super) struct Watcher<C> {
    queries: Queries<C, SqlStore>,
    registry: NodeRegistry,
    watched: BTreeMap<Seq, Watched>,
    /// What the last pass began with, if it succeeded.
    version: Option<Version>,
    listed_at: Instant,
    tags: Option<TagHolders>,
}

struct Watched {
    id: QueryId,
    target: Target,
    /// Nodes that are known to be targets, in ascending order. One that stops matching is forgotten,
    /// since a restore may have taken its link, or given its id to another.
    asked: Vec<NodeId>,
    /// Those that match, but have not been seen recently enough.
    unseen: Vec<NodeId>,
    /// It has at least so many targets. Only a restore leaves it with fewer.
    expected: u64,
}

impl<C: DispatchCache> Watcher<C> {
    pub(super) fn new(queries: Queries<C, SqlStore>, registry: NodeRegistry) -> Self {
        Self {
            queries,
            registry,
            watched: BTreeMap::new(),
            version: None,
            listed_at: Instant::now(),
            tags: None,
        }
    }

    pub(super) async fn run(mut self) {
        let outage = Outage::new("giving standing queries to new nodes");
        let restarts = Restarts::of("standing_queries");
        while !self.queries.is_shut_down() {
            let turn = async { outage.observe(within(PASS_TIME, self.turn()).await) };
            let has_succeeded = matches!(restarts.despite_panic(turn).await, Some(Ok(())));
            sleep(if has_succeeded { LOOK_EVERY } else { RETRY_AFTER }).await;
        }
    }

    async fn turn(&mut self) -> Result<(), Error> {
        let Some(version) = self.registry.0.keyring.version(Instant::now()) else { return Ok(()) };
        let is_back = |query: &Watched| self.registry.has_seen_any(&query.target, &query.unseen);
        let has_changed = self.version != Some(version) || self.watched.values().any(is_back);
        let is_due = !self.watched.is_empty() && self.listed_at.elapsed() >= defaults::HEAL_WITHIN;
        if !has_changed && !is_due {
            return Ok(());
        }

        self.version = None;
        let has_new = self.list().await?;
        if self.watched.is_empty() {
            self.tags = None;
        } else if has_changed || has_new {
            self.pass().await?;
        }
        self.version = Some(version);
        Ok(())
    }

    /// Watches the queries that stand now, and no others. Returns whether any is new.
    async fn list(&mut self) -> Result<bool, Error> {
        let db = &self.queries.store().db;
        let standing = db.connection(Purpose::Read).await?.standing_queries().await?;
        self.listed_at = Instant::now();
        let mut earlier = mem::take(&mut self.watched);
        let mut new = Vec::new();
        for query in standing {
            match earlier.entry(query.seq) {
                Entry::Occupied(known) if known.get().is_still(&query) => {
                    let known = Watched { expected: query.expected, ..known.remove() };
                    self.watched.insert(query.seq, known);
                }
                _ => new.push(query),
            }
        }
        for query in &new {
            let watched = Watched::read(self.queries.store(), query).await?;
            self.watched.insert(query.seq, watched);
        }
        Ok(!new.is_empty())
    }

    /// A query that fails does not hold up the others.
    async fn pass(&mut self) -> Result<(), Error> {
        let targets: Vec<_> = self.watched.values().map(|query| &query.target).collect();
        let fleet = self.registry.fleet(&targets, self.tags.as_ref()).await?;
        let mut outcome = Ok(());
        for query in self.watched.values_mut() {
            outcome = outcome.and(query.add_new_nodes(&self.queries, &self.registry, &fleet).await);
            yield_now().await;
        }
        self.tags = Some(fleet.tags);
        outcome
    }
}

impl Watched {
    async fn read(store: &SqlStore, query: &StandingQuery) -> Result<Self, Error> {
        let stored = store.db.connection(Purpose::Read).await?.standing_target(query.seq).await?;
        let targets = store.targets(query.id).await?;
        Ok(Self {
            id: query.id,
            target: Target::from_stored(&stored)?,
            asked: targets.iter().map(|target| target.node()).collect(),
            unseen: Vec::new(),
            expected: targets.len() as u64,
        })
    }

    fn is_still(&self, query: &StandingQuery) -> bool {
        self.id == query.id && self.expected <= query.expected
    }

    async fn add_new_nodes<C: DispatchCache>(
        &mut self,
        queries: &Queries<C, SqlStore>,
        registry: &NodeRegistry,
        fleet: &Fleet,
    ) -> Result<(), Error> {
        let mut matching = registry.matching_in(fleet, &self.target).await?;
        let mut new = matching.clone();
        new.retain(|node| self.asked.binary_search(node).is_err());
        let (new, unseen) = registry.part_by_sighting(&self.target, new).await?;
        if !new.is_empty() {
            match queries.create_node_queries(self.id, &new).await {
                Ok(created) => self.expected += created.nodes() as u64,
                Err(error) if has_ended(&error) => {}
                Err(error) => return Err(error),
            }
        }
        matching.retain(|node| unseen.binary_search(node).is_err());
        matching.shrink_to_fit();
        self.expected = self.expected.max(matching.len() as u64);
        self.asked = matching;
        self.unseen = unseen;
        Ok(())
    }
}

fn has_ended(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::QueryEnded | ErrorKind::NotFound)
}
