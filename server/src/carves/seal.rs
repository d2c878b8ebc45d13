//! Reading an upload through once it is whole, for its SHA-256 and its members.
//!
//! Its blocks may have come in any order and to any instance, so this reads what was stored.

use std::{
    io::{self, BufReader, Cursor, Read},
    time::Duration,
};

use dispatch_queries::{Error, ErrorKind, tables::Connection};
use sha2::{Digest, Sha256};
use tokio::{sync::mpsc, task, time::timeout};

use super::{
    Archive, Carves,
    members::Members,
    statements::uploads::{self, Upload},
    together::Write,
};
use crate::{limits::WORK_TIME, telemetry::throttled_warning};

/// How long a look at a carve waits for seals, which go on without it.
const PATIENCE: Duration = Duration::from_secs(1);
const UPLOADS_AT_A_TIME: usize = 1_000;

impl Carves {
    pub(super) async fn seal_soon(&self, upload: Upload) {
        let carves = self.clone();
        for_at_most(WORK_TIME, async move { carves.seal(upload).await }).await;
    }

    pub(super) async fn seal_the_rest_soon(&self) {
        let carves = self.clone();
        for_at_most(PATIENCE, async move { carves.seal_the_rest().await }).await;
    }

    /// Seals what an instance left when it stopped, and what a release without seals stored.
    pub(super) async fn seal_the_rest(&self) -> Result<(), Error> {
        let Ok(_only_one) = self.in_flight.sealing_the_rest.try_lock() else {
            return Ok(());
        };
        let mut after = 0;
        loop {
            let mut db = self.tables.read().await?;
            let unsealed = uploads::unsealed(&mut db, after, UPLOADS_AT_A_TIME).await?;
            drop(db);
            let Some(last) = unsealed.last() else { return Ok(()) };
            after = last.id;
            for upload in unsealed {
                self.seal(upload).await?;
            }
        }
    }

    async fn seal(&self, upload: Upload) -> Result<(), Error> {
        let turn = self.in_flight.sealers.acquire().await;
        let id = upload.id;
        let (parts, receiver) = mpsc::channel(1);
        // Twice, since headers come on top of the files that a node may pack.
        let most_bytes = 2 * self.limits.archive_bytes;
        let reading = task::spawn_blocking(move || read_through(receiver, most_bytes));
        let mut archive = Archive::new(self.tables.clone(), upload);
        loop {
            match archive.next().await {
                Ok(Some(part)) => _ = parts.send(part).await,
                Ok(None) => break drop(parts),
                // It is being deleted.
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
                Err(error) => return Err(error),
            }
        }
        let (sha256, members) = reading.await.map_err(Error::database)?;
        drop(turn);
        self.in_flight.seals.call(Seal { upload: id, sha256, members }).await
    }
}

pub(super) struct Seal {
    upload: uploads::Id,
    sha256: [u8; 32],
    members: Option<Members>,
}

impl Write for Seal {
    type Outcome = ();
    // A carve must be able to end on a full disk.
    const IS_CLEARING: bool = true;

    fn rank(&self) -> i64 {
        self.upload
    }

    fn bytes(&self) -> usize {
        self.members.as_ref().map_or(0, |members| members.0.len())
    }

    async fn make(self, db: &mut Connection<'_>) -> Result<(), Error> {
        uploads::seal(db, self.upload, self.sha256, self.members).await
    }
}

async fn for_at_most(
    time: Duration,
    sealing: impl Future<Output = Result<(), Error>> + Send + 'static,
) {
    let sealing = tokio::spawn(async {
        if let Err(error) = sealing.await {
            throttled_warning!(%error, "cannot take an archive's SHA-256 yet");
        }
    });
    _ = timeout(time, sealing).await;
}

fn read_through(receiver: mpsc::Receiver<Vec<u8>>, most_bytes: u64) -> ([u8; 32], Option<Members>) {
    let mut parts = HashedParts { receiver, part: Cursor::default(), hash: Sha256::new() };
    let members = Members::of(BufReader::with_capacity(64 << 10, &mut parts), most_bytes);
    while parts.advance() {}
    (parts.hash.finalize().into(), members)
}

struct HashedParts {
    receiver: mpsc::Receiver<Vec<u8>>,
    part: Cursor<Vec<u8>>,
    hash: Sha256,
}

impl HashedParts {
    /// Returns whether there was another part.
    fn advance(&mut self) -> bool {
        let Some(part) = self.receiver.blocking_recv() else { return false };
        self.hash.update(&part);
        self.part = Cursor::new(part);
        true
    }
}

impl Read for HashedParts {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.part.read(buffer)? {
            0 if !buffer.is_empty() && self.advance() => self.part.read(buffer),
            length => Ok(length),
        }
    }
}
