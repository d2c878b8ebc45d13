//! Taking the start of an upload.

use dispatch_queries::{Error, NodeId};
use sha2::{Digest, Sha256};

use super::{
    Carves,
    answer::{Answer, is_guid},
    limits,
    statements::{
        carves::Seq,
        targets,
        uploads::{self, NewUpload},
    },
};

pub(super) const EMPTY: &str =
    "the archive is empty: the agent could not read or copy what it found";
pub(super) const NOT_ASKED: &str =
    "no carve is waiting for this upload: it has been cancelled or has ended, or none asked for it";

/// What a node says of an upload as it starts it.
pub(crate) struct Announcement<'a> {
    pub(crate) guid: &'a str,
    pub(crate) size: u64,
    pub(crate) block_size: u64,
    pub(crate) block_count: u64,
    /// The agent's version, if it is one that never sends a block twice.
    pub(crate) old_agent: Option<&'a str>,
}

/// Why a start or a block was not taken.
pub(crate) enum Rejected {
    /// It never will be.
    Unwanted {
        node: Option<NodeId>,
        cause: String,
    },
    Database(Error),
}

impl From<Error> for Rejected {
    fn from(error: Error) -> Self {
        Self::Database(error)
    }
}

impl Rejected {
    pub(super) fn by(node: NodeId, cause: impl Into<String>) -> Self {
        Self::Unwanted { node: Some(node), cause: cause.into() }
    }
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
        let Announcement { guid, size, block_size, old_agent, .. } = announced;
        let session = format!("{:x}", Sha256::digest(format!("carve {guid} {node_key}")));
        let hash = Sha256::digest(&session).into();
        let Some(claim) = self.claim(node, guid).await? else {
            return Err(Rejected::by(node, NOT_ASKED));
        };
        if self.fault(&announced, 0).is_none() {
            self.shared.spacing.wait(block_size.min(size)).await;
        }

        let _turn = self.shared.starters.acquire().await;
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
            let new = NewUpload {
                node,
                guid,
                up_to_carve,
                session,
                size,
                block_size,
                failure,
                old_agent,
            };
            uploads::insert(&mut db, new, self.limits.timeout).await?;
            if fault.is_none() {
                uploads::reserve(&mut db, size.cast_signed()).await?;
            }
            fault
        };
        db.commit().await?;
        failure.map_or(Ok(session), |cause| Err(Rejected::by(node, cause)))
    }

    async fn claim(&self, node: NodeId, guid: &str) -> Result<Option<Claim>, Error> {
        if !is_guid(guid) {
            return Ok(None);
        }
        let mut db = self.tables.read().await?;
        let mut unanswered = Vec::new();
        for carve in targets::open_for(&mut db, node).await? {
            let named = match carve.guid {
                Some(guid) => Some(guid),
                None => match db.outcome(carve.id, node).await? {
                    Some(outcome) => Answer::of(&outcome).guid(),
                    None => {
                        unanswered.push(carve.seq);
                        continue;
                    }
                },
            };
            if named.as_deref() == Some(guid) {
                return Ok(Some(Claim::Named(carve.seq)));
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
}
