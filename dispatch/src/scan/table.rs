//! The reads of one `SELECT`, behind a trait that hides which database it is on.

use std::sync::{Arc, Once};

use dispatch_merge::{Limits, Merger};
use sqlx::{FromRow, Pool};
use tokio::task::coop::consume_budget;

use super::{
    check_ins::{CheckIn, ReadRows},
    column::Value,
    connections::{Connections, read_limit},
    dialect::Dialect,
    nodes::{self, LookUp, Nodes, Owner, Part, Question},
    start_up::{self, Found},
    statements::{Statement, Statements},
};
use crate::{
    Error, async_trait,
    id::{Fingerprint, Id},
};

/// The nodes in one statement. Each part of an id takes up to five parameters.
const MERGED: usize = 128;

// The engine's `max_waiting` is what bounds the queues.
const CHECK_INS: Limits = Limits { lanes: 2, merged: MERGED, queued: usize::MAX };
const LOOK_UPS: Limits = Limits { lanes: 1, ..CHECK_INS };

/// A sweep and a catch-up.
const SCANS_AT_ONCE: usize = 2;

/// A [`Table`], whichever database it is in. An id is given as its parts.
#[async_trait]
pub(super) trait Reads<R>: Send + Sync {
    /// `None` if only the database can tell, and it has not been asked yet.
    fn fingerprint(&self, id: &[Id<'_>]) -> Option<Fingerprint>;

    /// The fingerprints of these ids, asking the database where it must.
    async fn look_up(&self, ids: &[Vec<Id<'_>>]) -> Result<Vec<Fingerprint>, Error>;

    async fn rows(&self, id: &[Id<'_>]) -> Result<Vec<R>, Error>;

    /// The nodes that have rows, or else those that this scan of recent nodes finds.
    async fn scan(&self, recent: Option<&Statement>) -> Result<Vec<Fingerprint>, Error>;

    /// Checks a `SELECT` of recent nodes, and makes a scan of it.
    async fn recent(&self, select: &str) -> Result<Statement, Error>;

    /// The same reads on the same connections, but with only each node's first rows.
    fn limited(&self, limit_per_node: usize) -> Arc<dyn Reads<R>>;

    fn index(&self) -> &str;
}

pub(super) struct Table<DB: Dialect> {
    common: Arc<Common<DB>>,
    check_ins: Merger<ReadRows<DB>>,
}

/// What does not depend on the limit for each node.
struct Common<DB: Dialect> {
    statements: Arc<Statements>,
    nodes: Arc<Nodes>,
    look_ups: Merger<LookUp<DB>>,
    for_check_ins: Arc<Connections<DB>>,
    /// Apart from the check-ins' connections, so that repair never waits for one.
    for_scans: Connections<DB>,
    index: String,
    stray_warning: Once,
}

impl<DB: Dialect> Table<DB> {
    pub(super) fn new(pool: &Pool<DB>, found: Found<DB>) -> Self {
        let survey = Arc::new(found.survey);
        let nodes = Arc::new(Nodes::new(&found.statements.columns));
        let lanes = CHECK_INS.lanes + LOOK_UPS.lanes;
        let for_check_ins = Arc::new(Connections::new(pool, &survey, lanes));
        let look_up = LookUp { nodes: Arc::clone(&nodes), connections: Arc::clone(&for_check_ins) };
        let common = Common {
            statements: Arc::new(found.statements),
            nodes,
            look_ups: Merger::new(look_up, LOOK_UPS),
            for_check_ins,
            for_scans: Connections::new(pool, &survey, SCANS_AT_ONCE),
            index: found.index,
            stray_warning: Once::new(),
        };
        Self::with_limit(Arc::new(common), None)
    }

    fn with_limit(common: Arc<Common<DB>>, limit_per_node: Option<usize>) -> Self {
        let read_rows = ReadRows {
            statements: Arc::clone(&common.statements),
            nodes: Arc::clone(&common.nodes),
            connections: Arc::clone(&common.for_check_ins),
            limit_per_node,
        };
        Self { common, check_ins: Merger::new(read_rows, CHECK_INS) }
    }

    /// The parts of all these ids, one id after another.
    async fn parts(&self, ids: &[&[Id<'_>]]) -> Result<Vec<Part>, Error> {
        let in_columns = ids.iter().flat_map(|id| id.iter().enumerate());
        let parts: Vec<_> = in_columns.map(|(nth, id)| self.common.nodes.part(nth, id)).collect();
        let unknown: Vec<_> = parts.iter().filter_map(|part| part.clone().err()).collect();

        let mut answers = Vec::new();
        for spellings in unknown.chunks(MERGED) {
            let question = Question { spellings: spellings.to_vec(), time_limit: read_limit() };
            answers.extend(self.common.look_ups.call(question).await?);
        }
        let mut answers = answers.into_iter();
        Ok(parts.into_iter().filter_map(|part| part.ok().or_else(|| answers.next())).collect())
    }

    fn warn_of_stray(&self, value: &Value) {
        self.common.stray_warning.call_once(|| {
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
    fn fingerprint(&self, id: &[Id<'_>]) -> Option<Fingerprint> {
        let print = |(nth, id)| Some(self.common.nodes.part(nth, id).ok()?.print);
        // Every hit comes this way, and most ids have one part.
        if let [only] = id {
            return print((0, only));
        }
        let prints: Option<Vec<_>> = id.iter().enumerate().map(print).collect();
        Some(Fingerprint::of_parts(&prints?))
    }

    async fn look_up(&self, ids: &[Vec<Id<'_>>]) -> Result<Vec<Fingerprint>, Error> {
        let ids: Vec<_> = ids.iter().map(Vec::as_slice).collect();
        let parts = self.parts(&ids).await?;
        Ok(parts.chunks(self.common.statements.columns.len()).map(nodes::fingerprint).collect())
    }

    async fn rows(&self, id: &[Id<'_>]) -> Result<Vec<R>, Error> {
        let parts = self.parts(&[id]).await?;
        let is_held = parts.iter().all(|part| part.is_held);
        let Some(values) = self.common.nodes.values(id).filter(|_| is_held) else {
            return Ok(Vec::new());
        };
        let node = nodes::fingerprint(&parts);
        let rows = self.check_ins.call(CheckIn { node, values, time_limit: read_limit() }).await?;
        // Decoded here, so that a row that does not fit fails no other node's check-in.
        rows.iter().map(|row| R::from_row(row).map_err(Error::database)).collect()
    }

    async fn scan(&self, recent: Option<&Statement>) -> Result<Vec<Fingerprint>, Error> {
        let Common { statements, nodes, for_scans, for_check_ins, .. } = &*self.common;
        let rows = for_scans.fetch(recent.unwrap_or(&statements.sweep()), read_limit()).await?;
        let mut prints = Vec::with_capacity(rows.len());
        for row in rows {
            match nodes.owner::<DB>(&row)? {
                Owner::Nobody => {}
                Owner::Stray(value) => self.warn_of_stray(&value),
                Owner::Node { print, misspelt, is_outdated } => {
                    prints.push(print);
                    if let Some(value) = misspelt {
                        self.warn_of_stray(&value);
                    }
                    // The collation has changed, as it may when the server is upgraded.
                    if is_outdated {
                        for_check_ins.close_idle();
                        nodes.forget_spellings();
                    }
                }
            }
            consume_budget().await;
        }
        Ok(prints)
    }

    async fn recent(&self, select: &str) -> Result<Statement, Error> {
        let pool = self.common.for_scans.application();
        start_up::inspect_recent(pool, &self.common.statements, select).await
    }

    fn limited(&self, limit_per_node: usize) -> Arc<dyn Reads<R>> {
        Arc::new(Self::with_limit(Arc::clone(&self.common), Some(limit_per_node)))
    }

    fn index(&self) -> &str {
        &self.common.index
    }
}
