//! Storing the blocks of uploads.

use std::time::Duration;

use dispatch_queries::{Error, tables::Connection};
use sha2::{Digest, Sha256};

use super::{
    Carves, archive,
    statements::{
        pieces,
        uploads::{self, SessionHash, Upload},
    },
    together::Write,
    upload::{EMPTY, NOT_ASKED, Rejected},
};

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
    ///
    /// `room` is what the request holds for the block. It is let go before the wait for a seal.
    pub(crate) async fn store_block(&self, block: Block, room: impl Send) -> Result<(), Rejected> {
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

        let timeout = self.limits.timeout;
        let write = NewBlock { upload: upload.id, start, length, pieces: block.pieces, timeout };
        let stored = self.in_flight.blocks.call(write).await?;
        drop(room);
        match stored {
            Stored::Part => {}
            Stored::Whole => self.seal_soon(upload).await,
            Stored::Refused => return refusal("the upload stalled, or is no longer wanted"),
        }
        Ok(())
    }
}

pub(super) struct NewBlock {
    upload: uploads::Id,
    start: u64,
    length: u64,
    pieces: Vec<Vec<u8>>,
    timeout: Duration,
}

pub(super) enum Stored {
    Part,
    /// It was the last that its upload lacked.
    Whole,
    Refused,
}

impl Write for NewBlock {
    type Outcome = Stored;
    const LANES: usize = 2;

    fn rank(&self) -> i64 {
        self.upload
    }

    fn bytes(&self) -> usize {
        self.length as usize
    }

    async fn make(self, db: &mut Connection<'_>) -> Result<Stored, Error> {
        let Some(mut upload) = uploads::lock_if_open(db, self.upload).await? else {
            return Ok(Stored::Refused);
        };
        let is_empty = self.start == 0 && archive::is_empty(&self.pieces[0], upload.size);
        let mut end = self.start;
        for piece in self.pieces {
            let start = end;
            end += piece.len() as u64;
            if !pieces::insert(db, upload.id, start, piece).await? {
                // A block is stored whole or not at all, so this is its first piece.
                return Ok(Stored::Part);
            }
        }
        upload.received += self.length;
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
