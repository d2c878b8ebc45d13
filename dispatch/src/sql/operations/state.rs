//! The one row of `dispatch_state`, that of `dispatch_key_state`, and the tables as a whole.

use crate::{
    Error, Revision,
    sql::{
        database::Connection,
        statement::{Sql, Statement},
    },
};

pub(crate) struct Deployment {
    pub(crate) id: String,
    pub(crate) needs_mending: bool,
}

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "nodes"), expect(dead_code, reason = "mending only takes its lock"))]
pub(crate) struct KeyState {
    pub(crate) revision: i64,
    pub(crate) digest: i64,
}

impl Connection<'_> {
    pub(crate) async fn deployment(&mut self) -> Result<Deployment, Error> {
        let sql = Sql::same("SELECT deployment_id, needs_mending FROM dispatch_state WHERE id = 1");
        self.one(sql, |row| {
            Ok(Deployment {
                id: row.get("deployment_id")?,
                needs_mending: row.get("needs_mending")?,
            })
        })
        .await
    }

    /// Whoever changes a key or a tag takes this lock first. It makes the keys' revisions visible
    /// in order, and keeps a tag from landing on a node that is being removed.
    pub(crate) async fn lock_key_state(&mut self) -> Result<KeyState, Error> {
        let sql = Sql {
            postgres: "SELECT revision, digest FROM dispatch_key_state WHERE id = 1 FOR UPDATE",
            sqlite: "SELECT revision, digest FROM dispatch_key_state WHERE id = 1",
        };
        self.one(sql, |row| {
            Ok(KeyState { revision: row.get("revision")?, digest: row.get("digest")? })
        })
        .await
    }

    /// Has every registry look again, as a change to the tags does. It locks the keys' state.
    pub(crate) async fn announce_to_registries(&mut self) -> Result<(), Error> {
        let sql = Sql::same("UPDATE dispatch_key_state SET tags_version = $1 WHERE id = 1");
        self.execute(sql.bind(fastrand::i64(..))).await.map(drop)
    }

    pub(crate) async fn newest_revision(&mut self) -> Result<Revision, Error> {
        let sql = Sql::same("SELECT revision FROM dispatch_state WHERE id = 1");
        let read = Statement::from(sql).idle_read("revision bigint");
        self.one(read, |row| row.get("revision").map(Revision::new)).await
    }

    /// The row stays locked until the commit, so revisions become visible in order. Following the
    /// clock keeps a restored database from reusing revisions that engines have seen.
    pub(crate) async fn next_revision(&mut self) -> Result<Revision, Error> {
        let sql = Sql {
            postgres: "UPDATE dispatch_state
                SET revision = greatest(revision + 1, dispatch_now() * 1000)
                WHERE id = 1 RETURNING revision",
            sqlite: "UPDATE dispatch_state
                SET revision = max(revision + 1, (SELECT now FROM dispatch_clock) * 1000)
                WHERE id = 1 RETURNING revision",
        };
        self.one(sql, |row| row.get("revision").map(Revision::new)).await
    }

    /// A write that harms nothing: revisions may leave gaps.
    pub(crate) async fn skip_a_revision(&mut self) -> Result<(), Error> {
        let sql = Sql::same("UPDATE dispatch_state SET revision = revision + 1 WHERE id = 1");
        self.execute(sql).await.map(drop)
    }

    pub(crate) async fn drop_schema(&mut self) -> Result<(), Error> {
        let tables = Sql {
            postgres: "DROP TABLE IF EXISTS dispatch_last_tags,
                dispatch_tags, dispatch_nodes, dispatch_key_state,
                dispatch_unanswered, dispatch_results, dispatch_links, dispatch_batches,
                dispatch_queries, dispatch_state, dispatch_migrations, dispatch_node_history,
                dispatch_query_records",
            sqlite: "DROP TABLE IF EXISTS dispatch_node_history;
                DROP TABLE IF EXISTS dispatch_last_tags;
                DROP TABLE IF EXISTS dispatch_tags; DROP TABLE IF EXISTS dispatch_nodes;
                DROP TABLE IF EXISTS dispatch_key_state; DROP TABLE IF EXISTS dispatch_unanswered;
                DROP TABLE IF EXISTS dispatch_results; DROP TABLE IF EXISTS dispatch_links;
                DROP TABLE IF EXISTS dispatch_batches; DROP TABLE IF EXISTS dispatch_queries;
                DROP TABLE IF EXISTS dispatch_query_records;
                DROP TABLE IF EXISTS dispatch_state; DROP TABLE IF EXISTS dispatch_migrations",
        };
        let the_rest = Sql {
            postgres: "DROP FUNCTION IF EXISTS dispatch_now(), dispatch_read(text),
                dispatch_tags_changed()",
            sqlite: "DROP VIEW IF EXISTS dispatch_clock",
        };
        self.execute(tables).await?;
        self.execute(the_rest).await.map(drop)
    }
}
