//! Reads the rows of many nodes at once, and hands each row to its node.

use std::{collections::HashMap, sync::Arc, time::Duration};

use dispatch_merge::RoundTrip;

use super::{
    connections::Connections,
    dialect::Dialect,
    nodes::{Nodes, Owner, abandoned},
    statements::{NodeValues, PROBED, Statement, Statements},
};
use crate::{Error, id::Fingerprint, task::within};

pub(super) struct CheckIn {
    pub(super) node: Fingerprint,
    pub(super) values: NodeValues,
    pub(super) time_limit: Duration,
}

/// The nodes of one read.
type Asked<'a> = HashMap<Fingerprint, &'a NodeValues>;

/// Shared, since a node may check in several times at once.
type RowsByNode<DB> = HashMap<Fingerprint, Vec<Arc<<DB as sqlx::Database>::Row>>>;

pub(super) struct ReadRows<DB: Dialect> {
    pub(super) statements: Arc<Statements>,
    pub(super) nodes: Arc<Nodes>,
    pub(super) connections: Arc<Connections<DB>>,
    pub(super) limit_per_node: Option<usize>,
}

impl<DB: Dialect> RoundTrip for ReadRows<DB> {
    type Request = CheckIn;
    type Reply = Vec<Arc<DB::Row>>;
    type Error = Error;

    async fn run(&self, check_ins: Vec<CheckIn>) -> Result<Vec<Self::Reply>, Error> {
        let time_limit = check_ins.iter().map(|each| each.time_limit).max().unwrap_or_default();
        let asked: Asked = check_ins.iter().map(|each| (each.node, &each.values)).collect();
        let rows = match self.limit_per_node {
            None => self.all_rows(&asked, time_limit).await?,
            Some(limit) => within(time_limit, self.first_rows(&asked, limit, time_limit)).await?,
        };
        let rows_of = |check_in: &CheckIn| rows.get(&check_in.node).cloned().unwrap_or_default();
        Ok(check_ins.iter().map(rows_of).collect())
    }

    fn overloaded(&self) -> Error {
        abandoned()
    }
}

impl<DB: Dialect> ReadRows<DB> {
    async fn all_rows(&self, asked: &Asked<'_>, time: Duration) -> Result<RowsByNode<DB>, Error> {
        let nodes: Vec<_> = asked.values().copied().collect();
        self.read(&self.statements.check_in(&nodes, None), asked, time).await
    }

    /// Only a statement for one node can stop at that node's limit. Most nodes are idle, though,
    /// and one statement finds all of those.
    async fn first_rows(
        &self,
        asked: &Asked<'_>,
        limit: usize,
        time: Duration,
    ) -> Result<RowsByNode<DB>, Error> {
        let mut busy = asked.clone();
        if asked.len() > 1 {
            let nodes: Vec<_> = asked.values().copied().collect();
            let found = self.read(&self.statements.probe(&nodes), asked, time).await?;
            let is_whole = found.values().map(Vec::len).sum::<usize>() < PROBED;
            if is_whole {
                busy.retain(|node, _| found.contains_key(node));
            }
        }
        let mut rows = HashMap::new();
        for (node, values) in busy {
            let statement = self.statements.check_in(&[values], Some(limit));
            rows.extend(self.read(&statement, &Asked::from([(node, values)]), time).await?);
        }
        Ok(rows)
    }

    async fn read(
        &self,
        statement: &Statement,
        asked: &Asked<'_>,
        time: Duration,
    ) -> Result<RowsByNode<DB>, Error> {
        let mut rows = RowsByNode::<DB>::new();
        for row in self.connections.fetch(statement, time).await? {
            match self.nodes.owner::<DB>(&row)? {
                Owner::Nobody => {}
                Owner::Node { print, .. } if asked.contains_key(&print) => {
                    rows.entry(print).or_default().push(Arc::new(row));
                }
                // The database matched it to an id that we take for another. Any caller may own it.
                Owner::Node { .. } | Owner::Stray(_) => {
                    self.nodes.forget_spellings();
                    // A prepared statement may go on using the old collation.
                    self.connections.close_idle();
                    return Err(Error::database(
                        "the node column compares ids in another way than it seemed to at start-up",
                    ));
                }
            }
        }
        Ok(rows)
    }
}
