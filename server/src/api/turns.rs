//! Sharing the API's work out among tokens, so that none can shut out the rest, or the agents.
//!
//! A [`Lane`](crate::http::lane::Lane) shares out bytes among peers, within a window that adapts.
//! Here the unit is a request, the limits are fixed, and a token's backlog is refused.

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
    shares: Mutex<HashMap<TokenId, Weak<Share>>>,
}

/// One token's share. Each of its requests holds a reference.
struct Share {
    reads: Arc<Semaphore>,
    changes: Arc<Semaphore>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Read,
    Change,
}

/// Ends when it is dropped.
pub(super) struct Turn {
    _share: Arc<Share>,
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
            shares: Mutex::default(),
        }
    }

    pub(super) async fn take(&self, caller: &Caller, purpose: Purpose) -> Result<Turn, Refusal> {
        let share = self.share_of(caller.id);
        if Arc::strong_count(&share) > self.requests_of_a_token {
            let token_name = &caller.name;
            let cause = format!("the token {token_name} has too many requests under way");
            return Err(Refusal::unavailable(cause));
        }
        let own =
            permit(if purpose == Purpose::Read { &share.reads } else { &share.changes }).await;
        // Second, so that a token's backlog is not in this queue.
        let shared = match purpose {
            Purpose::Read => Some(permit(&self.reads).await),
            Purpose::Change => None,
        };
        Ok(Turn { _share: share, _own: own, _shared: shared })
    }

    fn share_of(&self, token: TokenId) -> Arc<Share> {
        let mut all = self.shares.lock();
        if let Some(share) = all.get(&token).and_then(Weak::upgrade) {
            return share;
        }
        let share = Arc::new(Share {
            reads: Arc::new(Semaphore::new(self.reads_of_a_token)),
            changes: Arc::new(Semaphore::new(CHANGES_AT_ONCE)),
        });
        all.retain(|_, share| share.strong_count() > 0);
        all.insert(token, Arc::downgrade(&share));
        share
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
        let at_once = |caller, purpose| turns.take(caller, purpose).now_or_never();

        let purposes = [Purpose::Read, Purpose::Change, Purpose::Change];
        let held = purposes.map(|purpose| at_once(&greedy, purpose).unwrap().unwrap());
        let mut backlog =
            [Purpose::Read, Purpose::Change].map(|purpose| turns.take(&greedy, purpose).boxed());
        assert!(backlog.iter_mut().all(|turn| turn.now_or_never().is_none()));
        assert!(at_once(&greedy, Purpose::Read).unwrap().is_err());
        for purpose in purposes {
            assert!(at_once(&other, purpose).unwrap().is_ok());
        }

        drop(held);
        for turn in backlog {
            assert!(turn.await.is_ok());
        }
    }
}
