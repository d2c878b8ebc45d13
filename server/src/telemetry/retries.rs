//! The agents whose requests the database has failed, and that have yet to get through.
//!
//! One fault, such as a table that is missing or locked, can fail some statements and let others
//! work. So only the same request shows that it has passed.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use dispatch_queries::NodeId;
use parking_lot::Mutex;

/// By then the agent has gone to another instance, or has failed here again.
const REMEMBERED: Duration = Duration::from_secs(20);

pub(crate) static RETRIES: Retries = Retries::new();

#[derive(Clone, Copy)]
pub(crate) struct Agent {
    pub(crate) address: IpAddr,
    pub(crate) node: Option<NodeId>,
}

pub(crate) struct Retries {
    /// Spares a request that works the lock.
    is_any_due: AtomicBool,
    /// The latest to fail on each route.
    due: Mutex<BTreeMap<&'static str, (Agent, Instant)>>,
}

impl Retries {
    const fn new() -> Self {
        Self { is_any_due: AtomicBool::new(false), due: Mutex::new(BTreeMap::new()) }
    }

    pub(crate) fn failed(&self, route: &'static str, agent: Agent) {
        let mut due = self.due.lock();
        due.insert(route, (agent, Instant::now()));
        self.is_any_due.store(true, Relaxed);
    }

    pub(crate) fn succeeded(&self, route: &'static str, agent: impl FnOnce() -> Agent) {
        if !self.is_any_due.load(Relaxed) {
            return;
        }
        let agent = agent();
        let is_same = |failed: Agent| match failed.node {
            Some(node) => agent.node == Some(node),
            None => agent.address == failed.address,
        };
        self.due
            .lock()
            .retain(|&its_route, &mut (failed, _)| its_route != route || !is_same(failed));
    }

    pub(crate) fn are_due(&self) -> bool {
        let mut due = self.due.lock();
        due.retain(|_, (_, at)| at.elapsed() < REMEMBERED);
        self.is_any_due.store(!due.is_empty(), Relaxed);
        !due.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_agent_on_the_same_route_clears_a_failure() {
        let retries = Retries::new();
        let node = |id| Agent { address: [192, 0, 2, 1].into(), node: Some(NodeId::new(id)) };
        retries.failed("read", node(1));
        retries.succeeded("read", || node(2));
        retries.succeeded("write", || node(1));
        assert!(retries.are_due());
        retries.succeeded("read", || node(1));
        assert!(!retries.are_due());
    }
}
