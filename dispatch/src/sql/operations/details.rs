//! The writes to `dispatch_nodes` that change what a node says of itself, and leave its key.

use std::time::SystemTime;

use super::mending::summary_columns;
use crate::{
    Error, NodeId,
    details::Summary,
    names::fold,
    sql::{
        database::Connection,
        statement::{Argument, List, Sql, millis},
    },
};

/// A node as a reading of its details leaves it.
pub(crate) struct DetailsWrite {
    pub(crate) node: NodeId,
    /// A new one, so that every registry reads the node again.
    pub(crate) revision: i64,
    pub(crate) hostname: String,
    pub(crate) details: String,
    pub(crate) summary: Summary,
    pub(crate) read_at: SystemTime,
    pub(crate) recent_agents: String,
    pub(crate) contested_until: SystemTime,
}

impl Connection<'_> {
    pub(crate) async fn write_details(&mut self, nodes: &[DetailsWrite]) -> Result<(), Error> {
        let sql = Sql {
            postgres: "UPDATE dispatch_nodes node SET (key_revision, hostname, folded_hostname,
                        details, details_read_at, recent_agents, contested_until,
                        folded_computer_name, folded_serial, folded_uuid, details_digest) = (
                    SELECT revision, hostname, folded_hostname, details, read_at, agents, contested,
                        computer_name, serial, uuid, digest
                    FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) AS given(id,
                        revision, hostname, folded_hostname, details, read_at, agents, contested,
                        computer_name, serial, uuid, digest)
                    WHERE given.id = node.id)
                WHERE id = ANY($1)",
            sqlite: "UPDATE dispatch_nodes SET key_revision = given ->> 1, hostname = given ->> 2,
                    folded_hostname = given ->> 3, details = given ->> 4,
                    details_read_at = given ->> 5, recent_agents = given ->> 6,
                    contested_until = given ->> 7, folded_computer_name = given ->> 8,
                    folded_serial = given ->> 9, folded_uuid = given ->> 10,
                    details_digest = unhex(given ->> 11)
                FROM (SELECT value AS given FROM json_each($1))
                WHERE id = given ->> 0",
        };
        let mut columns = vec![
            List::ints(nodes, |node| node.node.get()),
            List::ints(nodes, |node| node.revision),
            List::texts(nodes, |node| node.hostname.clone()),
            List::texts(nodes, |node| fold(&node.hostname)),
            List::texts(nodes, |node| node.details.clone()),
            List::ints(nodes, |node| millis(node.read_at)),
            List::texts(nodes, |node| node.recent_agents.clone()),
            List::ints(nodes, |node| millis(node.contested_until)),
        ];
        columns.extend(summary_columns(nodes, |node| &node.summary));
        self.execute(sql.bind(Argument::rows(columns))).await.map(drop)
    }
}
