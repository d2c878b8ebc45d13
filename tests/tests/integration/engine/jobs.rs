//! A store that is written by hand, for paused time.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use dispatch_queries::{Error, NodeId, PendingWork, Revision, async_trait};
use tokio::time::sleep;

/// An application's job table, with at most one job for each node.
#[derive(Clone, Default)]
pub(super) struct Jobs(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    counter: i64,
    jobs: BTreeMap<i64, Job>,
    reads: usize,
    latency: Duration,
}

#[derive(Clone, Copy)]
pub(super) struct Job {
    pub(super) revision: i64,
    /// The check-in's condition takes it, and the scan's does not.
    pub(super) unlisted: bool,
}

impl Jobs {
    pub(super) fn insert(&self, nodes: impl IntoIterator<Item = i64>, job: Job) {
        self.0.lock().unwrap().jobs.extend(nodes.into_iter().map(|node| (node, job)));
    }

    pub(super) fn next_revision(&self) -> i64 {
        let mut table = self.0.lock().unwrap();
        table.counter += 1;
        table.counter
    }

    /// As a script does it: by the contract, but with no invalidation.
    pub(super) fn create(&self, nodes: impl IntoIterator<Item = i64>) {
        self.insert(nodes, Job { revision: self.next_revision(), unlisted: false });
    }

    pub(super) fn waiting(&self) -> usize {
        self.0.lock().unwrap().jobs.len()
    }

    pub(super) fn finish(&self, node: i64) {
        self.0.lock().unwrap().jobs.remove(&node);
    }

    /// The check-ins that have reached the table since this was last asked.
    pub(super) fn take_reads(&self) -> usize {
        std::mem::take(&mut self.0.lock().unwrap().reads)
    }

    pub(super) fn set_latency(&self, latency: Duration) {
        self.0.lock().unwrap().latency = latency;
    }

    /// The answer is from the start of the read, as a snapshot's is.
    async fn read<T>(&self, select: impl FnOnce(&Table) -> T) -> Result<T, Error> {
        let answer = select(&self.0.lock().unwrap());
        let latency = self.0.lock().unwrap().latency;
        if !latency.is_zero() {
            sleep(latency).await;
        }
        Ok(answer)
    }
}

#[async_trait]
impl PendingWork for Jobs {
    type Item = ();

    async fn pending(&self, node: NodeId) -> Result<Vec<()>, Error> {
        self.0.lock().unwrap().reads += 1;
        self.read(|table| table.jobs.get(&node.get()).map(drop).into_iter().collect()).await
    }

    async fn newest_revision(&self) -> Result<Revision, Error> {
        self.read(|table| Revision::new(table.counter)).await
    }

    async fn pending_nodes(
        &self,
        since: Revision,
        after: Option<NodeId>,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        self.read(|table| {
            let jobs =
                table.jobs.iter().filter(|(_, job)| job.revision > since.get() && !job.unlisted);
            let nodes = jobs.map(|(node, _)| NodeId::new(*node));
            nodes.filter(|node| Some(*node) > after).take(limit).collect()
        })
        .await
    }
}
