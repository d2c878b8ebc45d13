//! Storing the blocks of uploads. Small ones that arrive together share a commit.

use std::time::Duration;

use dispatch_merge::{Limits, Merger, RoundTrip};
use dispatch_queries::{
    Error, ErrorKind,
    tables::{Connection, Tables},
};
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::{
    Carves, archive,
    statements::{
        pieces,
        uploads::{self, SessionHash, Upload},
    },
    upload::{EMPTY, NOT_ASKED, Rejected},
};
use crate::limits::{MIB, REQUEST_TIME};

/// Few lanes and short commits, so that blocks never take every connection, or every turn at
/// SQLite's one writer, from the results of queries. The buffer bounds what waits.
const MERGING: Limits = Limits { lanes: 2, merged: MIB, queued: 16_384 };
/// What a block's statements cost, in bytes that would take as long to store.
const OVERHEAD: usize = 16 << 10;

/// The bytes of one block.
pub(crate) struct Block {
    session: SessionHash,
    number: u64,
    pieces: Vec<Vec<u8>>,
}

impl Block {
    /// Takes the pieces from a [`Decoder`](super::Decoder).
    pub(crate) fn new(session: &str, number: u64, pieces: Vec<Vec<u8>>) -> Self {
        Self { session: Sha256::digest(session).into(), number, pieces }
    }
}

impl Carves {
    /// Returns once the block is committed. If it has come before, the first one stays.
    pub(crate) async fn store_block(&self, block: Block) -> Result<(), Rejected> {
        let found = uploads::by_session(&mut self.tables.read().await?, block.session).await?;
        let Some((upload, is_wanted)) = found else {
            return Err(Rejected::Unwanted { node: None, cause: NOT_ASKED.to_owned() });
        };
        let refusal = |cause: &str| Err(Rejected::by(upload.node, cause));
        if let Some(cause) = &upload.failure {
            return refusal(cause);
        } else if !is_wanted {
            return refusal(NOT_ASKED);
        }
        let start = block.number.saturating_mul(upload.block_size);
        let expected = upload.size.saturating_sub(start).min(upload.block_size);
        let length = block.pieces.iter().map(|piece| piece.len() as u64).sum();
        if expected == 0 {
            return refusal(&format!("the upload has no block {}", block.number));
        } else if length != expected {
            return refusal(&format!("the block has {length} bytes, and should have {expected}"));
        } else if upload.is_whole() {
            return Ok(());
        }

        let write = Write { upload: upload.id, start, length, pieces: block.pieces };
        match self.shared.blocks.call(write).await? {
            Stored::Part => {}
            Stored::Whole => self.seal_soon(upload).await,
            Stored::Refused => return refusal("the upload stalled, or is no longer wanted"),
        }
        Ok(())
    }
}

pub(super) struct Writer {
    tables: Tables,
    timeout: Duration,
}

pub(super) struct Write {
    upload: uploads::Id,
    start: u64,
    length: u64,
    pieces: Vec<Vec<u8>>,
}

#[derive(Clone, Copy)]
pub(super) enum Stored {
    Part,
    /// It was the last that its upload lacked.
    Whole,
    Refused,
}

impl Writer {
    pub(super) fn merger(tables: Tables, timeout: Duration) -> Merger<Self> {
        Merger::new(Self { tables, timeout }, MERGING)
    }

    async fn commit(&self, writes: Vec<Write>) -> Result<Vec<Stored>, Error> {
        let mut stored = vec![Stored::Refused; writes.len()];
        let mut writes: Vec<_> = writes.into_iter().enumerate().collect();
        // Every transaction locks its uploads in the same order.
        writes.sort_by_key(|(_, write)| write.upload);
        let mut db = self.tables.begin().await?;
        for (index, write) in writes {
            stored[index] = self.store(&mut db, write).await?;
        }
        db.commit().await?;
        Ok(stored)
    }

    async fn store(&self, db: &mut Connection<'_>, write: Write) -> Result<Stored, Error> {
        let Some(mut upload) = uploads::lock_if_open(db, write.upload).await? else {
            return Ok(Stored::Refused);
        };
        let is_empty = write.start == 0 && archive::is_empty(&write.pieces[0], upload.size);
        let mut end = write.start;
        for piece in write.pieces {
            let start = end;
            end += piece.len() as u64;
            if !pieces::insert(db, upload.id, start, piece).await? {
                // A block is stored whole or not at all, so this is its first piece.
                return Ok(Stored::Part);
            }
        }
        upload.received += write.length;
        if is_empty {
            upload.failure = Some(EMPTY.to_owned());
        } else if end == upload.size && !upload.is_whole() {
            upload.failure = skipped(&upload);
        }
        uploads::count_block(db, &upload, self.timeout).await?;
        Ok(if upload.is_whole() { Stored::Whole } else { Stored::Part })
    }
}

/// Why an upload will never be whole, if its agent is one that goes on after a block has failed.
pub(super) fn skipped(upload: &Upload) -> Option<String> {
    let Upload { received, size, .. } = upload;
    Some(format!(
        "the agent skipped a block or stopped, and {received} of {size} bytes came. It is osquery \
        {}, and before 5.22.0 a block that fails is never sent again: upgrade it",
        upload.old_agent.as_ref()?
    ))
}

impl RoundTrip for Writer {
    type Request = Write;
    type Reply = Stored;
    type Error = Error;

    async fn run(&self, writes: Vec<Write>) -> Result<Vec<Stored>, Error> {
        let late = |_| Error::new(ErrorKind::Timeout, "it did not store the blocks");
        timeout(REQUEST_TIME, self.commit(writes)).await.map_err(late)?
    }

    fn overloaded(&self) -> Error {
        Error::new(ErrorKind::Overloaded, "too many blocks are waiting for the database")
    }

    fn weight(write: &Write) -> usize {
        write.length as usize + OVERHEAD
    }
}
