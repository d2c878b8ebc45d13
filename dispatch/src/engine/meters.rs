//! The engine's metrics. Handles are taken once, so that a hit does not look one up.

use metrics::{Counter, Gauge, Unit, counter, describe_counter, describe_gauge, gauge};

macro_rules! described_counter {
    ($name:literal $(, $label:literal => $value:expr)?; $description:literal) => {{
        describe_counter!($name, $description);
        counter!($name $(, $label => $value)?)
    }};
}

pub(super) struct Meters {
    pub(super) hits: Counter,
    pub(super) misses: Counter,
    pub(super) fallbacks: Counter,
    pub(super) bypasses: Counter,
    pub(super) shed: Counter,
    pub(super) cache_errors: Counter,
    pub(super) refused_fills: Counter,
    pub(super) wrong_markers: Counter,
    pub(super) busy_nodes: Gauge,
}

impl Meters {
    pub(super) fn new() -> Self {
        let check_ins = |outcome: &'static str| {
            described_counter!("dispatch_check_ins_total", "outcome" => outcome;
                "Check-ins, by what answered: a marker (hit), the busy list alone (fallback), or \
                the database (miss, or bypass while no marker is believed)")
        };
        Self {
            hits: check_ins("hit"),
            misses: check_ins("miss"),
            fallbacks: check_ins("fallback"),
            bypasses: check_ins("bypass"),
            shed: described_counter!("dispatch_shed_check_ins_total";
                "Check-ins refused because too many were waiting for the database"),
            cache_errors: described_counter!("dispatch_cache_errors_total";
                "Cache calls that failed or timed out"),
            refused_fills: described_counter!("dispatch_refused_fills_total";
                "Markers not stored because their lease was gone"),
            wrong_markers: described_counter!("dispatch_wrong_markers_total";
                "Times that the store's scan was shown to leave out a node that has work"),
            busy_nodes: described_gauge(
                "dispatch_busy_nodes",
                "Nodes on the busy list, for which no marker is believed",
            ),
        }
    }
}

pub(super) fn described_gauge(name: &'static str, description: &'static str) -> Gauge {
    describe_gauge!(name, description);
    gauge!(name)
}

pub(super) struct PassMeters {
    pub(super) lag: Gauge,
    pub(super) nodes: Counter,
    pub(super) failures: Counter,
}

impl PassMeters {
    pub(super) fn new(pass: &'static str) -> Self {
        const LAG: &str = "dispatch_repair_lag_seconds";
        describe_gauge!(LAG, Unit::Seconds, "Time since the last finished repair pass began");
        Self {
            lag: gauge!(LAG, "pass" => pass),
            nodes: described_counter!("dispatch_repair_nodes_total", "pass" => pass;
                "Nodes that repair found to have work"),
            failures: described_counter!("dispatch_repair_failures_total", "pass" => pass;
                "Repair passes that did not finish"),
        }
    }
}
