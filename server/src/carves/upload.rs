//! Taking the start of an upload.

use dispatch_queries::{Error, NodeId, tables::Connection};
use sha2::{Digest, Sha256};

use super::{
    Carves,
    answer::{Answer, is_guid},
    limits,
    statements::{
        carves::{self, Seq},
        targets,
        uploads::{self, NewUpload, SessionHash},
    },
    together::Write,
};

pub(super) const EMPTY: &str =
    "the archive is empty: the agent could not read or copy what it found";
pub(super) const NOT_ASKED: &str =
    "no carve is waiting for this upload: it has been cancelled or has ended, or none asked for it";

/// What a node says of an upload as it starts it.
pub(crate) struct Announcement {
    pub(crate) guid: String,
    pub(crate) size: u64,
    pub(crate) block_size: u64,
    pub(crate) block_count: u64,
    /// The agent's version, if it is one that never sends a block twice.
    pub(crate) old_agent: Option<String>,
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
    /// A target has it.
    Named,
    /// This carve's answer names it, but has yet to be read.
    Unread(Seq),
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
        announced: Announcement,
    ) -> Result<String, Rejected> {
        let guid = &announced.guid;
        let session = format!("{:x}", Sha256::digest(format!("carve {guid} {node_key}")));
        let Some(claim) = self.claim(node, guid).await? else {
            return Err(Rejected::by(node, NOT_ASKED));
        };
        let limits = self.limits;
        if announced.fault(limits, 0).is_none() {
            self.in_flight.spacing.wait(announced.block_size.min(announced.size)).await;
        }
        let hash = Sha256::digest(&session).into();
        let start = Start { node, session: hash, announced, claim, limits };
        let failure = self.in_flight.starts.call(start).await?;
        failure.map_or(Ok(session), |cause| Err(Rejected::by(node, cause)))
    }

    async fn claim(&self, node: NodeId, guid: &str) -> Result<Option<Claim>, Error> {
        if !is_guid(guid) {
            return Ok(None);
        }
        let mut db = self.tables.read().await?;
        let mut unanswered = Vec::new();
        for carve in targets::open_for(&mut db, node).await? {
            if let Some(named) = carve.guid {
                if named == guid {
                    return Ok(Some(Claim::Named));
                }
            } else if let Some(outcome) = db.outcome(carve.id, node).await? {
                if Answer::of(&outcome).guid().as_deref() == Some(guid) {
                    return Ok(Some(Claim::Unread(carve.seq)));
                }
            } else {
                unanswered.push(carve.seq);
            }
        }
        let carves = unanswered.len() as u64;
        Ok(unanswered.into_iter().max().map(|up_to_carve| Claim::Possible { up_to_carve, carves }))
    }
}

impl Announcement {
    fn fault(&self, limits: limits::Limits, reserved: u64) -> Option<String> {
        let Self { size, block_size, block_count, .. } = *self;
        let limits::Limits { archive_bytes, stored_bytes, block_bytes, .. } = limits;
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

pub(super) struct Start {
    node: NodeId,
    session: SessionHash,
    announced: Announcement,
    claim: Claim,
    limits: limits::Limits,
}

impl Write for Start {
    /// Why it was refused, if it was.
    type Outcome = Option<String>;

    /// Each first locks the room that uploads take, so any order will do.
    fn rank(&self) -> i64 {
        0
    }

    async fn make(self, db: &mut Connection<'_>) -> Result<Option<String>, Error> {
        let Self { node, session, announced, claim, limits } = self;
        let Announcement { ref guid, size, block_size, .. } = announced;
        let reserved = uploads::reserve(db, 0).await?;
        if let Some((known, its_session)) = uploads::by_guid(db, node, guid).await? {
            let is_same =
                (known.size, known.block_size, its_session) == (size, block_size, session);
            let clash = (!is_same).then(|| "another upload has this carve_id".to_owned());
            return Ok(known.failure.or(clash));
        }
        let up_to_carve = match claim {
            Claim::Named => None,
            Claim::Unread(carve) => {
                // An upload that no target has is cleared away.
                carves::lock_row(db, carve).await?;
                targets::schedule(db, carve, node, guid, limits.timeout).await?;
                None
            }
            Claim::Possible { up_to_carve, carves } => {
                if uploads::count_unnamed(db, node).await? >= carves * limits::UNNAMED_UPLOADS {
                    return Ok(Some(NOT_ASKED.to_owned()));
                }
                Some(up_to_carve)
            }
        };
        // One that is refused is stored too, so that its target can give the cause.
        let fault = announced.fault(limits, reserved);
        let failure = fault.as_deref();
        let old_agent = announced.old_agent.as_deref();
        let new =
            NewUpload { node, guid, up_to_carve, session, size, block_size, failure, old_agent };
        uploads::insert(db, new, limits.timeout).await?;
        if fault.is_none() {
            uploads::reserve(db, size.cast_signed()).await?;
        }
        Ok(fault)
    }
}
