use metrics_util::debugging::{DebugValue, DebuggingRecorder, Snapshotter};

/// Records the metrics of every engine in this process.
#[derive(Debug)]
pub struct Meters(Snapshotter);

/// How far each counter rose: its name, the value of its label if it has one, and the rise.
#[derive(Debug)]
pub struct Counts(Vec<(String, Option<String>, u64)>);

impl Meters {
    /// Starts recording. Engines must start afterwards.
    pub fn install() -> Self {
        let recorder = DebuggingRecorder::new();
        let snapshotter = recorder.snapshotter();
        recorder.install().expect("no other recorder");
        Self(snapshotter)
    }

    /// What has been counted since the last call.
    pub fn take(&self) -> Counts {
        let metrics = self.0.snapshot().into_vec().into_iter();
        let counters = metrics.filter_map(|(key, _, _, value)| {
            let DebugValue::Counter(count) = value else { return None };
            let label = key.key().labels().next().map(|label| label.value().to_owned());
            Some((key.key().name().to_owned(), label, count))
        });
        Counts(counters.collect())
    }
}

impl Counts {
    /// A counter's rise, over all its labels. Panics if nothing registered it.
    pub fn total(&self, name: &str) -> u64 {
        let counts = self.0.iter().filter(|counter| counter.0 == name).map(|counter| counter.2);
        counts.reduce(|sum, count| sum + count).unwrap_or_else(|| panic!("no counter {name}"))
    }

    /// The check-ins that were a `hit`, a `fallback`, a `miss` or a `bypass`.
    pub fn check_ins(&self, outcome: &str) -> u64 {
        let counter = self.0.iter().find(|counter| counter.1.as_deref() == Some(outcome));
        counter.unwrap_or_else(|| panic!("no outcome {outcome}")).2
    }
}
