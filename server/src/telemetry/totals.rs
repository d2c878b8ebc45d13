//! The few metrics that the API reports, which are kept whether or not Prometheus reads them.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use metrics::{
    Counter, Gauge, Histogram, Key, KeyName, Label, Metadata, Recorder, SharedString, Unit,
};
use uuid::Uuid;

/// A process has one recorder of metrics, and so one of these.
pub(crate) static TOTALS: LazyLock<Totals> = LazyLock::new(|| Totals {
    instance: Uuid::new_v4(),
    started: Instant::now(),
    hits: Series::default(),
    fallbacks: Series::default(),
    misses: Series::default(),
    bypasses: Series::default(),
    statements: Series::default(),
    repair_lag: Series::default(),
    held_reads: Series::default(),
    dropped_log_lines: Series::default(),
});

pub(crate) struct Totals {
    /// Tells a reader that the totals have started again, or are those of another instance.
    pub(crate) instance: Uuid,
    pub(crate) started: Instant,
    pub(crate) hits: Series,
    pub(crate) fallbacks: Series,
    pub(crate) misses: Series,
    pub(crate) bypasses: Series,
    pub(crate) statements: Series,
    pub(crate) repair_lag: Series,
    pub(crate) held_reads: Series,
    pub(crate) dropped_log_lines: Series,
}

#[derive(Default)]
pub(crate) struct Series(Arc<AtomicU64>);

impl Series {
    pub(crate) fn as_counter(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(crate) fn as_gauge(&self) -> f64 {
        f64::from_bits(self.0.load(Relaxed))
    }
}

impl Totals {
    fn series(&self, key: &Key) -> Option<Arc<AtomicU64>> {
        let series = match (key.name(), key.labels().next().map(Label::value)) {
            ("dispatch_check_ins_total", Some("hit")) => &self.hits,
            ("dispatch_check_ins_total", Some("fallback")) => &self.fallbacks,
            ("dispatch_check_ins_total", Some("miss")) => &self.misses,
            ("dispatch_check_ins_total", Some("bypass")) => &self.bypasses,
            ("dispatch_database_statements_total", None) => &self.statements,
            ("dispatch_repair_lag_seconds", Some("catch_up")) => &self.repair_lag,
            ("dispatch_held_reads", None) => &self.held_reads,
            ("dispatch_dropped_log_lines_total", None) => &self.dropped_log_lines,
            _ => return None,
        };
        Some(Arc::clone(&series.0))
    }
}

/// Every other metric records nothing here.
impl Recorder for Totals {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        self.series(key).map_or_else(Counter::noop, |series| Counter::from_arc(series))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        self.series(key).map_or_else(Gauge::noop, |series| Gauge::from_arc(series))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}
