//! One column of the comparison: an engine, taken through warm-up, idling, faults and one query.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use dispatch_cache_null::NullCache;
use dispatch_queries::{
    DispatchCache, NewQuery, NodeId, Outcome, PageRequest, Queries, QueryId, QueryStore, SqlStore,
    defaults,
};
use indicatif::ProgressBar;
use serde::Serialize;

use super::{
    cache_fault::{self, CacheFault, Engine, FaultyCache},
    counters::Counters,
    fleet::{CheckIn, Fleet, Plan},
    latency::Latencies,
    scratch::Scratch,
};
use crate::{
    interrupt::Interrupt,
    settings::duration::{MINUTE, YEAR},
};

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Setup {
    NoCache,
    ShortTtl,
    Defaults,
}

impl Setup {
    pub(super) const ALL: [Self; 3] = [Self::NoCache, Self::ShortTtl, Self::Defaults];

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::NoCache => "no cache",
            Self::ShortTtl => "5 s TTL, no repair",
            Self::Defaults => "our defaults",
        }
    }

    async fn engine(self, plan: Plan, scratch: &Scratch) -> Result<Engine> {
        let cache: Arc<dyn DispatchCache> = match self {
            Self::NoCache => Arc::new(NullCache),
            Self::ShortTtl | Self::Defaults => Arc::clone(&scratch.cache),
        };
        let builder = Queries::builder(FaultyCache::new(cache), scratch.store.clone())
            .max_staleness(plan.real(defaults::MAX_STALENESS))
            .heal_within(plan.real(defaults::HEAL_WITHIN))
            .marker_ttl(plan.real(defaults::MARKER_TTL));
        Ok(match self {
            Self::NoCache | Self::ShortTtl => builder.without_repair()?,
            Self::Defaults => builder.start().await?,
        })
    }
}

/// The figures of one column.
#[derive(Debug, Serialize)]
pub(super) struct Trial {
    pub(super) setup: Setup,
    pub(super) warm_up: Phase,
    pub(super) idle: Phase,
    /// Only our defaults go through these.
    pub(super) cache_faults: Vec<FaultPhase>,
    pub(super) query: Delivery,
    /// The longest real time from a check-in falling due to its end.
    pub(super) worst_delay_seconds: f64,
    /// Check-ins that read the database because repair was overdue.
    pub(super) bypasses: u64,
    /// Those of the real cache.
    pub(super) cache_errors: u64,
}

#[derive(Debug, Default, Serialize)]
pub(super) struct Phase {
    pub(super) check_ins: u64,
    pub(super) hits: u64,
    pub(super) statements: u64,
    pub(super) statements_per_minute: f64,
    pub(super) p50_microseconds: Option<f64>,
    pub(super) p99_microseconds: Option<f64>,
}

#[derive(Debug, Serialize)]
pub(super) struct FaultPhase {
    pub(super) fault: CacheFault,
    /// While the fleet is idle.
    pub(super) statements_per_minute: f64,
    /// In simulated time.
    pub(super) longest_hidden_seconds: f64,
}

#[derive(Debug, Default, Serialize)]
pub(super) struct Delivery {
    /// Nodes that got the query at their first check-in after it was created.
    pub(super) delivered: u64,
    /// Nodes that did not.
    pub(super) missed: u64,
    /// Results read back from the database.
    pub(super) results: u64,
}

/// Returns `None` if it was interrupted. Either way, it leaves no check-in under way.
pub(super) async fn run(
    setup: Setup,
    plan: Plan,
    scratch: &Scratch,
    progress: &ProgressBar,
    interrupt: &Interrupt,
) -> Result<Option<Trial>> {
    let counters = Counters::default();
    let engine = counters.attach(setup.engine(plan, scratch)).await?;
    let fleet = Fleet::new(plan, progress);
    let mut bench = Bench { setup, plan, scratch, progress, counters, engine, fleet };
    let trial = tokio::select! {
        biased;
        () = interrupt.first() => None,
        trial = bench.measure() => Some(trial),
    };
    bench.fleet.settle().await;
    trial.transpose()
}

struct Bench<'a> {
    setup: Setup,
    plan: Plan,
    scratch: &'a Scratch,
    progress: &'a ProgressBar,
    counters: Counters,
    engine: Engine,
    fleet: Fleet<'a>,
}

