//! Enrolling and removing nodes: the two ways in which a key changes.

use std::{collections::HashMap, panic::resume_unwind, sync::Arc, time::SystemTime};

use dispatch_merge::RoundTrip;
use uuid::Uuid;

use super::{
    history,
    key::{KeyHash, Secret},
    keyring::Keyring,
    node::{RAPID, no_such_node},
    secret_tags::{self, Record},
    tags::normalize_tags,
};
use crate::{
    Enrolled, Enrollment, Error, NodeId, NodeRegistry, Scope, SecretChange,
    details::Details,
    names::{better_name, fold},
    sql::{
        database::{Connection, Database, Transaction, overloaded},
        operations::{
            keys::{NodeWrite, StoredHash, StoredKey},
            nodes::StoredNode,
            state::KeyState,
        },
        report::fail_queries_of_removed,
        statement::Statement,
    },
};

impl NodeRegistry {
    /// Gives a node a new key, and ends its old one.
    ///
    /// A node that is enrolled under this identifier keeps its id and pending work, and its tags
    /// but for [those of its last secret](Enrollment::tags).
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a value past its limit, or a database
    /// failure. It is safe to call again.
    pub async fn enroll(&self, enrollment: Enrollment) -> Result<Enrolled, Error> {
        self.admit(enrollment, None).await
    }

    /// As [`enroll`](Self::enroll). If another secret changes the node's tags, the statement that
    /// `record` returns is part of the same commit. It is for an audit trail in
    /// [a table of your own](crate::tables).
    ///
    /// # Errors
    ///
    /// Those of [`enroll`](Self::enroll). Enrolments share commits, so a statement that fails can
    /// fail others too.
    pub async fn enroll_and_record(
        &self,
        enrollment: Enrollment,
        record: impl Fn(&SecretChange) -> Statement + Send + Sync + 'static,
    ) -> Result<Enrolled, Error> {
        self.admit(enrollment, Some(Box::new(record))).await
    }

    async fn admit(
        &self,
        mut enrollment: Enrollment,
        record: Option<Record>,
    ) -> Result<Enrolled, Error> {
        enrollment.validate()?;
        enrollment.tags = normalize_tags(&enrollment.tags)?.into_iter().collect();
        if let Some(name) = better_name(&enrollment.hostname, &enrollment.details) {
            enrollment.hostname = name;
        }
        self.0.enrollments.call((enrollment, record)).await
    }

    /// Ends a node's key, drops its tags, and records its pending queries as failed.
    ///
    /// That is one commit, which goes ahead even if this call is dropped. Its results stay, and
    /// [`find`](Self::find) names it until [`purge`](crate::SqlStore::purge) has taken them. If
    /// the host enrols again, it is a new node.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound), or a database failure. It is safe to call again.
    pub async fn remove(&self, node: NodeId) -> Result<(), Error> {
        let db = Arc::clone(&self.0.store.db);
        let keyring = Arc::clone(&self.0.keyring);
        let scope = self.scope().clone();
        match tokio::spawn(async move { remove(&db, &keyring, &scope, node).await }).await {
            Ok(removed) => removed,
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            Err(shutting_down) => Err(Error::database(shutting_down)),
        }
    }
}

async fn remove(
    db: &Database,
    keyring: &Keyring,
    scope: &Scope,
    node: NodeId,
) -> Result<(), Error> {
    let mut transaction = db.begin().await?;
    // So a create comes wholly before this, or after it and sees that the node is gone.
    transaction.hold_off_linking().await?;
    let mut keys = KeyChanges::lock(&mut transaction).await?;
    let members = transaction.members_among(scope, [node]).await?;
    let Some(old) = transaction.keys_of(&[node]).await?.pop().filter(|_| members.has(node)) else {
        return transaction.commit().await.and(Err(no_such_node(node)));
    };
    keys.end(&mut transaction, &old).await?;
    fail_queries_of_removed(&mut transaction, &[node]).await?;
    keys.commit(transaction, keyring).await?;
    old.hash.map(drop).ok_or_else(|| no_such_node(node))
}

