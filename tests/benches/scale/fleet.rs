//! Nodes that poll on time whether or not earlier polls have been answered.

use std::{
    mem,
    sync::{
        Arc, Mutex, RwLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use dispatch_queries::{DispatchCache, Error, NodeId, Outcome, Queries, SqlStore};
use tokio::time::{Instant, sleep};

pub(crate) const INTERVAL: Duration = Duration::from_secs(60);
const ROWS: &str = r#"[{"days":"3","hours":"7","minutes":"21"}]"#;

pub(crate) type Engine = Queries<Arc<dyn DispatchCache>, SqlStore>;

pub(crate) struct Fleet {
    /// In the order that they poll, which is not the order of their ids.
    pub(crate) nodes: Vec<NodeId>,
    pub(crate) engines: RwLock<Vec<Engine>>,
    pub(crate) some_offline: AtomicBool,
    tally: Mutex<Tally>,
}

#[derive(Default)]
pub(crate) struct Tally {
    /// The microseconds from when each check-in was sent until it was answered.
    pub(crate) latencies: Vec<u32>,
    pub(crate) failed_polls: u64,
}

/// Three nodes in ten.
pub(crate) fn goes_offline(node: NodeId) -> bool {
    node.get() % 10 < 3
}

impl Fleet {
    pub(crate) fn new(size: u32, engine: Engine) -> Arc<Self> {
        let mut nodes: Vec<_> = (1..=size.into()).map(NodeId::new).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut nodes);
        let engines = RwLock::new(vec![engine]);
        Arc::new(Self { nodes, engines, some_offline: false.into(), tally: Mutex::default() })
    }

    pub(crate) fn take_tally(&self) -> Tally {
        mem::take(&mut self.tally.lock().unwrap())
    }

    /// Polls evenly, without end.
    pub(crate) async fn run(self: Arc<Self>) {
        let (began, size, mut sent) = (Instant::now(), self.nodes.len(), 0);
        loop {
            sleep(Duration::from_millis(2)).await;
            let due = (began.elapsed().div_duration_f64(INTERVAL) * size as f64) as usize;
            for node in (sent..due).map(|poll| self.nodes[poll % size]) {
                if !(self.some_offline.load(Relaxed) && goes_offline(node)) {
                    let (fleet, sent_at) = (Arc::clone(&self), Instant::now());
                    tokio::spawn(async move {
                        if fleet.poll(node, sent_at).await.is_err() {
                            fleet.tally.lock().unwrap().failed_polls += 1;
                        }
                    });
                }
            }
            sent = due;
        }
    }

    async fn poll(&self, node: NodeId, sent_at: Instant) -> Result<(), Error> {
        let engine = {
            let engines = self.engines.read().unwrap();
            engines[node.get() as usize / 10 % engines.len()].clone()
        };
        let pending = engine.node_queries(node).await?;
        self.tally.lock().unwrap().latencies.push(sent_at.elapsed().as_micros() as u32);
        for query in pending {
            engine.report(node, query.id(), Outcome::from_rows(ROWS)?).await?;
        }
        Ok(())
    }
}
