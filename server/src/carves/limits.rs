//! The limits on carves. `docs/carves.md` states them all.

use std::time::Duration;

use clap::value_parser;

use crate::{limits::MIB, settings::duration::within};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) const PATH_BYTES: usize = 4_096;
pub(super) const RUNNING_CARVES: u64 = 1_000;
/// Enough for the largest archive by default, in osqueryd's default blocks of 8 KiB, four times.
pub(super) const BLOCKS: u64 = 1 << 21;
pub(crate) const BLOCK_BYTES: usize = 16 * MIB;
/// Uploads that no answer has named yet, for each carve that the node was asked. There can be
/// several, since a node that runs the query again makes another.
pub(super) const UNNAMED_UPLOADS: u64 = 4;
/// Each takes a step of the SQL.
pub(super) const WILDCARD_PARTS: usize = 16;
pub(super) const DEFAULT_UPLOADS: u64 = 750;
/// The least that an upload counts for. By default, one block of each comes to 300 MB.
pub(super) const UPLOAD_WEIGHT: u64 = 400 << 10;
/// What a node with large files is taken to send at a time, until its upload shows: Fleet's block.
pub(super) const LARGE_BLOCK: u64 = 8_000_000;
/// How long after a carve expires its uploads may still go on.
pub(super) const OVERTIME: Duration = DAY;

#[derive(Debug, clap::Args)]
pub(crate) struct CarveArgs {
    /// The largest archive that one node may upload for a carve
    #[arg(long, env = "QDISPATCH_MAX_CARVE_MIB", value_name = "MIB", default_value = "4096")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    max_carve_mib: u32,

    /// The most that all carves together may take in the database
    #[arg(long, env = "QDISPATCH_CARVE_STORAGE_MIB", value_name = "MIB", default_value = "20480")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    carve_storage_mib: u32,

    /// How many nodes may upload together, over all instances. One that sends blocks of over
    /// 400 KiB counts as several. Lower it if the server's link or disk takes under 15 MB/s
    #[arg(long, env = "QDISPATCH_MAX_CARVE_UPLOADS", value_name = "COUNT")]
    #[arg(default_value_t = DEFAULT_UPLOADS, value_parser = value_parser!(u64).range(1..=100_000))]
    max_carve_uploads: u64,

    /// How long a node that has taken a carve may send nothing, before it counts as failed
    #[arg(long, env = "QDISPATCH_CARVE_TIMEOUT", value_name = "TIME", default_value = "10m")]
    #[arg(value_parser = within(Duration::from_secs(1)..=DAY))]
    carve_timeout: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) archive_bytes: u64,
    pub(super) stored_bytes: u64,
    pub(super) block_bytes: u64,
    pub(super) uploads: u64,
    pub(super) timeout: Duration,
}

impl CarveArgs {
    pub(super) fn limits(&self, buffer_share: usize) -> Limits {
        let bytes = |mib| u64::from(mib) * MIB as u64;
        // A request also holds the text that it has yet to decode.
        let fitting = buffer_share.saturating_sub(MIB);
        Limits {
            archive_bytes: bytes(self.max_carve_mib),
            stored_bytes: bytes(self.carve_storage_mib),
            block_bytes: fitting.min(BLOCK_BYTES) as u64,
            uploads: self.max_carve_uploads,
            timeout: self.carve_timeout,
        }
    }
}
