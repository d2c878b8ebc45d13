use std::{collections::BTreeMap, time::Duration};

/// Timings, each rounded down to three digits so that a long run needs little memory.
#[derive(Debug, Default)]
pub(super) struct Latencies {
    by_nanos: BTreeMap<u64, u64>,
    count: u64,
}

impl Latencies {
    pub(super) fn record(&mut self, latency: Duration) {
        let nanos = u64::try_from(latency.as_nanos()).unwrap_or(u64::MAX);
        let step = 10_u64.pow(nanos.max(1).ilog10().saturating_sub(2));
        *self.by_nanos.entry(nanos - nanos % step).or_default() += 1;
        self.count += 1;
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    /// The least timing that `percent` of them do not exceed, in microseconds.
    pub(super) fn percentile(&self, percent: u64) -> Option<f64> {
        let (rank, mut seen) = ((self.count * percent).div_ceil(100), 0);
        self.by_nanos.iter().find_map(|(&nanos, count)| {
            seen += count;
            (seen >= rank).then_some(nanos as f64 / 1e3)
        })
    }
}

/// A percentile, for a table.
pub(super) fn shown(micros: Option<f64>) -> String {
    match micros {
        None => "-".to_owned(),
        Some(micros @ ..10.0) => format!("{micros:.1} µs"),
        Some(micros @ ..1e3) => format!("{micros:.0} µs"),
        Some(micros) => format!("{:.1} ms", micros / 1e3),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_timings_that_were_recorded() {
        let mut latencies = Latencies::default();
        assert_eq!(latencies.percentile(50), None);
        (1..=200).rev().for_each(|micros| latencies.record(Duration::from_micros(micros)));
        assert_eq!(latencies.percentile(50), Some(100.0));
        assert_eq!(latencies.percentile(99), Some(198.0));

        latencies.record(Duration::ZERO);
        latencies.record(Duration::from_nanos(1_239_999));
        assert_eq!(shown(latencies.percentile(100)), "1.2 ms");
    }
}
