//! Whether the server has lately turned anyone away for lack of room.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Long enough for a probe to see it, and for those refused to have tried again.
const REMEMBERED: Duration = Duration::from_secs(30);

static LATEST: Mutex<Option<(Instant, &'static str)>> = Mutex::new(None);

/// `limit` names what ran out.
pub(crate) fn note(limit: &'static str) {
    *LATEST.lock() = Some((Instant::now(), limit));
}

pub(crate) fn lately() -> Option<&'static str> {
    LATEST.lock().filter(|(at, _)| at.elapsed() < REMEMBERED).map(|(_, limit)| limit)
}
