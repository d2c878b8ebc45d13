//! Held reads: check-ins that wait for work, up to a limit of their own.

use std::collections::HashMap;

use clap::value_parser;
use dispatch_queries::NodeId;
use metrics::{Counter, Gauge};
use parking_lot::Mutex;

use crate::telemetry::{self, throttled_warning};

const SPARE_CONNECTIONS: usize = 1_000;

#[derive(Debug, clap::Args)]
pub(crate) struct HoldArgs {
    /// The most reads to hold until their node has work [default, and at most: --max-connections
    /// less a quarter of it or 1000, whichever is fewer]
    #[arg(long, env = "QDISPATCH_MAX_HELD_READS", value_name = "COUNT")]
    #[arg(value_parser = value_parser!(u32).range(0..=1_000_000))]
    max_held_reads: Option<u32>,
}

impl HoldArgs {
    /// The limit, which leaves some of the `connections` to results and the API.
    pub(crate) fn limit(&self, connections: usize) -> usize {
        let most = connections - connections.div_ceil(4).min(SPARE_CONNECTIONS);
        let wanted = self.max_held_reads.map_or(most, |wanted| wanted as usize);
        let limit = wanted.min(most);
        if limit < wanted {
            tracing::warn!(held_reads = limit, "--max-connections lowers --max-held-reads");
        }
        limit
    }
}

pub(super) struct Holds {
    limit: usize,
    held: Mutex<Held>,
    held_meter: Gauge,
    refused_meter: Counter,
}

#[derive(Default)]
struct Held {
    count: usize,
    by_node: HashMap<NodeId, usize>,
}

/// A place among the held reads, which is free again once this is dropped.
pub(super) struct Hold<'a> {
    holds: &'a Holds,
    node: NodeId,
}

impl Holds {
    pub(super) fn new(limit: usize) -> Self {
        let (held_meter, refused_meter) = telemetry::hold_meters();
        Self { limit, held: Mutex::default(), held_meter, refused_meter }
    }

    pub(super) fn take(&self, node: NodeId) -> Option<Hold<'_>> {
        let mut held = self.held.lock();
        // An agent makes one read at a time. It has a second only if we missed the first's end.
        let limit = if held.by_node.contains_key(&node) { self.limit / 2 } else { self.limit };
        if held.count >= limit {
            drop(held);
            self.refused_meter.increment(1);
            let limit = self.limit;
            throttled_warning!(%node, limit, "answering reads at once: --max-held-reads is reached");
            return None;
        }
        held.count += 1;
        *held.by_node.entry(node).or_default() += 1;
        self.held_meter.increment(1);
        Some(Hold { holds: self, node })
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut held = self.holds.held.lock();
        held.count -= 1;
        if let Some(others @ 1..) = held.by_node.remove(&self.node).map(|count| count - 1) {
            held.by_node.insert(self.node, others);
        }
        self.holds.held_meter.decrement(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_node_takes_at_most_half_of_the_places() {
        let holds = Holds::new(4);
        let taken = [1, 1, 1, 2, 3, 4].map(|node| holds.take(NodeId::new(node)));
        assert_eq!(taken.each_ref().map(Option::is_some), [true, true, false, true, true, false]);
        drop(taken);
        let held = holds.held.lock();
        assert_eq!((held.count, held.by_node.len()), (0, 0));
    }

    #[test]
    fn the_limit_leaves_connections_over() {
        let limit = |max_held_reads, connections| HoldArgs { max_held_reads }.limit(connections);
        assert_eq!([limit(None, 100), limit(Some(60), 100), limit(Some(99), 100)], [75, 60, 75]);
        assert_eq!(limit(None, 16_128), 15_128);
        assert_eq!([limit(Some(0), 100), limit(Some(1), 1)], [0, 0]);
    }
}
