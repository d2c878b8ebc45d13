//! Tells the operator that the cache is too small for the fleet.

use std::sync::Once;

use metrics::{Counter, counter, describe_counter};

pub(crate) struct Evictions {
    capacity: u64,
    total: Counter,
    warning: Once,
}

impl Evictions {
    pub(crate) fn new(capacity: u64) -> Self {
        const TOTAL: &str = "dispatch_moka_evictions_total";
        describe_counter!(TOTAL, "Live entries evicted because the in-process cache was full");
        Self { capacity, total: counter!(TOTAL), warning: Once::new() }
    }

    pub(crate) fn record(&self) {
        self.total.increment(1);
        self.warning.call_once(|| {
            tracing::warn!(
                capacity = self.capacity,
                "the in-process cache is full, so more check-ins will read the database: \
                 give it a capacity above the number of nodes"
            );
        });
    }
}
