//! `dispatch_nodes`, apart from keys and `last_seen`: listing and targeting.

use std::time::SystemTime;

use crate::{
    Error, NodeId,
    details::Digest,
    sql::{
        database::Connection,
        statement::{List, Row, Sql},
    },
};

pub(crate) struct StoredNode {
    pub(crate) id: NodeId,
    pub(crate) host_identifier: String,
    pub(crate) hostname: String,
    pub(crate) platform: String,
    pub(crate) details: String,
    pub(crate) details_digest: Option<Digest>,
    pub(crate) details_read_at: SystemTime,
    pub(crate) recent_agents: String,
    pub(crate) contested_until: SystemTime,
    pub(crate) secret_tags: Option<String>,
    pub(crate) secret_id: i64,
    pub(crate) last_seen: SystemTime,
    pub(crate) enrolled_at: SystemTime,
    pub(crate) enrollments: u64,
    pub(crate) rapid_enrollments: u64,
    pub(crate) removed: bool,
    /// When the row was read.
    pub(crate) now: SystemTime,
}

/// A node, and which of the values that were asked for it has.
pub(crate) struct Match {
    pub(crate) node: NodeId,
    pub(crate) value: String,
}

impl Connection<'_> {
    /// By id, removed ones included.
    pub(crate) async fn nodes(&mut self, ids: &[NodeId]) -> Result<Vec<StoredNode>, Error> {
        let sql = Sql {
            postgres: "SELECT id, host_identifier, hostname, platform, details, last_seen,
                    enrolled_at, enrollments, rapid_enrollments, removed_at, details_digest,
                    details_read_at, recent_agents, contested_until, secret_tags, secret_id,
                    dispatch_now() AS now
                FROM dispatch_nodes WHERE id = ANY($1) ORDER BY id",
            sqlite: "SELECT node.id, host_identifier, hostname, platform, details, last_seen,
                    enrolled_at, enrollments, rapid_enrollments, removed_at, details_digest,
                    details_read_at, recent_agents, contested_until, secret_tags, secret_id,
                    (SELECT now FROM dispatch_clock) AS now
                FROM (SELECT DISTINCT value FROM json_each($1)) given CROSS JOIN dispatch_nodes node
                WHERE node.id = given.value ORDER BY node.id",
        };
        self.all(sql.bind(ids), |row| {
            Ok(StoredNode {
                id: row.get("id")?,
                host_identifier: row.get("host_identifier")?,
                hostname: row.get("hostname")?,
                platform: row.get("platform")?,
                details: row.get("details")?,
                details_digest: row.optional("details_digest")?,
                details_read_at: row.get("details_read_at")?,
                recent_agents: row.get("recent_agents")?,
                contested_until: row.get("contested_until")?,
                secret_tags: row.optional("secret_tags")?,
                secret_id: row.get("secret_id")?,
                last_seen: row.get("last_seen")?,
                enrolled_at: row.get("enrolled_at")?,
                enrollments: row.get("enrollments")?,
                rapid_enrollments: row.get("rapid_enrollments")?,
                removed: row.optional::<i64>("removed_at")?.is_some(),
                now: row.get("now")?,
            })
        })
        .await
    }

    /// A page of the enrolled nodes, in order.
    pub(crate) async fn enrolled_nodes(
        &mut self,
        after: i64,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        let sql = Sql::same(
            "SELECT id FROM dispatch_nodes WHERE id > $1 AND key_hash IS NOT NULL
            ORDER BY id LIMIT $2",
        );
        self.all(sql.bind(after).bind(limit), |row| row.get("id")).await
    }

    /// The enrolled nodes that have one of these as any of their names. They are in folded form.
    pub(crate) async fn nodes_with_names(
        &mut self,
        names: Vec<String>,
    ) -> Result<Vec<Match>, Error> {
        let sql = Sql {
            postgres: "SELECT id AS node_id, folded_identifier AS value FROM dispatch_nodes
                    WHERE folded_identifier = ANY($1) AND key_hash IS NOT NULL
                UNION ALL SELECT id, folded_hostname FROM dispatch_nodes
                    WHERE folded_hostname = ANY($1) AND key_hash IS NOT NULL
                UNION ALL SELECT id, folded_computer_name FROM dispatch_nodes
                    WHERE folded_computer_name = ANY($1) AND folded_computer_name <> ''
                    AND key_hash IS NOT NULL
                UNION ALL SELECT id, folded_serial FROM dispatch_nodes
                    WHERE folded_serial = ANY($1) AND folded_serial <> ''
                    AND key_hash IS NOT NULL
                UNION ALL SELECT id, folded_uuid FROM dispatch_nodes
                    WHERE folded_uuid = ANY($1) AND folded_uuid <> ''
                    AND key_hash IS NOT NULL",
            sqlite: "SELECT node.id AS node_id, given.value FROM json_each($1) given
                    CROSS JOIN dispatch_nodes node INDEXED BY dispatch_nodes_by_folded_identifier
                    WHERE folded_identifier = given.value AND key_hash IS NOT NULL
                UNION ALL SELECT node.id, given.value FROM json_each($1) given
                    CROSS JOIN dispatch_nodes node INDEXED BY dispatch_nodes_by_folded_hostname
                    WHERE folded_hostname = given.value AND key_hash IS NOT NULL
                UNION ALL SELECT node.id, given.value FROM json_each($1) given
                    CROSS JOIN dispatch_nodes node INDEXED BY dispatch_nodes_by_computer_name
                    WHERE folded_computer_name = given.value AND folded_computer_name <> ''
                    AND key_hash IS NOT NULL
                UNION ALL SELECT node.id, given.value FROM json_each($1) given
                    CROSS JOIN dispatch_nodes node INDEXED BY dispatch_nodes_by_serial
                    WHERE folded_serial = given.value AND folded_serial <> ''
                    AND key_hash IS NOT NULL
                UNION ALL SELECT node.id, given.value FROM json_each($1) given
                    CROSS JOIN dispatch_nodes node INDEXED BY dispatch_nodes_by_uuid
                    WHERE folded_uuid = given.value AND folded_uuid <> ''
                    AND key_hash IS NOT NULL",
        };
        self.all(sql.bind(List::Texts(names)), matched).await
    }

    /// The identifiers of the enrolled nodes that have these in folded form, oldest node first.
    pub(crate) async fn spellings_of(&mut self, folded: Vec<String>) -> Result<Vec<String>, Error> {
        let sql = Sql {
            postgres: "SELECT id AS node_id, host_identifier AS value FROM dispatch_nodes
                WHERE folded_identifier = ANY($1) AND key_hash IS NOT NULL",
            sqlite: "SELECT node.id AS node_id, host_identifier AS value FROM json_each($1) given
                CROSS JOIN dispatch_nodes node INDEXED BY dispatch_nodes_by_folded_identifier
                WHERE folded_identifier = given.value AND key_hash IS NOT NULL",
        };
        let mut spellings = self.all(sql.bind(List::Texts(folded)), matched).await?;
        // Here, because an ORDER BY would offer the planner a walk of the primary key.
        spellings.sort_unstable_by_key(|spelling| spelling.node);
        Ok(spellings.into_iter().map(|spelling| spelling.value).collect())
    }

    /// Every enrolled node, in order, with its folded host name, computer name, serial number,
    /// identifier and UUID. Any but the identifier may be blank.
    pub(crate) async fn every_name(&mut self) -> Result<Vec<(NodeId, [String; 5])>, Error> {
        let sql = Sql::same(
            "SELECT id, folded_hostname, folded_computer_name, folded_serial, folded_identifier,
                folded_uuid
            FROM dispatch_nodes WHERE key_hash IS NOT NULL ORDER BY id",
        );
        self.all(sql, |row| {
            let names = [
                row.get("folded_hostname")?,
                row.get("folded_computer_name")?,
                row.get("folded_serial")?,
                row.get("folded_identifier")?,
                row.get("folded_uuid")?,
            ];
            Ok((row.get("id")?, names))
        })
        .await
    }

    /// Every platform, with the oldest enrolled node that is on it. It reads all the nodes.
    pub(crate) async fn every_platform(&mut self) -> Result<Vec<Match>, Error> {
        let sql = Sql::same(
            "SELECT min(id) AS node_id, platform AS value FROM dispatch_nodes
            WHERE platform <> '' AND key_hash IS NOT NULL GROUP BY platform ORDER BY 1",
        );
        self.all(sql, matched).await
    }

    /// The enrolled nodes on one of these platforms.
    pub(crate) async fn nodes_with_platforms(
        &mut self,
        platforms: Vec<String>,
    ) -> Result<Vec<Match>, Error> {
        let sql = Sql {
            postgres: "SELECT id AS node_id, platform AS value FROM dispatch_nodes
                WHERE platform = ANY($1) AND key_hash IS NOT NULL",
            sqlite: "SELECT node.id AS node_id, given.value FROM json_each($1) given
                CROSS JOIN dispatch_nodes node INDEXED BY dispatch_nodes_by_platform
                WHERE platform = given.value AND key_hash IS NOT NULL",
        };
        self.all(sql.bind(List::Texts(platforms)), matched).await
    }
}

pub(super) fn matched(row: &Row) -> Result<Match, Error> {
    Ok(Match { node: row.get("node_id")?, value: row.get("value")? })
}
