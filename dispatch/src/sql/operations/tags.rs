//! `dispatch_tags`. Only enrolled nodes have any. Whoever changes them first locks the keys' state.

use std::collections::HashMap;

use super::{
    changes::{Version, version},
    nodes::{Match, matched},
};
use crate::{
    Error, NodeId,
    sql::{
        database::Connection,
        statement::{Argument, List, Row, Sql},
    },
};

pub(crate) struct Holders {
    /// Each tag that was asked for, with its nodes in ascending order.
    pub(crate) nodes: HashMap<String, Vec<NodeId>>,
    pub(crate) version: Version,
}

impl Connection<'_> {
    /// Passes over the nodes that are not enrolled, and returns how many of the rest lacked it.
    pub(crate) async fn give_tag(&mut self, nodes: &[NodeId], tag: &str) -> Result<usize, Error> {
        let sql = Sql {
            postgres: "INSERT INTO dispatch_tags (tag, node_id) SELECT $1, id FROM dispatch_nodes
                WHERE id = ANY($2) AND key_hash IS NOT NULL ON CONFLICT DO NOTHING",
            sqlite: "INSERT OR IGNORE INTO dispatch_tags (tag, node_id)
                SELECT $1, node.id FROM json_each($2) given CROSS JOIN dispatch_nodes node
                WHERE node.id = given.value AND key_hash IS NOT NULL",
        };
        self.execute(sql.bind(tag).bind(nodes)).await
    }

    pub(crate) async fn insert_tags(&mut self, tags: &[(NodeId, &str)]) -> Result<(), Error> {
        let sql = Sql {
            postgres: "INSERT INTO dispatch_tags (node_id, tag) SELECT * FROM unnest($1, $2)
                ON CONFLICT DO NOTHING",
            sqlite: "INSERT OR IGNORE INTO dispatch_tags (node_id, tag)
                SELECT value ->> 0, value ->> 1 FROM json_each($1)",
        };
        let rows = Argument::rows(vec![
            List::ints(tags, |(node, _)| node.get()),
            List::texts(tags, |&(_, tag)| tag.to_owned()),
        ]);
        self.execute(sql.bind(rows)).await.map(drop)
    }

    /// Returns how many of the nodes had it.
    pub(crate) async fn take_tag(&mut self, nodes: &[NodeId], tag: &str) -> Result<usize, Error> {
        // With `node_id = ANY`, PostgreSQL may search the whole array for each of the tag's rows.
        let sql = Sql {
            postgres: "DELETE FROM dispatch_tags WHERE ctid = ANY(ARRAY(
                SELECT (SELECT ctid FROM dispatch_tags WHERE tag = $1 AND node_id = id)
                FROM unnest($2) id))",
            sqlite: "DELETE FROM dispatch_tags
                WHERE tag = $1 AND node_id IN (SELECT value FROM json_each($2))",
        };
        self.execute(sql.bind(tag).bind(nodes)).await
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

    pub(crate) async fn tag_counts(
        &mut self,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, u64)>, Error> {
        let sql = Sql::same(
            "SELECT tag, count(*) AS nodes FROM dispatch_tags WHERE tag > $1
            GROUP BY tag ORDER BY tag LIMIT $2",
        );
        self.all(sql.bind(after).bind(limit), |row| Ok((row.get("tag")?, row.get("nodes")?))).await
    }

    /// One statement, so that a node that moves between two tags is never in neither. A tag's
    /// nodes come as one text, because a row for each would take several times as long.
    pub(crate) async fn tag_holders(&mut self, tags: Vec<String>) -> Result<Holders, Error> {
        let sql = Sql {
            postgres: "SELECT revision, tags_version, given.tag,
                    (SELECT string_agg(node_id::text, ',') FROM dispatch_tags
                        WHERE tag = given.tag) AS nodes
                FROM dispatch_key_state state LEFT JOIN unnest($1) given(tag) ON true
                WHERE state.id = 1",
            sqlite: "SELECT revision, tags_version, given.value AS tag,
                    (SELECT group_concat(node_id)
                        FROM dispatch_tags INDEXED BY sqlite_autoindex_dispatch_tags_1
                        WHERE tag = given.value) AS nodes
                FROM dispatch_key_state state LEFT JOIN json_each($1) given ON true
                WHERE state.id = 1",
        };
        let select = sql.bind(List::Texts(tags));
        let rows = self.all(select, |row| Ok((version(row)?, tag_and_nodes(row)?))).await?;

        let &(version, _) =
            rows.first().ok_or_else(|| Error::database(sqlx::Error::RowNotFound))?;
        let nodes = rows.into_iter().filter_map(|(_, tag_and_nodes)| tag_and_nodes).collect();
        Ok(Holders { nodes, version })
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

/// `None` for the one row that comes when no tag was asked for.
fn tag_and_nodes(row: &Row) -> Result<Option<(String, Vec<NodeId>)>, Error> {
    let Some(tag) = row.optional("tag")? else { return Ok(None) };
    let mut nodes = Vec::new();
    if let Some(ids) = row.optional::<String>("nodes")? {
        for id in ids.split(',') {
            nodes.push(NodeId::new(id.parse().map_err(Error::database)?));
        }
    }
    nodes.sort_unstable();
    Ok(Some((tag, nodes)))
}
