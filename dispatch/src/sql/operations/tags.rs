//! `dispatch_tags`. Only enrolled nodes have any.

use super::nodes::{Match, matched};
use crate::{
    Error, NodeId,
    sql::{
        database::Connection,
        statement::{Argument, List, Sql},
    },
};

impl Connection<'_> {
    pub(crate) async fn insert_tag(&mut self, node: NodeId, tag: &str) -> Result<(), Error> {
        let sql = Sql::same(
            "INSERT INTO dispatch_tags (node_id, tag) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        );
        self.execute(sql.bind(node).bind(tag)).await.map(drop)
    }

    pub(crate) async fn insert_tags(&mut self, tags: &[(NodeId, &str)]) -> Result<(), Error> {
        let sql = Sql {
            postgres: "INSERT INTO dispatch_tags (node_id, tag) SELECT * FROM unnest($1, $2)
                ON CONFLICT DO NOTHING",
            sqlite: "INSERT OR IGNORE INTO dispatch_tags (node_id, tag)
                SELECT value ->> 0, value ->> 1 FROM json_each($1)",
        };
        let rows = Argument::Rows(vec![
            List::ints(tags, |(node, _)| node.get()),
            List::texts(tags, |&(_, tag)| tag.to_owned()),
        ]);
        self.execute(sql.bind(rows)).await.map(drop)
    }

    pub(crate) async fn delete_tag(&mut self, node: NodeId, tag: &str) -> Result<(), Error> {
        let sql = Sql::same("DELETE FROM dispatch_tags WHERE node_id = $1 AND tag = $2");
        self.execute(sql.bind(node).bind(tag)).await.map(drop)
    }

    pub(crate) async fn delete_all_tags(&mut self, node: NodeId) -> Result<(), Error> {
        let sql = Sql {
            postgres: "DELETE FROM dispatch_tags WHERE node_id = $1",
            sqlite: "DELETE FROM dispatch_tags INDEXED BY dispatch_tags_by_node WHERE node_id = $1",
        };
        self.execute(sql.bind(node)).await.map(drop)
    }

    /// A range, unlike `=`, keeps its order, which only the index by node has.
    pub(crate) async fn tags_of(&mut self, nodes: &[NodeId]) -> Result<Vec<Match>, Error> {
        let sql = Sql {
            postgres: "SELECT node_id, tag AS value FROM (SELECT DISTINCT unnest($1) AS id) given
                CROSS JOIN LATERAL (SELECT node_id, tag FROM dispatch_tags
                    WHERE node_id BETWEEN id AND id ORDER BY node_id OFFSET 0) tags",
            sqlite:
                "SELECT node_id, tag AS value FROM dispatch_tags INDEXED BY dispatch_tags_by_node
                WHERE node_id IN (SELECT value FROM json_each($1))",
        };
        self.all(sql.bind(nodes), matched).await
    }

    /// Every tag, with the oldest node that has it. It reads the whole table.
    pub(crate) async fn every_tag(&mut self) -> Result<Vec<Match>, Error> {
        let sql = Sql::same(
            "SELECT min(node_id) AS node_id, tag AS value FROM dispatch_tags
            GROUP BY tag ORDER BY tag",
        );
        self.all(sql, matched).await
    }

    pub(crate) async fn nodes_with_tags(&mut self, tags: Vec<String>) -> Result<Vec<Match>, Error> {
        let sql = Sql {
            postgres: "SELECT node_id, tag AS value FROM dispatch_tags WHERE tag = ANY($1)",
            sqlite: "SELECT node_id, tag AS value
                FROM dispatch_tags INDEXED BY sqlite_autoindex_dispatch_tags_1
                WHERE tag IN (SELECT value FROM json_each($1))",
        };
        self.all(sql.bind(List::Texts(tags)), matched).await
    }
}
