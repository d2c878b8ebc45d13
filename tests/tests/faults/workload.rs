//! Check-ins, creates and reports that run in the background, in real time, while a test makes
//! faults.
//!
//! A test starts its [`Instance`]s on one [`History`], starts a workload on them, makes each
//! fault inside [`Workload::fault`], and ends with [`Workload::finish`]. It needs a runtime with
//! worker threads, because the throwaway servers block.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use dispatch_histories::{
    checker::{Bounds, Evidence, Fault, History},
    instance::Instance,
};
use dispatch_queries::{NodeId, defaults};
use dispatch_tests::eventually;
use fastrand::Rng;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

/// Short enough to wait for. A machine too busy to keep them bypasses the cache, which is safe.
pub(crate) const BOUNDS: Bounds = Bounds {
    max_staleness: Duration::from_secs(1),
    heal_within: Duration::from_secs(4),
    cache_budget: Duration::from_millis(500),
    max_waiting: defaults::MAX_WAITING,
    paused_time: false,
};

/// Leaves every lost invalidation to the catch-up, which a sweep could otherwise cover for.
pub(crate) fn without_sweeps() -> Bounds {
    Bounds { heal_within: Duration::from_secs(3_600), ..BOUNDS }
}

/// Serves the node until it has a marker that this engine believes.
pub(crate) async fn warm(instance: &Instance, node: NodeId) {
    eventually("a hit", async || instance.serve(node).await.is_ok_and(|answer| answer.hit)).await;
}

const NODES: usize = 16;

/// A create has no deadline of its own, and a frozen database would hold it for good.
const CREATE_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Workload {
    fleet: Arc<Fleet>,
    nodes: JoinSet<()>,
    operator: JoinSet<()>,
    spare_nodes: AtomicI64,
}

struct Fleet {
    history: History,
    instances: Vec<Instance>,
    /// When each node may be a target again. A second query's invalidation would uncover a first
    /// that is hidden, so a node is left alone until it has that one or the promises are due.
    free_at: Mutex<[Instant; NODES]>,
    check_ins: AtomicUsize,
    creates: AtomicUsize,
}

impl Workload {
    /// Starts the load, and returns once it is under way and every engine has hit.
    pub(crate) async fn start(history: &History, instances: &[Instance]) -> Self {
        let fleet = Arc::new(Fleet {
            history: history.clone(),
            instances: instances.to_vec(),
            free_at: Mutex::new([Instant::now(); NODES]),
            check_ins: 0.into(),
            creates: 0.into(),
        });
        let (nodes, operator) = (JoinSet::new(), JoinSet::new());
        let mut workload = Self { fleet, nodes, operator, spare_nodes: 1_000.into() };
        (0..NODES).for_each(|node| workload.poll(NodeId::new(node as i64)));
        workload.recovery().await;
        workload.operator.spawn(Arc::clone(&workload.fleet).create_queries());
        workload.progress().await;
        workload
    }

    /// A node that nothing has touched, and that the load leaves to the test.
    pub(crate) fn spare_node(&self) -> NodeId {
        NodeId::new(self.spare_nodes.fetch_add(1, Relaxed))
    }

    /// A spare node with a marker that every engine believes.
    pub(crate) async fn warm_node(&self) -> NodeId {
        let node = self.spare_node();
        for instance in &self.fleet.instances {
            warm(instance, node).await;
        }
        node
    }

    /// Makes a node check in and answer from now on. A spare node that has work needs this.
    pub(crate) fn poll(&mut self, node: NodeId) {
        self.nodes.spawn(Arc::clone(&self.fleet).poll(node));
    }

    /// Records a fault that lasts while `making` runs, which both causes and ends it.
    pub(crate) async fn fault<T>(&self, fault: Fault, making: impl Future<Output = T>) -> T {
        self.fleet.history.fault(fault, making).await
    }

    /// Waits until a few more creates and rounds of check-ins have ended, well or badly.
    pub(crate) async fn progress(&self) {
        let Fleet { check_ins, creates, .. } = &*self.fleet;
        let goals = [(check_ins, 3 * NODES), (creates, 3)];
        let goals = goals.map(|(count, more)| (count, count.load(Relaxed) + more));
        let reached = async || goals.iter().all(|(count, goal)| count.load(Relaxed) >= *goal);
        eventually("more check-ins and creates", reached).await;
    }

    /// Waits until each engine stores a new marker and believes it.
    pub(crate) async fn recovery(&self) {
        for instance in &self.fleet.instances {
            warm(instance, self.spare_node()).await;
        }
    }

    /// Waits for recovery and for every query to be answered. Panics if a promise was broken, or
    /// if the history shows nothing.
    pub(crate) async fn finish(mut self) -> Evidence {
        self.recovery().await;
        self.progress().await;
        self.operator.shutdown().await;
        // However the engines were picked so far, Fresh now has a case on each of them.
        for instance in &self.fleet.instances {
            let node = self.spare_node();
            warm(instance, node).await;
            instance.create(&[node]).await.unwrap();
            instance.serve(node).await.unwrap();
        }
        let judge = || self.fleet.history.judge().unwrap();
        eventually("every query to be answered", async || {
            sleep(Duration::from_millis(100)).await;
            judge().unanswered == 0
        })
        .await;

        assert!(self.nodes.try_join_next().is_none(), "a node panicked");
        self.nodes.shutdown().await;
        // A create that was cut off above may have come to light since.
        let evidence = Evidence { unanswered: 0, ..judge() };
        assert_eq!(evidence.vacuity(), None, "{evidence:?}");
        evidence
    }
}

impl Fleet {
    fn any_instance(&self, rng: &mut Rng) -> &Instance {
        &self.instances[rng.usize(..self.instances.len())]
    }

    async fn poll(self: Arc<Self>, node: NodeId) {
        let mut rng = Rng::with_seed(node.get().cast_unsigned());
        loop {
            let answer = self.any_instance(&mut rng).serve(node).await;
            self.check_ins.fetch_add(1, Relaxed);
            if answer.is_ok_and(|answer| !answer.queries.is_empty()) {
                self.free(&[node]);
            }
            sleep(Duration::from_millis(rng.u64(20..150))).await;
        }
    }

    async fn create_queries(self: Arc<Self>) {
        let mut rng = Rng::with_seed(0);
        loop {
            sleep(Duration::from_millis(rng.u64(50..150))).await;
            let targets = self.take_targets(&mut rng);
            if !targets.is_empty() {
                let create = self.any_instance(&mut rng).create(&targets);
                if !matches!(timeout(CREATE_TIMEOUT, create).await, Ok(Ok(_))) {
                    self.free(&targets);
                }
                self.creates.fetch_add(1, Relaxed);
            }
        }
    }

    fn take_targets(&self, rng: &mut Rng) -> Vec<NodeId> {
        let (mut free_at, now) = (self.free_at.lock().unwrap(), Instant::now());
        let targets = rng.choose_multiple((0..NODES).filter(|node| free_at[*node] <= now), 2);
        let due = now + self.history.bounds().heal_within * 2;
        targets.iter().for_each(|node| free_at[*node] = due);
        targets.into_iter().map(|node| NodeId::new(node as i64)).collect()
    }

    fn free(&self, nodes: &[NodeId]) {
        let mut free_at = self.free_at.lock().unwrap();
        for node in nodes {
            if let Some(free_at) = free_at.get_mut(node.get() as usize) {
                *free_at = Instant::now();
            }
        }
    }
}
