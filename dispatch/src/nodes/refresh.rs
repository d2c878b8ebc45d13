//! Keeping nodes' details current.
//!
//! A reading is compared with the digest in the keyring, so one that changes nothing costs no
//! statement. The others wait here and are written together, since a new config or a reboot
//! changes the details of a whole fleet.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::{
    keyring::Keyring,
    last_seen::LastSeen,
    reading::{Reading, Revised, revise},
};
use crate::{
    Error, NodeId, NodeRegistry,
    details::Digest,
    sql::database::{Database, overloaded},
    task::{Outage, Restarts},
};

/// So many readings are written without waiting for more, in one commit.
const BATCH: usize = 250;
const MOST_WAITING: usize = 4 * BATCH;
/// Enough to show clones. One node cannot crowd out the others.
const MOST_OF_A_NODE: usize = 8;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

impl NodeRegistry {
    /// Takes a new reading of a node's details, and returns whether it is known to differ from the
    /// last. Call it for each node [once a period](crate::NodeRegistryBuilder::details_every).
    ///
    /// `json` is an object of up to 32 KiB, with a row from any of osquery's `system_info`,
    /// `os_version` and `osquery_info`, as in an [enrolment](crate::Enrollment::details). Those
    /// rows replace the stored ones, and the node's names follow.
    ///
    /// A reading that changes nothing costs no statement. The others are written in the
    /// background: at once, or together after at most a tenth of the period or a minute. After one
    /// that differs, read again soon: that is how [clones](crate::Node::is_contested) show.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if it has no such row or is past a limit,
    /// or [`Overloaded`](crate::ErrorKind::Overloaded) if too many are waiting to be written.
    pub fn refresh_details(&self, node: NodeId, json: &str) -> Result<bool, Error> {
        self.0.refresher.take(node, Reading::new(json)?)
    }
}

pub(super) struct Refresher {
    db: Arc<Database>,
    keyring: Arc<Keyring>,
    last_seen: Arc<LastSeen>,
    period: Duration,
    /// Oldest first. A reading stays until it is committed.
    waiting: Mutex<Vec<(NodeId, Arc<Reading>)>>,
    has_any: Notify,
    has_a_batch: Notify,
    writing: tokio::sync::Mutex<()>,
}

impl Refresher {
    pub(super) fn new(
        db: Arc<Database>,
        keyring: Arc<Keyring>,
        last_seen: Arc<LastSeen>,
        period: Duration,
    ) -> Self {
        Self {
            db,
            keyring,
            last_seen,
            period,
            waiting: Mutex::default(),
            has_any: Notify::new(),
            has_a_batch: Notify::new(),
            writing: tokio::sync::Mutex::default(),
        }
    }

    fn take(&self, node: NodeId, reading: Reading) -> Result<bool, Error> {
        let mut waiting = self.waiting.lock();
        let earlier: Vec<_> = waiting.iter().filter(|(of, _)| *of == node).collect();
        let known = match earlier.last() {
            Some((_, last)) => Some(last.digest),
            None => self.keyring.details_of(node),
        };
        if known.is_some_and(|known| reading.agrees_with(&known)) {
            if earlier.is_empty() {
                self.last_seen.record_reading(node);
            }
            return Ok(false);
        }
        if earlier.len() >= MOST_OF_A_NODE || waiting.len() >= MOST_WAITING {
            return Err(overloaded());
        }
        waiting.push((node, Arc::new(reading)));
        self.has_any.notify_one();
        if waiting.len() >= BATCH {
            self.has_a_batch.notify_waiters();
        }
        Ok(known.is_some())
    }

    pub(super) async fn keep_writing(self: Arc<Self>, restarts: Restarts) {
        let outage = Outage::new("writing nodes' details");
        let pause = (self.period / 10).min(LONGEST_PAUSE);
        loop {
            self.has_any.notified().await;
            let turn = async { outage.observe(self.write_all().await) };
            if let Some(Ok(())) = restarts.despite_panic(turn).await {
                _ = timeout(pause, self.has_a_batch.notified()).await;
            } else {
                self.has_any.notify_one();
                sleep(pause).await;
            }
        }
    }

    /// Writes those that were waiting when it began.
    pub(super) async fn write_all(&self) -> Result<(), Error> {
        let _alone = self.writing.lock().await;
        let readings = self.waiting.lock().clone();
        for batch in readings.chunks(BATCH) {
            for (node, revision, digest) in self.write(batch).await? {
                self.keyring.set_details(node, revision, digest);
            }
            self.waiting.lock().drain(..batch.len());
        }
        Ok(())
    }

    /// Returns each node that changed, with its new revision and digest.
    async fn write(
        &self,
        batch: &[(NodeId, Arc<Reading>)],
    ) -> Result<Vec<(NodeId, i64, Digest)>, Error> {
        let mut readings = HashMap::<_, Vec<_>>::new();
        for (node, reading) in batch {
            readings.entry(*node).or_default().push(&**reading);
        }
        let ids: Vec<_> = readings.keys().copied().collect();

        let mut transaction = self.db.begin().await?;
        let mut state = transaction.lock_key_state().await?;
        let now = Instant::now();
        let mut writes = Vec::new();
        let mut episodes = Vec::new();
        for stored in transaction.nodes(&ids).await? {
            let revision = state.revision + 1;
            match revise(&stored, &readings[&stored.id], now, revision, self.period) {
                Revised::Changed { write, history } => {
                    state.revision = revision;
                    writes.push(*write);
                    episodes.extend(history);
                }
                Revised::Confirmed => self.last_seen.record_reading(stored.id),
                Revised::Outdated => {}
            }
        }
        if !writes.is_empty() {
            transaction.write_details(&writes).await?;
            transaction.insert_episodes(&episodes).await?;
            transaction.set_key_state(state).await?;
        }
        transaction.commit().await?;
        Ok(writes.iter().map(|write| (write.node, write.revision, write.summary.digest)).collect())
    }
}
