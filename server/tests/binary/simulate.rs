//! `qdispatch simulate`.

mod against_a_server;
mod comparison;
mod config_and_logs;
mod scratch;

use std::{fs, path::Path};

use serde_json::Value;

use crate::command::Finished;

/// Two idle rounds of 40 nodes, in 1.2 s for each setup. At this speed the repair bounds are
/// their real ones, which a busy machine can meet.
const SMALL: [&str; 10] = [
    "simulate",
    "--json",
    "--nodes",
    "40",
    "--interval",
    "300ms",
    "--duration",
    "600ms",
    "--speed",
    "1",
];

/// The report of a [`SMALL`] run, after checking all that holds however slow the machine is.
fn checked_report(finished: Finished) -> Value {
    let finished = finished.exited(0);
    assert_eq!(finished.stderr, "", "no progress bar without a terminal");
    let [report] = finished.json().try_into().unwrap();
    let [no_cache, short_ttl, defaults] = &report["trials"].as_array().unwrap()[..] else {
        panic!("{report}")
    };
    for (trial, setup) in [(no_cache, "no_cache"), (short_ttl, "short_ttl"), (defaults, "defaults")]
    {
        assert_eq!(trial["setup"], setup);
        assert_eq!(
            (&trial["warm_up"]["check_ins"], &trial["warm_up"]["hits"]),
            (&40.into(), &0.into())
        );
        assert_eq!(trial["idle"]["check_ins"], 80);
        assert_eq!(
            trial["query"],
            serde_json::json!({"delivered": 40, "missed": 0, "results": 40})
        );
    }
    // Without repair, a check-in is a hit or exactly one statement.
    assert_eq!((idle(no_cache, "hits"), idle(no_cache, "statements")), (0, 80));
    assert_eq!(no_cache["idle"]["statements_per_minute"].as_f64().unwrap().round(), 8_000.0);
    assert_eq!(idle(short_ttl, "hits") + idle(short_ttl, "statements"), 80);

    // Each fault that the report owns up to can cost a node one marker, or one hit.
    let faults =
        defaults["bypasses"].as_u64().unwrap() + defaults["cache_errors"].as_u64().unwrap();
    assert!(idle(defaults, "hits") + 2 * faults >= 80, "{report}");

    let [dies, lies] = &defaults["cache_faults"].as_array().unwrap()[..] else {
        panic!("{report}")
    };
    for (phase, fault) in [(dies, "dies"), (lies, "lies")] {
        assert_eq!(phase["fault"], fault);
        assert!(phase["longest_hidden_seconds"].as_f64().unwrap() < 5.0, "{report}");
        // Each statement in these 0.6 s counts as 100 a minute.
        let statements = phase["statements_per_minute"].as_f64().unwrap() / 100.0;
        assert!(statements <= 10.0 + faults as f64, "{report}");
    }
    report
}

fn idle(trial: &Value, figure: &str) -> u64 {
    trial["idle"][figure].as_u64().unwrap()
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}
