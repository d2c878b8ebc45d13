//! Reading and changing the tags of many nodes at once. Every tag here is in its stored form.

use dispatch_queries::{
    Error, NodeId,
    extension::{Connection, List, Sql, Tables, registry},
};

use crate::wire::TagCount;

/// A page of the tags that nodes have, in the database's alphabetical order.
pub(crate) async fn counts(
    tables: &Tables,
    after: &str,
    limit: usize,
) -> Result<Vec<TagCount>, Error> {
    let sql = Sql::same(
        "SELECT tag, count(*) AS nodes FROM dispatch_tags WHERE tag > $1
        GROUP BY tag ORDER BY tag LIMIT $2",
    );
    let mut connection = tables.read().await?;
    let counts = connection.all(sql.bind(after).bind(limit), |row| {
        Ok(TagCount { tag: row.get("tag")?, nodes: row.get("nodes")? })
    });
    counts.await
}

/// The nodes that have any of these tags, in order, and the tags that none has.
pub(super) async fn holders(
    tables: &Tables,
    tags: &[String],
) -> Result<(Vec<NodeId>, Vec<String>), Error> {
    // As one text for each tag, because a row for each node would take several times as long.
    let sql = Sql {
        postgres: "SELECT tag, (SELECT string_agg(node_id::text, ',') FROM dispatch_tags
                WHERE tag = given.tag) AS nodes FROM unnest($1) given(tag)",
        sqlite: "SELECT value AS tag, (SELECT group_concat(node_id) FROM dispatch_tags
                WHERE tag = given.value) AS nodes FROM json_each($1) given",
    };
    let mut connection = tables.read().await?;
    let rows = connection.all(sql.bind(List::Texts(tags.to_vec())), |row| {
        Ok((row.get::<String>("tag")?, row.optional::<String>("nodes")?))
    });
    let (mut nodes, mut unused) = (Vec::new(), Vec::new());
    for (tag, ids) in rows.await? {
        let Some(ids) = ids else {
            unused.push(tag);
            continue;
        };
        for id in ids.split(',') {
            nodes.push(NodeId::new(id.parse().map_err(Error::database)?));
        }
    }
    nodes.sort();
    Ok((nodes, unused))
}

/// A change to the tags of some nodes, within one transaction.
pub(crate) struct Retagging<'a, 'db> {
    transaction: &'a mut Connection<'db>,
    nodes: &'a [NodeId],
}

impl<'a, 'db> Retagging<'a, 'db> {
    /// Its lock keeps a tag from landing on a node that is being removed, and keeps two such
    /// changes from deadlocking.
    pub(crate) async fn begin(
        transaction: &'a mut Connection<'db>,
        nodes: &'a [NodeId],
    ) -> Result<Self, Error> {
        registry::hold_membership(transaction).await?;
        Ok(Self { transaction, nodes })
    }

    /// Returns how many of the nodes lacked it.
    pub(crate) async fn add(&mut self, tag: &str) -> Result<u64, Error> {
        let sql = Sql {
            postgres: "INSERT INTO dispatch_tags (tag, node_id) SELECT $1, id FROM dispatch_nodes
                WHERE id = ANY($2) AND key_hash IS NOT NULL ON CONFLICT DO NOTHING",
            sqlite: "INSERT OR IGNORE INTO dispatch_tags (tag, node_id)
                SELECT $1, node.id FROM json_each($2) given CROSS JOIN dispatch_nodes node
                WHERE node.id = given.value AND key_hash IS NOT NULL",
        };
        Ok(self.transaction.execute(sql.bind(tag).bind(self.nodes)).await? as u64)
    }

    /// Returns how many of the nodes had it.
    pub(crate) async fn remove(&mut self, tag: &str) -> Result<u64, Error> {
        // With `node_id = ANY`, PostgreSQL may search the whole array for each of the tag's rows.
        let sql = Sql {
            postgres: "DELETE FROM dispatch_tags WHERE ctid = ANY(ARRAY(SELECT
                (SELECT ctid FROM dispatch_tags WHERE tag = $1 AND node_id = id) FROM unnest($2) id))",
            sqlite: "DELETE FROM dispatch_tags
                WHERE tag = $1 AND node_id IN (SELECT value FROM json_each($2))",
        };
        Ok(self.transaction.execute(sql.bind(tag).bind(self.nodes)).await? as u64)
    }
}
