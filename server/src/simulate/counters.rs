//! Reads an engine's own metrics, so that a hit here is what a hit is on a dashboard.

use std::{future::poll_fn, pin::pin};

use metrics::Label;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

/// One engine's counters.
#[derive(Debug, Default)]
pub(super) struct Counters {
    recorder: DebuggingRecorder,
    /// A snapshot empties the recorder, so the sums are kept here.
    total: Reading,
}

/// What the counters read at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reading {
    pub(super) hits: u64,
    pub(super) bypasses: u64,
    pub(super) cache_errors: u64,
}

impl Counters {
    /// Runs the future that builds an engine, which takes its counters from here for good.
    pub(super) async fn attach<T>(&self, build: impl Future<Output = T>) -> T {
        let recorder = &self.recorder;
        let mut build = pin!(build);
        poll_fn(|context| metrics::with_local_recorder(recorder, || build.as_mut().poll(context)))
            .await
    }

    pub(super) fn read(&mut self) -> Reading {
        let snapshot = self.recorder.snapshotter().snapshot().into_vec();
        let rise = |name, label| {
            let rise = snapshot.iter().find_map(|(key, _, _, value)| {
                let (key, &DebugValue::Counter(rise)) = (key.key(), value) else { return None };
                (key.name() == name && key.labels().next().map(Label::value) == label)
                    .then_some(rise)
            });
            rise.expect("a counter that every engine registers")
        };
        self.total.hits += rise("dispatch_check_ins_total", Some("hit"));
        self.total.bypasses += rise("dispatch_check_ins_total", Some("bypass"));
        self.total.cache_errors += rise("dispatch_cache_errors_total", None);
        self.total
    }
}
