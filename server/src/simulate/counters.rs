//! Reads an engine's own metrics, so that a hit here is what a hit is on a dashboard.

use std::{
    collections::HashMap,
    future::poll_fn,
    pin::pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};

/// One engine's counters, by name and label values.
#[derive(Debug, Default)]
pub(super) struct Counters(Mutex<HashMap<String, Arc<AtomicU64>>>);

/// What the counters read at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub(super) hits: u64,
    pub(super) bypasses: u64,
    pub(super) cache_errors: u64,
}

impl Counters {
    /// Runs the future that builds an engine, which takes its counters from here for good.
    pub(super) async fn attach<T>(&self, build: impl Future<Output = T>) -> T {
        let mut build = pin!(build);
        poll_fn(|context| metrics::with_local_recorder(self, || build.as_mut().poll(context))).await
    }

    pub(super) fn read(&self) -> Reading {
        let counters = self.0.lock().expect("no panic under the lock");
        let read = |name: &str| counters[name].load(Ordering::Acquire);
        Reading {
            hits: read("dispatch_check_ins_total hit"),
            bypasses: read("dispatch_check_ins_total bypass"),
            cache_errors: read("dispatch_cache_errors_total"),
        }
    }
}

impl Recorder for Counters {
    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        let name = key.labels().fold(key.name().to_owned(), |name, by| name + " " + by.value());
        let mut counters = self.0.lock().expect("no panic under the lock");
        Counter::from_arc(counters.entry(name).or_default().clone())
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }

    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
}
