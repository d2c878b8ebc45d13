//! The limits that no flag sets. `docs/server.md` states them all.

use std::time::Duration;

use anyhow::{Context, Result};

const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;

/// A request line with its headers, and the most that a connection reads at a time.
pub(crate) const HEAD_BYTES: usize = 32 * KIB;
pub(crate) const READ_BYTES: usize = 16 * KIB;
pub(crate) const ENROLL_BYTES: usize = 64 * KIB;
pub(crate) const API_BYTES: usize = 4 * MIB;
/// What a request holds outside `--max-buffer-mib`, so that large ones cannot shut out check-ins.
pub(crate) const UNMETERED_BYTES: usize = READ_BYTES;

/// A transfer that has not moved this much in [`STALL_TIME`] gives way when there is no room.
pub(crate) const PROGRESS_BYTES: usize = 4 * KIB;
pub(crate) const STALL_TIME: Duration = Duration::from_secs(1);
/// The age at which a connection gives way, if its client has over a quarter of them all.
pub(crate) const GREEDY_TIME: Duration = Duration::from_millis(250);
/// For a new connection to get a place.
pub(crate) const PLACE_TIME: Duration = Duration::from_secs(2);

/// Of arrays and objects, in a result or in enrolment details. Well under what parsers accept.
pub(crate) const NESTING: usize = 32;
pub(crate) const RESULTS_PER_WRITE: usize = 1_000;

/// In one change, one filter, or one line of a file of enrol secrets.
pub(crate) const TAGS_AT_ONCE: usize = 32;
/// The nodes of one change, times its tags. Enrolments wait while it is made.
pub(crate) const TAGGINGS_AT_ONCE: usize = 500_000;

/// Of a merged config. osqueryd takes under 1 MiB, after writing numbers again in its own way.
pub(crate) const CONFIG_BYTES: usize = MIB - KIB;
/// osqueryd's limit, which counts the config itself and its innermost values as levels.
pub(crate) const CONFIG_NESTING: usize = 32;
pub(crate) const CONFIG_FILE_BYTES: usize = 8 * MIB;
/// The merged configs that are kept, past which they are merged again.
pub(crate) const MERGED_CONFIG_BYTES: usize = 64 * MIB;

/// The JSON of the queries in one reply, unless one is longer: 16 s at 128 kbit/s.
pub(crate) const OFFER_BYTES: usize = 256 * KIB;

/// What osqueryd's 16 s for a request leave after its handshake.
pub(crate) const REQUEST_TIME: Duration = Duration::from_secs(15);
/// For a request to get its turn. What is admitted last then still has [`WORK_TIME`].
pub(crate) const QUEUE_TIME: Duration = Duration::from_secs(10);
/// How far behind the server lets itself get on the requests that it has admitted.
pub(crate) const WORK_TIME: Duration = Duration::from_secs(4);
/// The longest that a read is held.
pub(crate) const HOLD_TIME: Duration = Duration::from_secs(14);
/// When a transfer is first judged too slow: late enough to be sure, and early enough to reply.
pub(crate) const JUDGING_TIME: Duration = Duration::from_secs(12);
/// For a whole body to arrive.
pub(crate) const BODY_TIME: Duration = Duration::from_secs(30);
/// For the database work of an agent's request: half of the time that osqueryd waits.
pub(crate) const AGENT_TIME: Duration = Duration::from_secs(8);
pub(crate) const API_READ_TIME: Duration = Duration::from_secs(15);
/// Long enough to link a query to millions of nodes.
pub(crate) const API_CHANGE_TIME: Duration = Duration::from_secs(120);
pub(crate) const TOKEN_LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);
/// With [`CLOSE_TIME`], inside the 30 s that orchestrators commonly allow after SIGTERM.
pub(crate) const DRAIN_TIME: Duration = Duration::from_secs(20);
pub(crate) const CLOSE_TIME: Duration = Duration::from_secs(8);
/// For the reader of a log to take the last lines.
pub(crate) const FLUSH_TIME: Duration = Duration::from_secs(1);

/// How many API reads may be making their replies at once, with a buffer of this size.
pub(crate) fn api_reads(buffer_bytes: usize) -> usize {
    // A page of 8 MiB is copied a few times on its way from the database.
    (buffer_bytes / (32 * MIB)).max(2)
}

/// Raises the limit on open files to fit `wanted` connections, and returns how many do fit.
pub(crate) fn connections(asked: Option<u32>) -> Result<usize> {
    const DEFAULT: u32 = 100_000;
    // For the database, the cache and metrics, which clients must not starve.
    const RESERVED: u64 = 256;
    let wanted = asked.unwrap_or(DEFAULT);
    let files = rlimit::increase_nofile_limit(u64::from(wanted) + RESERVED)
        .context("cannot raise the limit on open files")?;
    let fitting = files.saturating_sub(RESERVED).max(files / 2).min(wanted.into());
    if fitting < asked.unwrap_or(DEFAULT / 10).into() {
        tracing::warn!(connections = fitting, "the limit on open files lowers --max-connections");
    }
    Ok(fitting as usize)
}
