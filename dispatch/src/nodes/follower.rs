//! The one way in which a registry learns what other instances did to nodes.
//!
//! One statement brings the nodes that changed after a revision, the digest of all keys, and the
//! version of the tags. That keeps the keyring, the directory and every `TagHolders` in step.

use std::{mem, sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, oneshot},
    time::{Instant, sleep_until, timeout},
};

use super::{directory::Directory, keyring::Keyring};
use crate::{
    Error, defaults,
    sql::{
        database::{Database, Purpose},
        operations::changes::Changes,
    },
    task::{Background, Outage, Restarts, background, within},
};

pub(super) struct Follower {
    db: Arc<Database>,
    keyring: Arc<Keyring>,
    /// `None` until something needs the names.
    directory: Option<Directory>,
    /// Every change up to this revision has been applied.
    revision: i64,
    /// The database's own revision at the last read.
    newest: i64,
    /// The digest of the keys in the keyring.
    digest: i64,
    /// How that differed from the database's digest when they were last compared.
    drift: i64,
}

/// Starts following, and waits a bounded time for the first attempt.
pub(super) async fn start(follower: Arc<Mutex<Follower>>, max_staleness: Duration) -> Background {
    let (starting, started) = oneshot::channel::<()>();
    let restarts = Restarts::of("node_keys");
    let task = background(async move {
        let mut starting = Some(starting);
        let outage = Outage::new("reading node keys");
        loop {
            let began = Instant::now();
            let turn = async { outage.observe(follower.lock().await.catch_up().await) };
            restarts.despite_panic(turn).await;
            drop(starting.take());
            sleep_until(began + max_staleness * 2 / 5).await;
        }
    });
    _ = timeout(max_staleness, started).await;
    task
}

impl Follower {
    pub(super) fn new(db: Arc<Database>, keyring: Arc<Keyring>, keeps_names: bool) -> Self {
        let directory = keeps_names.then(Directory::default);
        Self { db, keyring, directory, revision: 0, newest: 0, digest: 0, drift: 0 }
    }

    /// The nodes as they are in the database now.
    pub(super) async fn directory(&mut self) -> Result<&Directory, Error> {
        if self.directory.is_none() {
            // Reading every node again leaves the keyring as it is.
            self.directory = Some(Directory::default());
            self.revision = 0;
        }
        self.catch_up().await?;
        Ok(self.directory.get_or_insert_default())
    }

    /// If it is dropped, the next call carries on from its last page.
    async fn catch_up(&mut self) -> Result<(), Error> {
        let mut has_reloaded = false;
        loop {
            let began = Instant::now();
            let Changes { state, nodes } = within(defaults::DATABASE_TIMEOUT, self.read()).await?;
            // A restore that undoes only changes of details leaves the digest as it was.
            if mem::replace(&mut self.newest, state.version.revision) > state.version.revision {
                self.forget_all();
                continue;
            }
            let is_last_page = nodes.len() < defaults::PAGE_SIZE;
            self.digest ^= self.keyring.apply(&nodes);
            if let Some(last) = nodes.last() {
                self.revision = last.key.revision;
            }
            if let Some(directory) = &mut self.directory {
                directory.apply(nodes);
            }
            if !is_last_page {
                continue;
            }

            // A drift that outlasts a reload comes from rows that were edited by hand.
            let earlier_drift = mem::replace(&mut self.drift, self.digest ^ state.digest);
            if self.drift == 0 || self.drift == earlier_drift {
                self.keyring.confirm(state.version, began);
                return Ok(());
            }
            tracing::warn!("the node keys changed outside any revision; reloading them");
            self.forget_all();
            if mem::replace(&mut has_reloaded, true) {
                return Err(Error::database("the node keys keep changing outside any revision"));
            }
        }
    }

    async fn read(&self) -> Result<Changes, Error> {
        let with_names = self.directory.is_some();
        let mut connection = self.db.connection(Purpose::Repair).await?;
        connection.changes(self.revision, defaults::PAGE_SIZE, with_names).await
    }

    fn forget_all(&mut self) {
        self.keyring.clear();
        if let Some(directory) = &mut self.directory {
            *directory = Directory::default();
        }
        self.revision = 0;
        self.digest = 0;
    }
}
