//! Enrolling and removing nodes: the two ways in which a key changes.

use std::sync::Arc;

use dispatch_cache_core::merge::RoundTrip;

use super::{
    fold,
    key::{KeyHash, Secret},
    keyring::{KeyChange, Keyring},
    node::{RAPID, no_such_node},
};
use crate::{
    Enrolled, Enrollment, Error, NodeId, NodeRegistry, Outcome, PendingWork, QueryStore,
    sql::{
        database::{Connection, Database, TIMEOUT, overloaded},
        statement::sql,
    },
    task::within,
};

impl NodeRegistry {
    /// Gives a node a new key, and ends its old one.
    ///
    /// A node that is enrolled under this identifier keeps its id, tags and pending work.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a value past its limit, or a database
    /// failure. It is safe to call again.
    pub async fn enroll(&self, enrollment: Enrollment) -> Result<Enrolled, Error> {
        enrollment.validate()?;
        self.0.enrollments.call(enrollment).await
    }

    /// Ends a node's key, drops its tags, and records its pending queries as failed.
    ///
    /// Its results stay, and [`find`](Self::find) still names it. If the host enrols again, it is
    /// a new node.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound), or a database failure, after which another call
    /// finishes the work.
    pub async fn remove(&self, node: NodeId) -> Result<(), Error> {
        let store = &self.0.store;
        let mut keys = KeyTransaction::begin(&store.db).await?;
        let select = sql!("SELECT key_hash FROM dispatch_nodes WHERE id = $1", node);
        let mut row = keys.transaction.first(select).await?.ok_or_else(|| no_such_node(node))?;
        let old_hash = row.optional()?;
        if old_hash.is_some() {
            let remove = "UPDATE dispatch_nodes
                SET key_hash = NULL, key_revision = $2, removed_at = {now} WHERE id = $1";
            keys.transaction.execute(sql!(remove, node, keys.next_revision())).await?;
            let untag = sql!("DELETE FROM dispatch_tags WHERE node_id = $1", node);
            keys.transaction.execute(untag).await?;
            keys.record(node, old_hash, None);
        }
        keys.commit(&self.0.keyring).await?;

        for query in store.pending(node).await? {
            store.report(node, query.id(), Outcome::from_error("the node was removed")).await?;
        }
        old_hash.map(drop).ok_or_else(|| no_such_node(node))
    }
}

/// Commits many enrolments at once.
pub(super) struct Enroll(pub(super) Arc<Database>, pub(super) Arc<Keyring>);

impl RoundTrip for Enroll {
    type Request = Enrollment;
    type Reply = Enrolled;
    type Error = Error;

    async fn run(&self, enrollments: Vec<Enrollment>) -> Result<Vec<Enrolled>, Error> {
        within(TIMEOUT, async {
            let mut keys = KeyTransaction::begin(&self.0).await?;
            let mut enrolled = Vec::with_capacity(enrollments.len());
            for enrollment in &enrollments {
                enrolled.push(keys.enroll(enrollment).await?);
            }
            keys.commit(&self.1).await.map(|()| enrolled)
        })
        .await
    }

    fn overloaded(&self) -> Error {
        overloaded()
    }
}

/// Holds the lock on the keys' state, which makes their revisions visible in order.
struct KeyTransaction<'a> {
    transaction: Connection<'a>,
    revision: i64,
    digest: i64,
    changes: Vec<KeyChange>,
}

impl<'a> KeyTransaction<'a> {
    async fn begin(db: &'a Database) -> Result<Self, Error> {
        let mut transaction = db.begin().await?;
        let lock = sql!("SELECT revision, digest FROM dispatch_key_state WHERE id = 1 {lock}");
        let mut state = transaction.one(lock).await?;
        Ok(Self { transaction, revision: state.get()?, digest: state.get()?, changes: Vec::new() })
    }

    async fn enroll(&mut self, enrollment: &Enrollment) -> Result<Enrolled, Error> {
        let Enrollment { host_identifier, hostname, platform, details } = enrollment;
        let known = "SELECT id, key_hash FROM dispatch_nodes
            WHERE host_identifier = $1 AND removed_at IS NULL";
        let known = self.transaction.first(sql!(known, host_identifier.as_str())).await?;
        let secret = Secret::random();
        let mut write = sql!(
            "",
            secret.hash(),
            self.next_revision(),
            hostname.as_str(),
            fold(hostname).as_str(),
            platform.as_str(),
            details.as_str(),
        );
        let mut old_hash = None;
        if let Some(mut known) = known {
            write.text =
                "UPDATE dispatch_nodes SET key_hash = $1, key_revision = $2, hostname = $3,
                folded_hostname = $4, platform = $5, details = $6, enrolled_at = {now},
                last_seen = {now}, enrollments = enrollments + 1, rapid_enrollments =
                    CASE WHEN enrolled_at > {now} - $8 THEN rapid_enrollments + 1 ELSE 0 END
                WHERE id = $7 RETURNING id"
                    .into();
            write.parameters.extend([known.get::<NodeId>()?.into(), RAPID.into()]);
            old_hash = known.optional()?;
        } else {
            write.text = "INSERT INTO dispatch_nodes (key_hash, key_revision, hostname,
                folded_hostname, platform, details, host_identifier, folded_identifier,
                enrolled_at, last_seen)
                VALUES ($1, $2, $3, $4, $5, $6, $7, $8, {now}, {now}) RETURNING id"
                .into();
            let folded = fold(host_identifier);
            write.parameters.extend([host_identifier.as_str().into(), folded.as_str().into()]);
        }
        let node = self.transaction.one(write).await?.get()?;
        self.record(node, old_hash, Some(secret.hash()));
        Ok(Enrolled { node, key: secret.into_key(node) })
    }

    fn next_revision(&self) -> i64 {
        self.revision + 1
    }

    /// Accounts for a node's row, which has been written with the next revision.
    fn record(&mut self, node: NodeId, old: Option<KeyHash>, hash: Option<KeyHash>) {
        self.revision = self.next_revision();
        self.digest ^= old.map_or(0, KeyHash::digest) ^ hash.map_or(0, KeyHash::digest);
        self.changes.push(KeyChange { node, revision: self.revision, hash });
    }

    async fn commit(mut self, keyring: &Keyring) -> Result<(), Error> {
        let update = "UPDATE dispatch_key_state SET revision = $1, digest = $2 WHERE id = 1";
        self.transaction.execute(sql!(update, self.revision, self.digest)).await?;
        self.transaction.commit().await?;
        self.changes.iter().for_each(|change| keyring.end_key_before(change));
        Ok(())
    }
}
