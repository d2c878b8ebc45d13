//! The comparison, as text or as JSON.

use std::{
    io::{self, Write},
    time::Duration,
};

use dispatch_queries::defaults;
use humantime::format_duration;
use indicatif::HumanCount;
use serde::Serialize;

use super::{
    cache_fault::CacheFault,
    fleet::Plan,
    latency,
    pace::TOLERATED_DELAY,
    trial::{FaultPhase, Setup, Trial},
};
use crate::output::{counted, table::Table};

#[derive(Debug, Serialize)]
pub(super) struct Report {
    nodes: u64,
    interval_seconds: f64,
    duration_seconds: f64,
    speed: u32,
    database: &'static str,
    cache: &'static str,
    kept_up: bool,
    /// Each reason to doubt the figures.
    warnings: Vec<String>,
    trials: Vec<Trial>,
}

/// Says what is about to run.
pub(super) fn write_heading(
    out: &mut impl Write,
    plan: Plan,
    database: &str,
    cache: &str,
) -> io::Result<()> {
    let nodes = counted(plan.nodes, "node");
    let interval = format_duration(plan.interval);
    let setups = (2 * plan.interval + plan.duration) * Setup::ALL.len() as u32;
    let run = plan.real(setups + plan.fault_time() * CacheFault::ALL.len() as u32);
    let run = format_duration(Duration::from_secs(run.as_secs().max(1)));
    writeln!(out, "Fleet:  {nodes}, each checking in every {interval}")?;
    writeln!(out, "Using:  database {database}, cache {cache}; scratch data only")?;
    writeln!(out, "Speed:  {} times real time, so this takes about {run}", plan.speed)?;
    writeln!(out, "        (the interval, the TTLs and the repair bounds are all divided alike)\n")
}

impl Report {
    pub(super) fn new(
        plan: Plan,
        database: &'static str,
        cache: &'static str,
        trials: Vec<Trial>,
    ) -> Self {
        let mut warnings = Vec::new();
        let delay = trials.iter().map(|trial| trial.worst_delay_seconds).fold(0.0, f64::max);
        if delay > plan.real(plan.interval).as_secs_f64() * TOLERATED_DELAY {
            warnings.push(format!("Check-ins ended up to {delay:.3} s after they were due."));
        }
        let bypasses: u64 = trials.iter().map(|trial| trial.bypasses).sum();
        if bypasses > 0 {
            let check_ins = counted(bypasses, "check-in");
            warnings
                .push(format!("Repair ran late, so {check_ins} went straight to the database."));
        }
        let cache_errors: u64 = trials.iter().map(|trial| trial.cache_errors).sum();
        if cache_errors > 0 {
            warnings.push(format!("{} failed or timed out.", counted(cache_errors, "cache call")));
        }
        Self {
            nodes: plan.nodes,
            interval_seconds: plan.interval.as_secs_f64(),
            duration_seconds: plan.duration.as_secs_f64(),
            speed: plan.speed,
            database,
            cache,
            kept_up: warnings.is_empty(),
            warnings,
            trials,
        }
    }

    pub(super) fn lost_nothing(&self) -> bool {
        let bound = defaults::MAX_STALENESS.as_secs_f64();
        let delivered =
            |trial: &Trial| trial.query.missed == 0 && trial.query.results == self.nodes;
        self.trials.iter().all(delivered)
            && self.fault_phases().all(|phase| phase.longest_hidden_seconds < bound)
    }

    fn fault_phases(&self) -> impl Iterator<Item = &FaultPhase> {
        self.trials.iter().flat_map(|trial| &trial.cache_faults)
    }