/// Returns the nodes that it removed. The caller commits.
pub(super) async fn remove_unseen(
    transaction: &mut Connection<'_>,
    nodes: &[NodeId],
    since: SystemTime,
) -> Result<Vec<NodeId>, Error> {
    transaction.hold_off_linking().await?;
    let mut keys = KeyChanges::lock(transaction).await?;
    // Under each row's lock, since a node may have come back meanwhile.
    let unseen = transaction.lock_unseen(nodes, since).await?;
    for old in transaction.keys_of(&unseen).await? {
        keys.end(transaction, &old).await?;
    }
    let removed: Vec<_> = keys.changed.iter().map(|key| key.node).collect();
    fail_queries_of_removed(transaction, &removed).await?;
    transaction.set_key_state(keys.state).await?;
    Ok(removed)
}

/// Commits many enrolments at once, in the same few statements however many there are.
pub(super) struct Enroll(pub(super) Arc<Database>, pub(super) Arc<Keyring>);

impl RoundTrip for Enroll {
    type Request = (Enrollment, Option<Record>);
    type Reply = Enrolled;
    type Error = Error;

    async fn run(&self, requests: Vec<Self::Request>) -> Result<Vec<Enrolled>, Error> {
        let (mut enrollments, records): (Vec<_>, Vec<_>) = requests.into_iter().unzip();
        let secrets: Vec<_> = enrollments.iter().map(|_| Secret::random()).collect();
        let mut transaction = self.0.begin().await?;
        let mut keys = KeyChanges::lock(&mut transaction).await?;
        respell_uuids(&mut transaction, &mut enrollments).await?;
        let writes = one_for_each_identifier(&enrollments, &secrets, &mut keys);
        let (nodes, known) = write_nodes(&mut transaction, writes, &mut keys).await?;
        secret_tags::settle(&mut transaction, &enrollments, &records, &nodes, &known).await?;
        keys.commit(transaction, &self.1).await?;

        let enrolled = |(enrollment, secret): (&Enrollment, Secret)| {
            let missing = || Error::database(sqlx::Error::RowNotFound);
            let node = *nodes.get(&enrollment.host_identifier).ok_or_else(missing)?;
            Ok(Enrolled { node, key: secret.into_key(node) })
        };
        enrollments.iter().zip(secrets).map(enrolled).collect()
    }

    fn overloaded(&self) -> Error {
        overloaded()
    }
}

/// Gives each UUID the spelling that is stored already, or else the first in this batch.
///
/// An exact match comes first, so each of two nodes that share a UUID stays itself. No unique index
/// can cover those, so it is the lock on the keys' state that keeps another enrolment out.
async fn respell_uuids(
    transaction: &mut Connection<'_>,
    enrollments: &mut [Enrollment],
) -> Result<(), Error> {
    let identifiers = enrollments.iter_mut().map(|enrollment| &mut enrollment.host_identifier);
    let uuids: Vec<_> = identifiers.filter(|text| Uuid::try_parse(text.trim()).is_ok()).collect();
    if uuids.is_empty() {
        return Ok(());
    }
    let mut known = transaction.spellings_of(uuids.iter().map(|uuid| fold(uuid)).collect()).await?;
    for uuid in uuids {
        if known.contains(uuid) {
            continue;
        }
        match known.iter().find(|known| known.trim().eq_ignore_ascii_case(uuid.trim())) {
            Some(known) => uuid.clone_from(known),
            None => known.push(uuid.clone()),
        }
    }
    Ok(())
}

/// Of enrolments that share an identifier the last wins, as it would in a later commit.
fn one_for_each_identifier<'a>(
    enrollments: &'a [Enrollment],
    secrets: &[Secret],
    keys: &mut KeyChanges,
) -> Vec<NodeWrite<'a>> {
    let mut writes = Vec::<NodeWrite<'a>>::new();
    for (enrollment, secret) in enrollments.iter().zip(secrets) {
        let Enrollment { host_identifier, hostname, platform, details, .. } = enrollment;
        let write = NodeWrite {
            host_identifier,
            folded_identifier: fold(host_identifier),
            hostname,
            folded_hostname: fold(hostname),
            platform,
            details,
            summary: Details::parse(details).summary(host_identifier, hostname),
            secret_tags: secret_tags::joined(&enrollment.tags),
            secret_id: enrollment.secret_id,
            hash: secret.hash().0,
            revision: keys.next_revision(),
            enrollments: 1,
        };
        match writes.iter_mut().find(|earlier| earlier.host_identifier == host_identifier) {
            Some(earlier) => *earlier = NodeWrite { enrollments: earlier.enrollments + 1, ..write },
            None => writes.push(write),
        }
    }
    writes
}

