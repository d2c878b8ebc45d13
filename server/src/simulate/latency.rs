//! Percentiles of how long check-ins take.

use std::time::Duration;

use hdrhistogram::Histogram;

use crate::settings::duration::DAY;

const DIGITS: u8 = 3;

/// Timings in nanoseconds, kept to three digits so that a long run needs little memory.
#[derive(Debug)]
pub(super) struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new_with_max(DAY.as_nanos() as u64, DIGITS).expect("bounds in range"))
    }
}

impl Latencies {
    pub(super) fn record(&mut self, latency: Duration) {
        self.0.saturating_record(latency.as_nanos().try_into().unwrap_or(u64::MAX));
    }

    pub(super) fn count(&self) -> u64 {
        self.0.len()
    }

    /// The least timing that `percent` of them do not exceed, in microseconds.
    pub(super) fn percentile(&self, percent: u8) -> Option<f64> {
        let nanos = (!self.0.is_empty()).then(|| self.0.value_at_percentile(percent.into()))?;
        // Further digits would be the bucket's, and not a measurement.
        let step = 10_u64.pow((nanos.max(1).ilog10() + 1).saturating_sub(DIGITS.into()));
        Some((nanos - nanos % step) as f64 / 1e3)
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
