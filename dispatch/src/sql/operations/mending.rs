//! The statements that only [mending](crate::sql::mending) sends.

use crate::{
    Error, NodeId,
    sql::{
        database::Connection,
        statement::{List, Sql},
    },
};

pub(crate) struct Described {
    pub(crate) node: NodeId,
    pub(crate) hostname: String,
    pub(crate) details: String,
}

impl Connection<'_> {
    /// The nodes whose folded host name starts with `localhost` or is one of `others`, unless they
    /// have no details.
    pub(crate) async fn nodes_with_placeholders(
        &mut self,
        others: &[&str],
    ) -> Result<Vec<NodeId>, Error> {
        let sql = Sql {
            postgres: "SELECT id FROM dispatch_nodes
                    WHERE folded_hostname = ANY($1) AND details <> '{}'
                UNION ALL SELECT id FROM dispatch_nodes
                    WHERE folded_hostname >= 'localhost' AND folded_hostname < 'localhosu'",
            sqlite: "SELECT id FROM dispatch_nodes
                    WHERE folded_hostname IN (SELECT value FROM json_each($1)) AND details <> '{}'
                UNION ALL SELECT id FROM dispatch_nodes
                    WHERE folded_hostname >= 'localhost' AND folded_hostname < 'localhosu'",
        };
        let others = List::texts(others, |&name| name.to_owned());
        self.all(sql.bind(others), |row| row.get("id")).await
    }

    pub(crate) async fn hostnames_and_details(
        &mut self,
        nodes: &[NodeId],
    ) -> Result<Vec<Described>, Error> {
        let sql = Sql {
            postgres: "SELECT id, hostname, details FROM dispatch_nodes WHERE id = ANY($1)",
            sqlite: "SELECT id, hostname, details FROM dispatch_nodes
                WHERE id IN (SELECT value FROM json_each($1))",
        };
        self.all(sql.bind(nodes), |row| {
            Ok(Described {
                node: row.get("id")?,
                hostname: row.get("hostname")?,
                details: row.get("details")?,
            })
        })
        .await
    }

    pub(crate) async fn rename_node(
        &mut self,
        node: NodeId,
        hostname: &str,
        folded: &str,
    ) -> Result<(), Error> {
        let sql = Sql::same(
            "UPDATE dispatch_nodes SET hostname = $2, folded_hostname = $3 WHERE id = $1",
        );
        self.execute(sql.bind(node).bind(hostname).bind(folded)).await.map(drop)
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
