//! What has become of the nodes since a revision, for the registry's follower.

use super::keys::{StoredKey, key};
use crate::{
    Error, NodeId,
    sql::{
        database::Connection,
        statement::{Row, Sql},
    },
};

/// One moment in the history of the nodes and their tags.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Version {
    /// Of the latest enrolment or removal.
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
    /// `None` for a removal, and if names were not asked for.
    pub(crate) names: Option<Names>,
}

/// Each is in folded form.
pub(crate) struct Names {
    pub(crate) hostname: Box<str>,
    pub(crate) identifier: Box<str>,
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
                folded_hostname, folded_identifier, platform
            FROM dispatch_key_state state
            LEFT JOIN (SELECT id, key_revision, key_hash,
                    CASE WHEN $3 = 1 THEN folded_hostname END AS folded_hostname,
                    CASE WHEN $3 = 1 THEN folded_identifier END AS folded_identifier,
                    CASE WHEN $3 = 1 THEN platform END AS platform
                FROM dispatch_nodes WHERE key_revision > $1 ORDER BY key_revision LIMIT $2
            ) node ON true
            WHERE state.id = 1 ORDER BY key_revision",
        );
        let columns = "digest bigint, revision bigint, tags_version bigint, id bigint,
            key_revision bigint, key_hash bytea,
            folded_hostname text, folded_identifier text, platform text";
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
    Ok(Some(Change { key, names }))
}

fn names(row: &Row) -> Result<Option<Names>, Error> {
    let Some(hostname) = row.optional::<String>("folded_hostname")? else { return Ok(None) };
    Ok(Some(Names {
        hostname: hostname.into(),
        identifier: row.get::<String>("folded_identifier")?.into(),
        platform: row.get::<String>("platform")?.into(),
    }))
}
