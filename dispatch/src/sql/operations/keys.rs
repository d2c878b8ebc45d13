//! The nodes' keys: `dispatch_key_state`, and the writes to `dispatch_nodes` that change one.

use std::time::Duration;

use super::{mending::summary_columns, state::KeyState};
use crate::{
    Error, NodeId,
    details::Summary,
    sql::{
        database::Connection,
        statement::{Argument, List, Row, Sql},
    },
};

/// The SHA-256 of a key's secret part.
pub(crate) type StoredHash = [u8; 32];

/// A node's key as of one revision. A removed node has none.
pub(crate) struct StoredKey {
    pub(crate) node: NodeId,
    pub(crate) revision: i64,
    pub(crate) hash: Option<StoredHash>,
}

/// A node as its latest enrolment leaves it.
pub(crate) struct NodeWrite<'a> {
    pub(crate) host_identifier: &'a str,
    pub(crate) folded_identifier: String,
    pub(crate) hostname: &'a str,
    pub(crate) folded_hostname: String,
    pub(crate) platform: &'a str,
    pub(crate) details: &'a str,
    pub(crate) summary: Summary,
    pub(crate) secret_tags: String,
    pub(crate) secret_id: i64,
    pub(crate) hash: StoredHash,
    pub(crate) revision: i64,
    /// How many enrolments, one straight after another, this write stands for.
    pub(crate) enrollments: i64,
}

