//! A queue in memory whose statements take time, and are counted.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use dispatch_cache_moka::MokaCache;
use dispatch_cache_null::NullCache;
use dispatch_queries::{DispatchCache, Error, MemoryWork, Queries, ScanWork, Scanned, async_trait};
use tokio::{
    sync::mpsc,
    task::{JoinHandle, JoinSet},
    time::sleep,
};

pub(super) const QUEUE: &str = "builds";
pub(super) const HOUR: Duration = Duration::from_secs(3600);
pub(super) const STATEMENT: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug)]
pub(super) enum Mode {
    Repair,
    NoRepair,
    NoCache,
}

impl Mode {
    pub(super) const ALL: [Self; 3] = [Self::Repair, Self::NoRepair, Self::NoCache];
}

#[derive(Default)]
pub(super) struct Store {
    pub(super) jobs: MemoryWork<&'static str, u32>,
    /// Claims and check-ins. Repair's scans cost the same with no workers, and are left out.
    statements: AtomicUsize,
}

impl Store {
    async fn statement(&self) {
        self.statements.fetch_add(1, SeqCst);
        sleep(STATEMENT).await;
    }
}

#[async_trait]
impl ScanWork for Store {
    type Node = &'static str;
    type Item = u32;
    type Error = Error;

    async fn pending(&self, queue: &&'static str) -> Result<Vec<u32>, Error> {
        let snapshot = self.jobs.pending(queue).await;
        self.statement().await;
        snapshot
    }

    async fn pending_nodes(&self) -> Result<Vec<&'static str>, Error> {
        self.jobs.pending_nodes().await
    }
}

#[derive(Clone)]
pub(super) struct Rig {
    pub(super) queries: Queries<Arc<dyn DispatchCache>, Scanned<Arc<Store>>>,
}

pub(super) type Claimed = Result<Option<u32>, Error>;

impl Rig {
    pub(super) async fn new(mode: Mode) -> Self {
        Self::on(mode, Arc::new(MokaCache::new()), Arc::default()).await
    }

    pub(super) async fn on(mode: Mode, cache: Arc<dyn DispatchCache>, store: Arc<Store>) -> Self {
        let store = Scanned::new("jobs", store);
        let queries = match mode {
            Mode::Repair => Queries::start(cache, store).await,
            Mode::NoRepair => Queries::without_repair(cache, store),
            Mode::NoCache => Queries::start(Arc::new(NullCache) as _, store).await,
        };
        Self { queries }
    }

    pub(super) fn jobs(&self) -> &MemoryWork<&'static str, u32> {
        &self.queries.store().jobs
    }

    pub(super) fn statements(&self) -> usize {
        self.queries.store().statements.load(SeqCst)
    }

    pub(super) async fn submit(&self, jobs: impl IntoIterator<Item = u32>) {
        jobs.into_iter().for_each(|job| self.jobs().push(QUEUE, job));
        self.queries.invalidate(&[QUEUE]).await;
    }

    pub(super) async fn claim(self) -> Claimed {
        self.queries.store().statement().await;
        Ok(self.jobs().pop(&QUEUE))
    }

    pub(super) async fn decline(self) -> Claimed {
        self.queries.store().statement().await;
        Ok(None)
    }

    /// One call, which is asleep when this returns.
    pub(super) async fn spawn<F>(
        &self,
        claim: impl Fn(Self) -> F + Send + Sync + 'static,
    ) -> JoinHandle<Claimed>
    where
        F: Future<Output = Claimed> + Send,
    {
        let rig = self.clone();
        let call = async move { rig.queries.claim_work(QUEUE, HOUR, || claim(rig.clone())).await };
        let call = tokio::spawn(call);
        sleep(Duration::from_millis(200)).await;
        call
    }

    /// Workers that claim job after job. They start 1 ms apart, and are asleep when this returns.
    pub(super) async fn workers(&self, count: usize, timeout: Duration) -> Workers {
        let (done, claimed) = mpsc::unbounded_channel();
        let mut tasks = JoinSet::new();
        for _ in 0..count {
            let rig = self.clone();
            let done = done.clone();
            tasks.spawn(async move {
                loop {
                    let job = rig.queries.claim_work(QUEUE, timeout, || rig.clone().claim()).await;
                    if let Some(job) = job.unwrap() {
                        done.send(job).unwrap();
                    }
                }
            });
            sleep(Duration::from_millis(1)).await;
        }
        sleep(Duration::from_secs(1)).await;
        Workers { claimed, _tasks: tasks }
    }
}

pub(super) struct Workers {
    claimed: mpsc::UnboundedReceiver<u32>,
    _tasks: JoinSet<()>,
}

impl Workers {
    pub(super) async fn next(&mut self) -> u32 {
        self.claimed.recv().await.unwrap()
    }
}
