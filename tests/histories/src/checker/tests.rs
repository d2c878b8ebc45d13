//! The checker must reject each kind of bad history, and accept its nearest good one.

use std::time::Duration;

use dispatch_queries::{ErrorKind, NodeId};

use super::{
    judge::{Evidence, Promise, judge},
    log::{Action, Bounds, Call, Engine, Fault, Idle, Label, Log, Moment, Span, StoreUse},
};

const NODE: NodeId = NodeId::new(7);
const OTHER_NODE: NodeId = NodeId::new(8);
const QUERY: Label = Label(1);
const WRITER: Engine = Engine { number: 1, cache: "a" };
const NEIGHBOUR: Engine = Engine { number: 2, cache: "a" };
const STRANGER: Engine = Engine { number: 3, cache: "b" };

fn at(ms: u64) -> Moment {
    Moment { time: Duration::from_millis(ms), order: 0 }
}

fn span(began: u64, ended: u64) -> Span {
    Span { began: at(began), ended: at(ended) }
}

/// A call that takes 1 ms, and that the store answers.
fn call(began: u64, action: Action) -> Call {
    let call = Call::new(NEIGHBOUR, at(began), action);
    Call { span: span(began, began + 1), store: StoreUse::Answered, ..call }
}

/// Commits at 11 ms.
fn create(invalidated: bool) -> Call {
    let create = Action::Create { query: QUERY, nodes: vec![NODE, OTHER_NODE], invalidated };
    Call { engine: WRITER, committed: Some(at(11)), ..call(10, create) }
}

fn read(began: u64, got: &[Label]) -> Call {
    call(began, Action::CheckIn { node: NODE, got: got.to_vec() })
}

fn hit(began: u64) -> Call {
    Call { store: StoreUse::NotAsked, ..read(began, &[]) }
}

fn report(began: u64, node: NodeId) -> Call {
    call(began, Action::Report { node, query: QUERY, stored: true })
}

fn log(calls: &[Call], faults: &[(Fault, Span)]) -> Log {
    let [max_staleness, heal_within, cache_budget] =
        [5_000, 60_000, 100].map(Duration::from_millis);
    let bounds =
        Bounds { max_staleness, heal_within, cache_budget, max_waiting: 2, paused_time: true };
    Log { calls: calls.to_vec(), faults: faults.to_vec(), ..Log::new(bounds) }
}

fn broken(calls: &[Call], faults: &[(Fault, Span)]) -> Option<Promise> {
    judge(&log(calls, faults)).err().map(|violation| violation.promise)
}

#[test]
fn a_confirmed_create_is_owed_at_once_through_its_own_cache() {
    assert_eq!(broken(&[create(true), hit(12)], &[]), Some(Promise::Fresh));
    let outage = [(Fault::Cache, span(0, 20))];
    assert_eq!(broken(&[create(true), hit(12)], &outage), Some(Promise::Fresh));
    assert_eq!(broken(&[create(true), read(12, &[QUERY])], &[]), None);
    assert_eq!(broken(&[create(true), hit(10)], &[]), None);
    assert_eq!(broken(&[create(true), Call { engine: STRANGER, ..hit(12) }], &[]), None);
}

#[test]
fn only_on_another_engine_does_a_fault_or_an_overload_excuse_a_create() {
    let rollback = [(Fault::CacheRollback, span(11, 12))];
    let cases = [
        (create(false), hit(20), &[][..]),
        (create(true), Call { cache_failed: true, ..hit(20) }, &[]),
        (create(true), Call { waiting: 2, ..hit(20) }, &[]),
        (create(true), hit(20), &rollback),
    ];
    for (create, check_in, faults) in cases {
        assert_eq!(broken(&[create.clone(), check_in.clone()], faults), None);
        let on_the_writer = Call { engine: WRITER, ..check_in };
        assert_eq!(broken(&[create, on_the_writer], faults), Some(Promise::Fresh));
    }
}

#[test]
fn any_commit_is_owed_after_max_staleness() {
    let killed = Call { span: at(10).into(), ..create(false) };
    for create in [create(false), killed, Call { engine: STRANGER, ..create(true) }] {
        assert_eq!(broken(&[create.clone(), hit(5_010)], &[]), None);
        assert_eq!(broken(&[create, hit(5_011)], &[]), Some(Promise::Bounded));
    }
}

#[test]
fn a_dropped_create_is_owed_to_every_target_once_one_has_it() {
    let dropped = Call { span: at(10).into(), committed: None, ..create(false) };
    let seen = call(20, Action::CheckIn { node: OTHER_NODE, got: vec![QUERY] });
    assert_eq!(broken(&[dropped.clone(), hit(9_000)], &[]), None);
    assert_eq!(broken(&[dropped, seen, hit(9_000)], &[]), Some(Promise::Bounded));
}