    pub(super) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        self.table().write(out)?;
        writeln!(out)?;
        self.fault_table().write(out)?;
        writeln!(
            out,
            "\nMinutes and seconds are simulated, and latencies are real. Statements include repair's."
        )?;
        writeln!(
            out,
            "Merging is off, so each check-in that reaches the database is one statement."
        )?;
        let shortest_life = (defaults::MARKER_TTL / 2).as_secs_f64();
        if self.interval_seconds + self.duration_seconds < shortest_life {
            writeln!(out, "By default a marker lives 12 to 24 h, so none expired in this run.")?;
        }
        if !self.kept_up {
            writeln!(out, "\nThis machine did not keep up, so the figures are distorted:")?;
            self.warnings.iter().try_for_each(|warning| writeln!(out, "  {warning}"))?;
            let build = if cfg!(debug_assertions) { "a --release build, " } else { "" };
            writeln!(out, "Try {build}a lower --speed or fewer --nodes.")?;
        }
        if !self.lost_nothing() {
            writeln!(
                out,
                "\nFAILED: not every node got its query in time and had its result stored."
            )?;
        }
        Ok(())
    }

    fn fault_table(&self) -> Table {
        let mut table = Table::of_figures();
        let mut row = |label: &str, figure: fn(&FaultPhase) -> String| {
            table.push([label.to_owned()].into_iter().chain(self.fault_phases().map(figure)));
        };
        row("With our defaults", |phase| phase.fault.title().to_lowercase());
        row("  database statements a minute, idle", |phase| {
            count(phase.statements_per_minute.round() as u64)
        });
        row("  longest that a query was hidden", |phase| {
            format!("{:.1} s", phase.longest_hidden_seconds)
        });
        table
    }

    fn table(&self) -> Table {
        let mut table = Table::of_figures();
        let mut row = |label: &str, figure: fn(&Trial) -> String| {
            table.push([label.to_owned()].into_iter().chain(self.trials.iter().map(figure)));
        };
        let blank = |_: &Trial| String::new();
        let duration = format_duration(Duration::from_secs_f64(self.duration_seconds));

        row("", |trial| trial.setup.title().to_owned());
        row("Warm-up, one round", blank);
        row("  check-ins", |trial| count(trial.warm_up.check_ins));
        row("  database statements", |trial| count(trial.warm_up.statements));
        row(&format!("Idle, for {duration}"), blank);
        row("  check-ins", |trial| count(trial.idle.check_ins));
        row("  database statements a minute", |trial| {
            count(trial.idle.statements_per_minute.round() as u64)
        });
        row("  hit rate", |trial| percent(trial.idle.hits, trial.idle.check_ins));
        row("  latency, p50", |trial| latency::shown(trial.idle.p50_microseconds));
        row("  latency, p99", |trial| latency::shown(trial.idle.p99_microseconds));
        row("One query to every node", blank);
        row("  delivered at the next check-in", |trial| count(trial.query.delivered));
        row("  missed", |trial| count(trial.query.missed));
        row("  results collected", |trial| count(trial.query.results));
        table
    }
}

fn count(count: u64) -> String {
    HumanCount(count).to_string()
}

/// Rounded down, so that 100% means all.
fn percent(part: u64, whole: u64) -> String {
    let tenths = part * 1_000 / whole.max(1);
    format!("{}.{}%", tenths / 10, tenths % 10)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        settings::duration::MINUTE,
        simulate::trial::{Delivery, Phase},
    };

    /// A report of 10,000 nodes with an interval of 5 real seconds, and its text.
    fn report(spoil: impl FnOnce(&mut Trial)) -> (Report, String) {
        let mut trial = Trial {
            setup: Setup::Defaults,
            warm_up: Phase::default(),
            idle: Phase { check_ins: 10_000, hits: 9_999, ..Phase::default() },
            cache_faults: vec![FaultPhase {
                fault: CacheFault::Lies,
                statements_per_minute: 37.0,
                longest_hidden_seconds: 2.0,
            }],
            query: Delivery { delivered: 10_000, missed: 0, results: 10_000 },
            worst_delay_seconds: 0.9,
            bypasses: 0,
            cache_errors: 0,
        };
        spoil(&mut trial);
        let plan = Plan { nodes: 10_000, interval: MINUTE, duration: MINUTE, speed: 12 };
        let report = Report::new(plan, "sqlite", "moka", vec![trial]);
        let mut text = Vec::new();
        report.write(&mut text).unwrap();
        (report, String::from_utf8(text).unwrap())
    }

    #[test]
    fn a_sound_run_has_no_warning_and_one_miss_is_not_rounded_away() {
        let (report, text) = report(|_| {});
        assert!(report.kept_up && report.lost_nothing());
        assert!(text.contains(" 99.9%\n") && !text.contains("keep up"), "{text}");
    }

    #[test]
    fn each_way_of_falling_behind_is_stated() {
        for ((report, text), statement) in [
            (report(|trial| trial.worst_delay_seconds = 1.1), "up to 1.100 s after"),
            (report(|trial| trial.bypasses = 3), "3 check-ins went straight"),
            (report(|trial| trial.cache_errors = 1), "1 cache call failed"),
        ] {
            assert!(!report.kept_up);
            assert!(text.contains("did not keep up") && text.contains(statement), "{text}");
        }
    }

    #[test]
    fn a_missed_query_or_a_lost_result_fails_the_run() {
        for (report, text) in [
            report(|trial| trial.query.missed = 1),
            report(|trial| trial.query.results -= 1),
            report(|trial| trial.cache_faults[0].longest_hidden_seconds = 5.0),
        ] {
            assert!(!report.lost_nothing() && text.contains("FAILED"), "{text}");
        }
    }
}
