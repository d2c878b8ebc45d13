//! Sharing the API's work out among tokens, so that none can shut out the rest, or the agents.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    access::{Caller, TokenId},
    http::reply::Refusal,
};

/// What one token may have under way, other than reads. Each holds a database connection.
const CHANGES_AT_ONCE: usize = 2;

pub(super) struct Turns {
    /// Turns to make a page, whose size is not known, and so cannot be charged, until it is made.
    reads: Arc<Semaphore>,
    reads_of_a_token: usize,
    /// A request that waits for its turn holds a connection, which nobody can take from it.
    requests_of_a_token: usize,
    lanes: Mutex<HashMap<TokenId, Weak<Lanes>>>,
}

/// One token's share. Each of its requests holds a reference.
struct Lanes {
    reads: Arc<Semaphore>,
    changes: Arc<Semaphore>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Read,
    Change,
}

/// Ends when it is dropped.
pub(super) struct Turn {
    _lanes: Arc<Lanes>,
    _own: OwnedSemaphorePermit,
    _shared: Option<OwnedSemaphorePermit>,
}

impl Turns {
    /// A token may take half of the reads, and a quarter of the connections.
    pub(super) fn new(reads: usize, connections: usize) -> Self {
        Self {
            reads: Arc::new(Semaphore::new(reads)),
            reads_of_a_token: (reads / 2).max(1),
            requests_of_a_token: (connections / 4).max(CHANGES_AT_ONCE),
            lanes: Mutex::default(),
        }
    }

    pub(super) async fn take(&self, caller: &Caller, lane: Lane) -> Result<Turn, Refusal> {
        let lanes = self.lanes_of(caller.id);
        if Arc::strong_count(&lanes) > self.requests_of_a_token {
            let token_name = &caller.name;
            let cause = format!("the token {token_name} has too many requests under way");
            return Err(Refusal::unavailable(cause));
        }
        let own = permit(if lane == Lane::Read { &lanes.reads } else { &lanes.changes }).await;
        // Second, so that a token's backlog is not in this queue.
        let shared = match lane {
            Lane::Read => Some(permit(&self.reads).await),
            Lane::Change => None,
        };
        Ok(Turn { _lanes: lanes, _own: own, _shared: shared })
    }

    fn lanes_of(&self, token: TokenId) -> Arc<Lanes> {
        let mut all = self.lanes.lock();
        if let Some(lanes) = all.get(&token).and_then(Weak::upgrade) {
            return lanes;
        }
        let lanes = Arc::new(Lanes {
            reads: Arc::new(Semaphore::new(self.reads_of_a_token)),
            changes: Arc::new(Semaphore::new(CHANGES_AT_ONCE)),
        });
        all.retain(|_, lanes| lanes.strong_count() > 0);
        all.insert(token, Arc::downgrade(&lanes));
        lanes
    }
}

async fn permit(of: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    Arc::clone(of).acquire_owned().await.expect("it is never closed")
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_token_with_a_backlog_keeps_no_other_waiting() {
        let turns = Turns::new(2, 20);
        let [greedy, other] = [1, 2].map(|id| Caller { id: TokenId(id), ..Caller::server("a") });
        let at_once = |caller, lane| turns.take(caller, lane).now_or_never();

        let lanes = [Lane::Read, Lane::Change, Lane::Change];
        let held = lanes.map(|lane| at_once(&greedy, lane).unwrap().unwrap());
        let mut backlog = [Lane::Read, Lane::Change].map(|lane| turns.take(&greedy, lane).boxed());
        assert!(backlog.iter_mut().all(|turn| turn.now_or_never().is_none()));
        assert!(at_once(&greedy, Lane::Read).unwrap().is_err());
        for lane in lanes {
            assert!(at_once(&other, lane).unwrap().is_ok());
        }

        drop(held);
        for turn in backlog {
            assert!(turn.await.is_ok());
        }
    }
}
