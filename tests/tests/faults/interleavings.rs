//! Thousands of seeded histories.
//!
//! `DISPATCH_TEST_SEEDS=17` replays a history and prints it if it fails, and
//! `DISPATCH_TEST_SEEDS=0..1000000` searches further.

use std::{env, ops::Range, panic::catch_unwind};

use dispatch_histories::{
    checker::Evidence,
    fakes::Outage,
    seeded::{Conduct, Plan, Repair, one_of, simulate},
};

const SEEDS_VARIABLE: &str = "DISPATCH_TEST_SEEDS";

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = env::var(SEEDS_VARIABLE) else { return default };
    let number = |text: &str| text.trim().parse().expect("a seed such as 17, or seeds as in 0..99");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn no_history_breaks_a_promise() {
    judge_histories(|| Plan::random(Repair::ByRevisions), seeds(0..3_000));
}

#[test]
fn no_history_of_scanning_breaks_a_promise() {
    judge_histories(|| Plan::random(Repair::ByScanning), seeds(0..1_000));
}

fn near_caches() -> Plan {
    Plan::random(Repair::ByRevisions).with_near_caches()
}

#[test]
fn no_history_of_near_caches_breaks_a_promise() {
    judge_histories(near_caches, seeds(0..500));
}

#[test]
fn no_history_of_a_cache_that_lies_at_random_breaks_a_promise() {
    judge_histories(|| Plan::with_cache(Conduct::Lies(one_of([5, 30, 70]))), seeds(0..400));
}

#[test]
fn no_history_of_a_cache_that_always_lies_breaks_a_promise() {
    judge_histories(|| Plan::with_cache(Conduct::Lies(100)), seeds(0..400));
}

#[test]
fn no_history_of_a_cache_that_another_store_shares_breaks_a_promise() {
    judge_histories(|| Plan::with_cache(Conduct::SharedWithAStranger), seeds(0..400));
}

/// Like every history, each ends with an idle spell that is held to Cheap.
#[test]
fn no_history_of_a_cache_that_is_down_throughout_breaks_a_promise() {
    let plan = || Plan::with_cache(Conduct::Down(one_of([Outage::Refusing, Outage::Silent])));
    judge_histories(plan, seeds(0..400));
}

fn judge_histories(plan: fn() -> Plan, seeds: Range<u64>) {
    assert!(!seeds.is_empty(), "{SEEDS_VARIABLE} names no seed");
    let judge = |seed| {
        let replay = format!("seed {seed} failed; replay it with {SEEDS_VARIABLE}={seed}");
        let history = catch_unwind(|| simulate(seed, plan)).unwrap_or_else(|_| panic!("{replay}"));
        let verdict = history.judge();
        if verdict.is_err() && seeds.end - seeds.start == 1 {
            print!("{}", history.transcript());
        }
        let evidence = verdict.unwrap_or_else(|violation| panic!("{replay}\n{violation:?}"));
        assert!(
            evidence.hits + evidence.fallbacks > 0 && evidence.unanswered == 0,
            "{replay}\n{evidence:?}"
        );
        evidence
    };
    let all: Vec<_> = seeds.clone().map(judge).collect();

    // Any one history may be uneventful, but a good share of them must meet each case.
    type Count = fn(&Evidence) -> usize;
    let cases: [(&str, Count); 6] = [
        ("a query owed by Fresh", |evidence| evidence.fresh),
        ("a query owed by Bounded", |evidence| evidence.bounded),
        ("a query owed by Self-healing", |evidence| evidence.healed),
        ("a marker that hid a query", |evidence| evidence.hidden),
        ("a lost invalidation", |evidence| evidence.lost_invalidations),
        ("a failed call", |evidence| evidence.failed),
    ];
    for (case, count) in cases {
        let met = all.iter().filter(|evidence| count(evidence) > 0).count();
        println!("{met} of {} histories had {case}", all.len());
        assert!(met >= all.len() / 100, "too few");
    }
}

#[test]
fn a_seed_decides_the_whole_history() {
    for plan in [|| Plan::random(Repair::ByRevisions), near_caches] {
        let transcripts = || Vec::from_iter((0..20).map(|seed| simulate(seed, plan).transcript()));
        let first = transcripts();
        assert!(first == transcripts());
        assert!(first.windows(2).all(|pair| pair[0] != pair[1]));
    }
}