impl Connection<'_> {
    pub(crate) async fn set_key_state(&mut self, state: KeyState) -> Result<(), Error> {
        let sql =
            Sql::same("UPDATE dispatch_key_state SET revision = $1, digest = $2 WHERE id = 1");
        self.execute(sql.bind(state.revision).bind(state.digest)).await.map(drop)
    }

    pub(crate) async fn keys_of(&mut self, nodes: &[NodeId]) -> Result<Vec<StoredKey>, Error> {
        let sql = Sql {
            postgres: "SELECT id, key_revision, key_hash FROM dispatch_nodes WHERE id = ANY($1)",
            sqlite:
                "SELECT node.id, key_revision, key_hash
                FROM json_each($1) given CROSS JOIN dispatch_nodes node WHERE node.id = given.value",
        };
        self.all(sql.bind(nodes), key).await
    }

    /// The keys of the enrolled nodes that have these identifiers, each with its identifier.
    pub(crate) async fn keys_by_identifier(
        &mut self,
        identifiers: Vec<String>,
    ) -> Result<Vec<(String, StoredKey)>, Error> {
        let sql = Sql {
            postgres: "SELECT host_identifier, id, key_revision, key_hash FROM dispatch_nodes
                WHERE host_identifier = ANY($1) AND removed_at IS NULL",
            sqlite:
                "SELECT host_identifier, node.id, key_revision, key_hash FROM json_each($1) given
                CROSS JOIN dispatch_nodes node INDEXED BY dispatch_nodes_by_identifier
                WHERE host_identifier = given.value AND removed_at IS NULL",
        };
        self.all(sql.bind(List::Texts(identifiers)), identified_key).await
    }

    /// Gives them ids in order, and returns what [`Self::keys_by_identifier`] then would.
    pub(crate) async fn insert_nodes(
        &mut self,
        nodes: &[NodeWrite<'_>],
    ) -> Result<Vec<(String, StoredKey)>, Error> {
        let sql = Sql {
            postgres: "INSERT INTO dispatch_nodes (host_identifier, folded_identifier, hostname,
                    folded_hostname, platform, details, key_hash, key_revision, enrollments,
                    secret_tags, secret_id, folded_computer_name, folded_serial, folded_uuid,
                    details_digest, rapid_enrollments, enrolled_at, last_seen)
                SELECT *, enrollments - 1, dispatch_now(), dispatch_now()
                FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)
                    AS given(host_identifier, folded_identifier, hostname, folded_hostname,
                        platform, details, key_hash, key_revision, enrollments, secret_tags,
                        secret_id, computer_name, serial, uuid, digest)
                RETURNING host_identifier, id, key_revision, key_hash",
            sqlite: "INSERT INTO dispatch_nodes (host_identifier, folded_identifier, hostname,
                    folded_hostname, platform, details, key_hash, key_revision, enrollments,
                    secret_tags, secret_id, folded_computer_name, folded_serial, folded_uuid,
                    details_digest, rapid_enrollments, enrolled_at, last_seen)
                SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 4, value ->> 5,
                    unhex(value ->> 6), value ->> 7, value ->> 8, value ->> 9, value ->> 10,
                    value ->> 11, value ->> 12, value ->> 13, unhex(value ->> 14),
                    (value ->> 8) - 1, now, now
                FROM dispatch_clock CROSS JOIN json_each($1)
                RETURNING host_identifier, id, key_revision, key_hash",
        };
        let mut columns = vec![
            List::texts(nodes, |node| node.host_identifier.to_owned()),
            List::texts(nodes, |node| node.folded_identifier.clone()),
        ];
        columns.extend(enrolled_columns(nodes));
        self.all(sql.bind(Argument::rows(columns)), identified_key).await
    }

    /// Enrols known nodes again. An enrolment is rapid within `rapid` of the one before.
    pub(crate) async fn update_nodes(
        &mut self,
        ids: &[NodeId],
        nodes: &[NodeWrite<'_>],
        rapid: Duration,
    ) -> Result<(), Error> {
        let sql = Sql {
            postgres: "UPDATE dispatch_nodes node SET enrolled_at = dispatch_now(),
                    last_seen = dispatch_now(), recent_agents = '',
                    (hostname, folded_hostname, platform, details, key_hash, key_revision,
                        secret_tags, secret_id, folded_computer_name, folded_serial, folded_uuid,
                        details_digest, enrollments, rapid_enrollments) = (
                    SELECT hostname, folded_hostname, platform, details, key_hash, key_revision,
                        secret_tags, secret_id, computer_name, serial, uuid, digest,
                        node.enrollments + times,
                        times + CASE WHEN node.enrolled_at > dispatch_now() - $1
                            THEN node.rapid_enrollments ELSE -1 END
                    FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)
                        AS given(id, hostname, folded_hostname, platform, details, key_hash,
                            key_revision, times, secret_tags, secret_id, computer_name, serial,
                            uuid, digest)
                    WHERE given.id = node.id)
                WHERE id = ANY($2)",
            sqlite: "UPDATE dispatch_nodes SET enrolled_at = now, last_seen = now,
                    hostname = given ->> 1, folded_hostname = given ->> 2, platform = given ->> 3,
                    details = given ->> 4, key_hash = unhex(given ->> 5), key_revision = given ->> 6,
                    secret_tags = given ->> 8, secret_id = given ->> 9,
                    folded_computer_name = given ->> 10, folded_serial = given ->> 11,
                    folded_uuid = given ->> 12, details_digest = unhex(given ->> 13),
                    recent_agents = '', enrollments = enrollments + (given ->> 7),
                    rapid_enrollments = (given ->> 7)
                        + CASE WHEN enrolled_at > now - $1 THEN rapid_enrollments ELSE -1 END
                FROM (SELECT (SELECT now FROM dispatch_clock) AS now, value AS given
                    FROM json_each($2))
                WHERE id = given ->> 0",
        };
        let mut columns = vec![List::ints(ids, |id| id.get())];
        columns.extend(enrolled_columns(nodes));
        self.execute(sql.bind(rapid).bind(Argument::rows(columns))).await.map(drop)
    }

    pub(crate) async fn mark_removed(&mut self, node: NodeId, revision: i64) -> Result<(), Error> {
        let sql = Sql {
            postgres: "UPDATE dispatch_nodes
                SET key_hash = NULL, key_revision = $2, removed_at = dispatch_now() WHERE id = $1",
            sqlite: "UPDATE dispatch_nodes SET key_hash = NULL, key_revision = $2,
                removed_at = (SELECT now FROM dispatch_clock) WHERE id = $1",
        };
        self.execute(sql.bind(node).bind(revision)).await.map(drop)
    }
}

/// What every enrolment writes, whether or not the node is new.
fn enrolled_columns(nodes: &[NodeWrite<'_>]) -> Vec<List> {
    let mut columns = vec![
        List::texts(nodes, |node| node.hostname.to_owned()),
        List::texts(nodes, |node| node.folded_hostname.clone()),
        List::texts(nodes, |node| node.platform.to_owned()),
        List::texts(nodes, |node| node.details.to_owned()),
        List::Blobs(nodes.iter().map(|node| node.hash.to_vec()).collect()),
        List::ints(nodes, |node| node.revision),
        List::ints(nodes, |node| node.enrollments),
        List::texts(nodes, |node| node.secret_tags.clone()),
        List::ints(nodes, |node| node.secret_id),
    ];
    columns.extend(summary_columns(nodes, |node| &node.summary));
    columns
}

pub(super) fn key(row: &Row) -> Result<StoredKey, Error> {
    Ok(StoredKey {
        node: row.get("id")?,
        revision: row.get("key_revision")?,
        hash: row.optional("key_hash")?,
    })
}

fn identified_key(row: &Row) -> Result<(String, StoredKey), Error> {
    Ok((row.get("host_identifier")?, key(row)?))
}
