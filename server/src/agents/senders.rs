//! What one instance remembers of nodes, to tell who sent a write that has no key yet.

use std::{collections::HashMap, time::Duration};

use dispatch_queries::{NodeId, QueryId};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::http::peer::{Client, Peer};

/// An agent's overruns are further apart, so only a client that floods us with them meets this.
const BETWEEN_RECORDS: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Senders {
    /// For each node that sends its key in no header, until it writes.
    expected: Mutex<HashMap<NodeId, ExpectedWrite>>,
    lately_recorded: Mutex<HashMap<NodeId, Instant>>,
}

struct ExpectedWrite {
    address: Client,
    offered: Vec<QueryId>,
    may_have_been_refused: bool,
}

impl Senders {
    pub(super) fn expect_write_without_header(&self, node: NodeId, offered: Vec<QueryId>) {
        let address = Peer::current().stranger();
        let write = ExpectedWrite { address, offered, may_have_been_refused: false };
        self.expected.lock().insert(node, write);
    }

    pub(super) fn has_written(&self, node: NodeId) {
        self.expected.lock().remove(&node);
    }

    /// The one node that can be sending this result from this address. Its key comes too late.
    pub(super) fn only_sender(&self, address: Client, id: QueryId) -> Option<NodeId> {
        let expected = self.expected.lock();
        let mut senders = expected
            .iter()
            .filter(|(_, write)| write.address == address && write.offered.contains(&id));
        match (senders.next(), senders.next()) {
            (Some((&node, _)), None) => Some(node),
            _ => None,
        }
    }

    /// The nodes that may have sent a write which was refused before its key came. Each is named
    /// once for each offer.
    pub(super) fn newly_refused(&self, address: Client) -> impl Iterator<Item = NodeId> + use<> {
        let mut nodes = Vec::new();
        for (&node, write) in self.expected.lock().iter_mut() {
            if write.address == address && !write.may_have_been_refused {
                write.may_have_been_refused = true;
                nodes.push(node);
            }
        }
        nodes.into_iter()
    }

    /// Whether an overrun of this node may be recorded now, which then counts as done.
    pub(super) fn admit_record(&self, node: NodeId) -> bool {
        let mut recorded = self.lately_recorded.lock();
        recorded.retain(|_, at| at.elapsed() < BETWEEN_RECORDS);
        if recorded.contains_key(&node) {
            return false;
        }
        recorded.insert(node, Instant::now());
        true
    }
}
