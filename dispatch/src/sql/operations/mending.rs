//! The statements that only [mending](crate::sql::mending) sends.

use crate::{
    Error, NodeId,
    details::Summary,
    names::fold,
    sql::{
        database::Connection,
        statement::{Argument, List, Sql},
    },
};

pub(crate) struct Described {
    pub(crate) node: NodeId,
    pub(crate) host_identifier: String,
    pub(crate) hostname: String,
    pub(crate) details: String,
}

pub(crate) struct Summarized {
    pub(crate) node: NodeId,
    pub(crate) hostname: String,
    pub(crate) summary: Summary,
}

/// For `folded_computer_name`, `folded_serial`, `folded_uuid` and `details_digest`.
pub(super) fn summary_columns<T>(rows: &[T], summary: fn(&T) -> &Summary) -> [List; 4] {
    [
        List::texts(rows, |row| summary(row).computer_name.clone()),
        List::texts(rows, |row| summary(row).serial.clone()),
        List::texts(rows, |row| summary(row).uuid.clone()),
        List::Blobs(rows.iter().map(|row| summary(row).digest.to_vec()).collect()),
    ]
}

impl Connection<'_> {
    /// A page of the nodes that have details and no summary of them, in order.
    pub(crate) async fn nodes_without_summary(
        &mut self,
        after: i64,
        limit: usize,
    ) -> Result<Vec<Described>, Error> {
        let sql = Sql::same(
            "SELECT id, host_identifier, hostname, details FROM dispatch_nodes
            WHERE id > $1 AND details_digest IS NULL AND details <> '{}' ORDER BY id LIMIT $2",
        );
        self.all(sql.bind(after).bind(limit), |row| {
            Ok(Described {
                node: row.get("id")?,
                host_identifier: row.get("host_identifier")?,
                hostname: row.get("hostname")?,
                details: row.get("details")?,
            })
        })
        .await
    }

    pub(crate) async fn write_summaries(&mut self, nodes: &[Summarized]) -> Result<(), Error> {
        let sql = Sql {
            postgres: "UPDATE dispatch_nodes node SET (hostname, folded_hostname,
                        folded_computer_name, folded_serial, folded_uuid, details_digest) = (
                    SELECT hostname, folded_hostname, computer_name, serial, uuid, digest
                    FROM unnest($1, $2, $3, $4, $5, $6, $7)
                        AS given(id, hostname, folded_hostname, computer_name, serial, uuid, digest)
                    WHERE given.id = node.id)
                WHERE id = ANY($1)",
            sqlite: "UPDATE dispatch_nodes SET hostname = given ->> 1,
                    folded_hostname = given ->> 2, folded_computer_name = given ->> 3,
                    folded_serial = given ->> 4, folded_uuid = given ->> 5,
                    details_digest = unhex(given ->> 6)
                FROM (SELECT value AS given FROM json_each($1))
                WHERE id = given ->> 0",
        };
        let mut columns = vec![
            List::ints(nodes, |node| node.node.get()),
            List::texts(nodes, |node| node.hostname.clone()),
            List::texts(nodes, |node| fold(&node.hostname)),
        ];
        columns.extend(summary_columns(nodes, |node| &node.summary));
        self.execute(sql.bind(Argument::rows(columns))).await.map(drop)
    }

    /// The removed nodes that a query still waits for. It looks at each removed node once.
    pub(crate) async fn removed_but_awaited(&mut self) -> Result<Vec<NodeId>, Error> {
        let sql = Sql::same(
            "SELECT id FROM dispatch_nodes node WHERE removed_at IS NOT NULL
            AND (SELECT true FROM dispatch_links
                WHERE node_id = node.id AND expires_at > dispatch_now() LIMIT 1)",
        );
        self.all(sql, |row| row.get("id")).await
    }

    pub(crate) async fn mark_mended(&mut self) -> Result<(), Error> {
        let sql = Sql::same("UPDATE dispatch_state SET needs_mending = 0 WHERE id = 1");
        self.execute(sql).await.map(drop)
    }
}
