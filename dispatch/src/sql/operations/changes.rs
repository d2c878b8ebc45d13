//! What has become of the nodes since a revision, for the registry's follower.

use super::keys::{StoredKey, key};
use crate::{
    Error, NodeId,
    details::Digest,
    sql::{
        database::Connection,
        statement::{Row, Sql},
    },
};

const NAMES: [&str; 5] = [
    "folded_hostname",
    "folded_identifier",
    "folded_computer_name",
    "folded_serial",
    "folded_uuid",
];

/// One moment in the history of the nodes and their tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Version {
    /// Of the latest enrolment, removal or change of details.
    pub(crate) revision: i64,
    /// A random number, which a trigger replaces at every change to the tags.
    pub(crate) tags: i64,
}

#[derive(Clone, Copy)]
pub(crate) struct State {
    pub(crate) version: Version,
    /// Of all the keys.
    pub(crate) digest: i64,
}

pub(crate) struct Changes {
    pub(crate) state: State,
    /// In order of revision.
    pub(crate) nodes: Vec<Change>,
}

pub(crate) struct Change {
    pub(crate) key: StoredKey,
    pub(crate) details: Digest,
    /// `None` for a removal, and if names were not asked for.
    pub(crate) names: Option<Names>,
}

/// Each is in folded form.
pub(crate) struct Names {
    /// All that it is known by, with a NUL after each. No name has one, so no search spans two.
    pub(crate) all: Box<str>,
    pub(crate) platform: Box<str>,
}

impl Connection<'_> {
    /// A page of the nodes that changed after a revision. It is one statement, so that they and
    /// the state are of one moment.
    pub(crate) async fn changes(
        &mut self,
        since: i64,
        limit: usize,
        with_names: bool,
    ) -> Result<Changes, Error> {
        let sql = Sql::same(
            "SELECT digest, revision, tags_version, node.id, key_revision, key_hash,
                details_digest, folded_hostname, folded_identifier, folded_computer_name,
                folded_serial, folded_uuid, platform
            FROM dispatch_key_state state
            LEFT JOIN (SELECT id, key_revision, key_hash, details_digest,
                    CASE WHEN $3 = 1 THEN folded_hostname END AS folded_hostname,
                    CASE WHEN $3 = 1 THEN folded_identifier END AS folded_identifier,
                    CASE WHEN $3 = 1 THEN folded_computer_name END AS folded_computer_name,
                    CASE WHEN $3 = 1 THEN folded_serial END AS folded_serial,
                    CASE WHEN $3 = 1 THEN folded_uuid END AS folded_uuid,
                    CASE WHEN $3 = 1 THEN platform END AS platform
                FROM dispatch_nodes WHERE key_revision > $1 ORDER BY key_revision LIMIT $2
            ) node ON true
            WHERE state.id = 1 ORDER BY key_revision",
        );
        let columns = "digest bigint, revision bigint, tags_version bigint, id bigint,
            key_revision bigint, key_hash bytea, details_digest bytea,
            folded_hostname text, folded_identifier text, folded_computer_name text,
            folded_serial text, folded_uuid text, platform text";
        let select = sql.bind(since).bind(limit).bind(with_names).idle_read(columns);
        let rows = self.all(select, |row| Ok((state(row)?, change(row)?))).await?;

        let &(state, _) = rows.first().ok_or_else(|| Error::database(sqlx::Error::RowNotFound))?;
        let nodes = rows.into_iter().filter_map(|(_, change)| change).collect();
        Ok(Changes { state, nodes })
    }
}

pub(super) fn version(row: &Row) -> Result<Version, Error> {
    Ok(Version { revision: row.get("revision")?, tags: row.get("tags_version")? })
}

fn state(row: &Row) -> Result<State, Error> {
    Ok(State { version: version(row)?, digest: row.get("digest")? })
}

/// `None` for the one row that comes when nothing has changed.
fn change(row: &Row) -> Result<Option<Change>, Error> {
    if row.optional::<NodeId>("id")?.is_none() {
        return Ok(None);
    }
    let key = key(row)?;
    let names = if key.hash.is_some() { names(row)? } else { None };
    let details = row.optional("details_digest")?.unwrap_or_default();
    Ok(Some(Change { key, details, names }))
}

fn names(row: &Row) -> Result<Option<Names>, Error> {
    let Some(platform) = row.optional::<String>("platform")? else { return Ok(None) };
    let mut all = String::new();
    for column in NAMES {
        all += &row.get::<String>(column)?;
        all.push('\0');
    }
    Ok(Some(Names { all: all.into(), platform: platform.into() }))
}