#[test]
fn a_rollback_excuses_only_older_work_and_only_until_it_is_bounded() {
    let rollback = |began| [(Fault::CacheRollback, span(began, began + 1))];
    assert_eq!(broken(&[create(true), hit(5_010)], &rollback(100)), None);
    assert_eq!(broken(&[create(true), hit(5_011)], &rollback(100)), Some(Promise::Bounded));
    assert_eq!(broken(&[create(true), hit(50)], &rollback(100)), Some(Promise::Fresh));
    assert_eq!(broken(&[create(true), hit(50)], &rollback(1)), Some(Promise::Fresh));
}

#[test]
fn a_restore_loses_newer_queries_and_reopens_older_ones() {
    let restore = |backup| [(Fault::Restore { backup: span(backup, backup + 1) }, span(99, 100))];
    assert_eq!(broken(&[create(true), hit(90_000)], &restore(5)), None);
    assert_eq!(broken(&[create(true), hit(101)], &restore(20)), Some(Promise::Fresh));

    let answered = |then| [create(true), report(30, NODE), then];
    assert_eq!(broken(&answered(hit(60_099)), &restore(20)), None);
    assert_eq!(broken(&answered(hit(60_100)), &restore(20)), Some(Promise::SelfHealing));
    assert_eq!(broken(&answered(hit(60_100)), &restore(40)), None);
    assert_eq!(broken(&answered(read(200, &[QUERY])), &restore(20)), None);
    assert_eq!(broken(&answered(report(200, NODE)), &restore(20)), None);
}

#[test]
fn only_the_database_may_fail_a_call_and_its_failure_is_an_error() {
    let failed = |store| Call { store, error: Some(ErrorKind::Database), ..read(10, &[]) };
    let during = |fault| [(fault, span(0, 20))];
    assert_eq!(broken(&[failed(StoreUse::Failed)], &during(Fault::Database)), None);
    for (call, fault) in [
        (failed(StoreUse::Failed), Fault::Cache),
        (failed(StoreUse::NotAsked), Fault::Database),
        (failed(StoreUse::Answered), Fault::Database),
        (Call { store: StoreUse::Failed, ..read(10, &[]) }, Fault::Database),
        (Call { store: StoreUse::Abandoned, ..read(10, &[]) }, Fault::Database),
    ] {
        assert_eq!(broken(&[call], &during(fault)), Some(Promise::Transparent));
    }
}

#[test]
fn a_check_in_may_be_refused_only_while_max_waiting_others_are_at_the_store() {
    let refused = |waiting| [Call { error: Some(ErrorKind::Overloaded), waiting, ..hit(10) }];
    let during = |fault| [(fault, span(0, 20))];
    assert_eq!(broken(&refused(2), &during(Fault::Database)), None);
    assert_eq!(broken(&refused(1), &during(Fault::Database)), Some(Promise::Transparent));
    assert_eq!(broken(&refused(2), &during(Fault::Cache)), Some(Promise::Transparent));
}

#[test]
fn answers_are_those_of_the_database() {
    for calls in [
        &[read(20, &[QUERY])][..],
        &[read(1, &[QUERY]), create(true)],
        &[create(false), read(20, &[])],
        &[create(true), report(20, NODE), read(30, &[QUERY])],
        &[create(true), report(20, NODE), report(30, NODE)],
    ] {
        assert_eq!(broken(calls, &[]), Some(Promise::Transparent), "{calls:?}");
    }
}

#[test]
fn a_check_in_may_take_its_budget_and_the_time_of_its_read() {
    let store_time = Duration::from_millis(30);
    let slow = |ended| [Call { span: span(0, ended), store_time, ..read(0, &[]) }];
    assert_eq!(broken(&slow(130), &[]), None);
    assert_eq!(broken(&slow(131), &[]), Some(Promise::Transparent));
}

#[test]
fn an_idle_minute_costs_only_the_repair_schedule() {
    let broken = |call, repair_reads| {
        let idle = vec![Idle { span: span(0, 59_999), engines: 1, repair_reads }];
        judge(&Log { idle, ..log(&[call], &[]) }).err().map(|violation| violation.promise)
    };
    assert_eq!(broken(hit(10), 32), None);
    assert_eq!(broken(hit(10), 33), Some(Promise::Cheap));
    assert_eq!(broken(read(10, &[]), 32), Some(Promise::Cheap));
}

#[test]
fn a_history_that_tests_nothing_is_vacuous() {
    let calls =
        [hit(1), create(true), read(20, &[QUERY]), report(30, NODE), report(30, OTHER_NODE)];
    let evidence = judge(&log(&calls, &[(Fault::Cache, span(15, 25))])).unwrap();
    assert_eq!(evidence, Evidence { hits: 1, fresh: 1, ..Evidence::default() });
    assert_eq!(evidence.vacuity(), None);

    for left_out in 0..calls.len() {
        let mut calls = calls.to_vec();
        calls.remove(left_out);
        assert!(!judge(&log(&calls, &[])).is_ok_and(|evidence| evidence.vacuity().is_none()));
    }
    assert!(judge(&log(&calls, &[(Fault::Cache, span(40, 50))])).unwrap().vacuity().is_some());
}
