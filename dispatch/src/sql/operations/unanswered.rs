//! What a link records of the offers that its node has left unanswered.

use std::time::Duration;

use crate::{Error, sql::statement::Row};

/// The offers of one query that one node has left unanswered.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unanswered {
    pub(crate) offers: u64,
    /// Those that held no other query.
    pub(crate) lone_offers: u64,
    /// How many queries the last one held.
    pub(crate) last_size: u64,
    /// From the first to the last.
    pub(crate) span: Duration,
    pub(crate) since_last: Duration,
}

impl Unanswered {
    pub(super) fn read(row: &Row) -> Result<Self, Error> {
        let Some(offers) = row.optional("offers")? else { return Ok(Self::default()) };
        // The clock may have gone back.
        let time = |millis: i64| Duration::from_millis(millis.try_into().unwrap_or(0));
        Ok(Self {
            offers,
            lone_offers: row.get("lone_offers")?,
            last_size: row.get("last_offer_size")?,
            span: time(row.get("span")?),
            since_last: time(row.get("since_last")?),
        })
    }
}
