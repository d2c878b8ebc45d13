//! Taking an archive from a node: its start, and then its blocks.

use dispatch_queries::{Error, NodeId};
use sha2::{Digest, Sha256};

use super::{
    Carves, archive, limits,
    request::{Answer, is_guid},
    statements::{
        carves::Seq,
        pieces, targets,
        uploads::{self, NewUpload, SessionHash},
    },
};

const EMPTY: &str = "the archive is empty: the agent could not read or copy what it found";
const NOT_ASKED: &str = "no carve is waiting for this upload";

/// What a node says of an upload as it starts it.
pub(crate) struct Announcement<'a> {
    pub(crate) guid: &'a str,
    pub(crate) size: u64,
    pub(crate) block_size: u64,
    pub(crate) block_count: u64,
}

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

/// Why a start or a block was not taken.
pub(crate) enum Rejected {
    /// It never will be.
    Unwanted(String),
    Database(Error),
}

impl From<Error> for Rejected {
    fn from(error: Error) -> Self {
        Self::Database(error)
    }
}

fn unwanted<T>(cause: impl Into<String>) -> Result<T, Rejected> {
    Err(Rejected::Unwanted(cause.into()))
}

/// What a node's carves make of a guid.
enum Claim {
    /// This carve's answer names it.
    Named(Seq),
    /// One of these carves' answers, which are yet to come, may name it.
    Possible { up_to_carve: Seq, carves: u64 },
}

impl Carves {
    /// Returns the session id, which is all that a block shows of who sent it. It is made from the
    /// node's key, so a start that comes twice gets the same one, and only its hash is stored.
    pub(crate) async fn start_upload(
        &self,
        node: NodeId,
        node_key: &str,
        announced: Announcement<'_>,
    ) -> Result<String, Rejected> {
        let Announcement { guid, size, block_size, .. } = announced;
        let session = format!("{:x}", Sha256::digest(format!("carve {guid} {node_key}")));
        let hash = Sha256::digest(&session).into();
        let _turn = self.writers.acquire().await;
        let Some(claim) = self.claim(node, guid).await? else { return unwanted(NOT_ASKED) };

        let mut db = self.tables.begin().await?;
        let reserved = uploads::reserve(&mut db, 0).await?;
        let failure = if let Some((known, its_hash)) = uploads::by_guid(&mut db, node, guid).await?
        {
            let is_same = (known.size, known.block_size, its_hash) == (size, block_size, hash);
            known.failure.or((!is_same).then(|| "another upload has this carve_id".to_owned()))
        } else if let Claim::Possible { carves, .. } = claim
            && uploads::count_unnamed(&mut db, node).await? >= carves * limits::UNNAMED_UPLOADS
        {
            Some(NOT_ASKED.to_owned())
        } else {
            // One that is refused is stored too, so that its target can give the cause.
            let fault = self.fault(&announced, reserved);
            let up_to_carve = match claim {
                Claim::Named(carve) => {
                    // Its answer may be unread, and an upload that no target has is cleared away.
                    targets::schedule(&mut db, carve, node, guid, self.limits.timeout).await?;
                    None
                }
                Claim::Possible { up_to_carve, .. } => Some(up_to_carve),
            };
            let session = hash;
            let failure = fault.as_deref();
            let new = NewUpload { node, guid, up_to_carve, session, size, block_size, failure };
            uploads::insert(&mut db, new, self.limits.timeout).await?;
            if fault.is_none() {
                uploads::reserve(&mut db, size.cast_signed()).await?;
            }
            fault
        };
        db.commit().await?;
        failure.map_or(Ok(session), unwanted)
    }

    async fn claim(&self, node: NodeId, guid: &str) -> Result<Option<Claim>, Error> {
        if !is_guid(guid) {
            return Ok(None);
        }
        let mut db = self.tables.read().await?;
        let mut unanswered = Vec::new();
        for carve in targets::open_for(&mut db, node).await? {
            let answer = match carve.guid {
                Some(guid) => Some(Answer::Scheduled(guid)),
                None => db.outcome(carve.id, node).await?.as_ref().map(Answer::of),
            };
            match answer {
                Some(Answer::Scheduled(named)) if named == guid => {
                    return Ok(Some(Claim::Named(carve.seq)));
                }
                Some(_) => {}
                None => unanswered.push(carve.seq),
            }
        }
        let carves = unanswered.len() as u64;
        Ok(unanswered.into_iter().max().map(|up_to_carve| Claim::Possible { up_to_carve, carves }))
    }

    fn fault(&self, announced: &Announcement<'_>, reserved: u64) -> Option<String> {
        let Announcement { size, block_size, block_count, .. } = *announced;
        let limits::Limits { archive_bytes, stored_bytes, block_bytes, .. } = self.limits;
        Some(if size == 0 {
            EMPTY.to_owned()
        } else if size > archive_bytes {
            format!("the archive is {size} bytes long, and --max-carve-mib allows {archive_bytes}")
        } else if block_size == 0 || block_count != size.div_ceil(block_size) {
            format!("{block_count} blocks of {block_size} bytes do not make {size}")
        } else if block_size.min(size) > block_bytes {
            format!(
                "the agent's --carver_block_size is {block_size}, over the limit of {block_bytes}"
            )
        } else if block_count > limits::BLOCKS {
            let limit = limits::BLOCKS;
            format!("{block_count} blocks are over the limit of {limit}: raise --carver_block_size")
        } else if reserved + size > stored_bytes {
            let left = stored_bytes.saturating_sub(reserved);
            format!("the archive is {size} bytes long, and --carve-storage-mib leaves {left}")
        } else {
            return None;
        })
    }

    /// Returns once the block is committed. If it has come before, the first one stays.
    pub(crate) async fn store_block(&self, block: Block) -> Result<(), Rejected> {
        let _turn = self.writers.acquire().await;
        let upload = uploads::by_session(&mut self.tables.read().await?, block.session).await?;
        let Some(upload) = upload else { return unwanted(NOT_ASKED) };
        if let Some(cause) = upload.failure {
            return unwanted(cause);
        }
        let mut start = block.number.saturating_mul(upload.block_size);
        let expected = upload.size.saturating_sub(start).min(upload.block_size);
        let length = block.pieces.iter().map(|piece| piece.len() as u64).sum();
        if expected == 0 {
            return unwanted(format!("the upload has no block {}", block.number));
        } else if length != expected {
            return unwanted(format!("the block has {length} bytes, and should have {expected}"));
        }
        let is_empty = start == 0 && archive::is_empty(&block.pieces[0], upload.size);

        let mut db = self.tables.begin().await?;
        for piece in block.pieces {
            let next = start + piece.len() as u64;
            if !pieces::insert(&mut db, upload.id, start, piece).await? {
                // A block is stored whole or not at all, so this is its first piece.
                return Ok(db.commit().await?);
            }
            start = next;
        }
        let failure = is_empty.then_some(EMPTY);
        if !uploads::count_block(&mut db, upload.id, length, failure, self.limits.timeout).await? {
            return unwanted("the upload stalled, or is no longer wanted");
        }
        Ok(db.commit().await?)
    }
}
