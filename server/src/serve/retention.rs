//! Clearing away queries and carves that have ended, removed nodes and old audit entries.

use std::{str::FromStr, time::Duration};

use anyhow::{Result, anyhow};
use dispatch_queries::SqlStore;
use tokio::time::{sleep, timeout};

use crate::{
    access::Trail,
    carves::Carves,
    settings::duration::{YEAR, within},
};

/// With nothing to do, a round is a few statements. It also finds out if failing writes work again.
const EVERY: Duration = Duration::from_secs(60);
/// Seldom, so that the audit trail adds next to nothing to what an idle server costs.
const TRAIL_EVERY: Duration = Duration::from_secs(60 * 60);
/// Frees a round from a database that never answers. The next carries on where it stopped.
const ROUND_TIME: Duration = Duration::from_secs(30 * 60);

/// How long to keep a query after it ends, and a node after its removal. `None` is for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Retention(Option<Duration>);

impl FromStr for Retention {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("forever") {
            return Ok(Self(None));
        }
        // Zero means "off" in many programs, and here it would delete everything.
        let age = within(Duration::from_secs(1)..=YEAR * 100)(text)
            .map_err(|error| anyhow!("{error}, or forever"))?;
        Ok(Self(Some(age)))
    }
}

pub(super) async fn run(store: SqlStore, carves: Carves, Retention(age): Retention) {
    loop {
        sleep(age.map_or(EVERY, |age| age.min(EVERY))).await;
        // First, since a carve has to read its query's results before those are deleted.
        match timeout(ROUND_TIME, carves.clear_away(age)).await {
            Ok(Ok(0)) => {}
            Ok(Ok(carves)) => tracing::info!(carves, "deleted carves past their retention"),
            Ok(Err(error)) => tracing::warn!(%error, "cannot clear away ended carves"),
            Err(_) => tracing::warn!("gave up a round of clearing away ended carves"),
        }
        let round = async {
            match age {
                Some(age) => store.purge(age).await,
                None => store.expire().await.map(|_| 0),
            }
        };
        match timeout(ROUND_TIME, round).await {
            Ok(Ok(0)) => {}
            Ok(Ok(queries)) => tracing::info!(queries, "deleted queries past their retention"),
            Ok(Err(error)) => tracing::warn!(%error, "cannot clear away ended queries"),
            Err(_) => tracing::warn!("gave up a round of clearing away ended queries"),
        }
    }
}

pub(super) async fn of_trail(trail: Trail, Retention(age): Retention) {
    // The first round comes soon, or a server that often restarts would never have one.
    let mut pause = EVERY;
    loop {
        sleep(age.map_or(pause, |age| age.min(pause))).await;
        match timeout(ROUND_TIME, trail.clear_away(age)).await {
            Ok(Ok(0)) => {}
            Ok(Ok(entries)) => {
                tracing::info!(entries, "deleted audit entries past their retention")
            }
            Ok(Err(error)) => tracing::warn!(%error, "cannot clear away old audit entries"),
            Err(_) => tracing::warn!("gave up a round of clearing away old audit entries"),
        }
        pause = TRAIL_EVERY;
    }
}