/// Returns the node that each identifier belongs to, and the known ones as they were before.
async fn write_nodes(
    transaction: &mut Connection<'_>,
    writes: Vec<NodeWrite<'_>>,
    keys: &mut KeyChanges,
) -> Result<(HashMap<String, NodeId>, Vec<StoredNode>), Error> {
    let identifiers = writes.iter().map(|write| write.host_identifier.to_owned()).collect();
    let known: HashMap<_, _> =
        transaction.keys_by_identifier(identifiers).await?.into_iter().collect();
    let (again, new): (Vec<_>, Vec<_>) =
        writes.into_iter().partition(|write| known.contains_key(write.host_identifier));

    let mut before = Vec::new();
    if !again.is_empty() {
        let ids: Vec<_> = again.iter().map(|write| known[write.host_identifier].node).collect();
        before = transaction.nodes(&ids).await?;
        keep_history(transaction, &before, &again).await?;
        transaction.update_nodes(&ids, &again, RAPID).await?;
        for (write, node) in again.iter().zip(ids) {
            let key = StoredKey { node, revision: write.revision, hash: Some(write.hash) };
            keys.record(known[write.host_identifier].hash, key);
        }
    }
    let mut nodes: HashMap<_, _> = known.into_iter().map(|(name, key)| (name, key.node)).collect();
    if !new.is_empty() {
        for (identifier, key) in transaction.insert_nodes(&new).await? {
            nodes.insert(identifier, key.node);
            keys.record(None, key);
        }
    }
    Ok((nodes, before))
}

/// Keeps what these nodes' results must still say once they have enrolled again.
async fn keep_history(
    transaction: &mut Connection<'_>,
    nodes: &[StoredNode],
    writes: &[NodeWrite<'_>],
) -> Result<(), Error> {
    let mut episodes = Vec::new();
    for node in nodes {
        let write = writes.iter().find(|write| write.host_identifier == node.host_identifier);
        episodes.extend(write.and_then(|write| history::rename(node, write.hostname)));
        if node.keeps_enrolling() {
            episodes.push(history::contest(node.id, node.enrolled_at, node.now, RAPID));
        }
    }
    transaction.insert_episodes(&episodes).await
}

/// The keys that one transaction changes, while it holds the lock on their state.
struct KeyChanges {
    state: KeyState,
    changed: Vec<StoredKey>,
}

impl KeyChanges {
    async fn lock(transaction: &mut Connection<'_>) -> Result<Self, Error> {
        Ok(Self { state: transaction.lock_key_state().await?, changed: Vec::new() })
    }

    fn next_revision(&mut self) -> i64 {
        self.state.revision += 1;
        self.state.revision
    }

    /// Accounts for a key that has been written in place of an old one.
    fn record(&mut self, old: Option<StoredHash>, new: StoredKey) {
        let digest = |hash: Option<StoredHash>| hash.map(KeyHash).map_or(0, KeyHash::digest);
        self.state.digest ^= digest(old) ^ digest(new.hash);
        self.changed.push(new);
    }

    /// Removes the key's node, unless it was removed before.
    async fn end(
        &mut self,
        transaction: &mut Connection<'_>,
        old: &StoredKey,
    ) -> Result<(), Error> {
        if old.hash.is_some() {
            let node = old.node;
            let revision = self.next_revision();
            transaction.mark_removed(node, revision).await?;
            transaction.keep_last_tags(node).await?;
            transaction.delete_all_tags(node).await?;
            self.record(old.hash, StoredKey { node, revision, hash: None });
        }
        Ok(())
    }

    async fn commit(
        self,
        mut transaction: Transaction<'_>,
        keyring: &Keyring,
    ) -> Result<(), Error> {
        transaction.set_key_state(self.state).await?;
        transaction.commit().await?;
        self.changed.iter().for_each(|key| keyring.end_key_before(key));
        Ok(())
    }
}