impl Bench<'_> {
    async fn measure(&mut self) -> Result<Trial> {
        let announce = |phase| format!("{}: {phase}", self.setup.title());
        let [warming, idling, asking] = ["warm-up", "idle", "query"].map(announce);
        self.progress.set_message(warming);
        let warm_up = self.idle(self.plan.interval).await?;
        self.progress.set_message(idling);
        let idle = self.idle(self.plan.duration).await?;
        let errors_before = self.counters.read().cache_errors;
        let mut cache_faults = Vec::new();
        if matches!(self.setup, Setup::Defaults) {
            for fault in CacheFault::ALL {
                cache_faults.push(self.suffer(fault).await?);
            }
        }
        let simulated_errors = self.counters.read().cache_errors - errors_before;
        self.progress.set_message(asking);
        let query = self.ask_every_node().await?;
        // So that the next engine starts cold, and believes no marker of this one's.
        self.scratch.empty_cache().await.context("cannot empty the cache")?;
        let counted = self.counters.read();
        Ok(Trial {
            setup: self.setup,
            warm_up,
            idle,
            cache_faults,
            query,
            worst_delay_seconds: self.fleet.worst_delay.as_secs_f64(),
            bypasses: counted.bypasses,
            cache_errors: counted.cache_errors - simulated_errors,
        })
    }

    async fn idle(&mut self, time: Duration) -> Result<Phase> {
        let before = (self.counters.read().hits, self.scratch.store.statements());
        let mut latencies = Latencies::default();
        self.poll(time, None, |check_in| latencies.record(check_in.latency)).await?;
        let statements = self.scratch.store.statements() - before.1;
        Ok(Phase {
            check_ins: latencies.count(),
            hits: self.counters.read().hits - before.0,
            statements,
            statements_per_minute: statements as f64 * MINUTE.div_duration_f64(time),
            p50_microseconds: latencies.percentile(50),
            p99_microseconds: latencies.percentile(99),
        })
    }

    async fn suffer(&mut self, fault: CacheFault) -> Result<FaultPhase> {
        self.progress.set_message(fault.title().to_lowercase());
        self.engine.cache().set_fault(Some(fault));
        let idle = self.idle(self.plan.fault_time()).await?;
        let hidden =
            cache_fault::longest_hidden(&self.engine, &self.scratch.results, self.plan).await?;
        self.engine.cache().set_fault(None);
        Ok(FaultPhase {
            fault,
            statements_per_minute: idle.statements_per_minute,
            longest_hidden_seconds: hidden.as_secs_f64(),
        })
    }

    async fn ask_every_node(&mut self) -> Result<Delivery> {
        // It must outlive the slowest run.
        let query = NewQuery::new("SELECT * FROM uptime").expires_in(YEAR);
        let id = self.engine.create(query, &self.scratch.nodes).await?.id();
        let mut delivery = Delivery::default();
        let count = |check_in: CheckIn| match check_in.got_query {
            true => delivery.delivered += 1,
            false => delivery.missed += 1,
        };
        self.poll(self.plan.interval, Some(id), count).await?;

        let mut after = None;
        loop {
            let request = PageRequest::new().after(after).limit(1_000);
            let page = self.scratch.results.results(id, request).await?;
            delivery.results += page.items().len() as u64;
            after = page.next();
            if after.is_none() {
                return Ok(delivery);
            }
        }
    }

    async fn poll(
        &mut self,
        time: Duration,
        query: Option<QueryId>,
        observe: impl FnMut(CheckIn),
    ) -> Result<()> {
        let check_in =
            |node| check_in(self.engine.clone(), self.scratch.results.clone(), node, query);
        self.fleet.poll(time, check_in, observe).await
    }
}

/// Checks in, and answers whatever comes.
async fn check_in(
    engine: Engine,
    results: SqlStore,
    node: NodeId,
    query: Option<QueryId>,
) -> Result<CheckIn> {
    let began = Instant::now();
    let pending = engine.node_queries(node).await.context("a check-in failed")?;
    let latency = began.elapsed();
    for offered in &pending {
        let rows = Outcome::from_rows(format!(r#"[{{"total_seconds":"{node}"}}]"#))?;
        results.report(node, offered.id(), rows).await.context("a result was not stored")?;
    }
    Ok(CheckIn { latency, got_query: pending.iter().any(|offered| Some(offered.id()) == query) })
}
