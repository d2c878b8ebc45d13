//! The figures, and the flags.

use tempfile::TempDir;

use super::{SMALL, checked_report, idle, names_in};
use crate::command::{Running, command, run};

#[tokio::test]
async fn on_sqlite_and_moka_whatever_the_environment_names() {
    let folder = TempDir::new().unwrap();
    let mut simulate = command(folder.path(), &SMALL);
    let names = "DATABASE DATABASE_FILE URL CACHE CACHE_FILE CACHE_CREDENTIALS_FILE \
        CACHE_CA CACHE_CERT CACHE_KEY CACHE_SERVER_NAME";
    for name in names.split(' ') {
        simulate.env(format!("QDISPATCH_{name}"), "unusable");
    }
    let report = checked_report(Running::start(&mut simulate).finish().await);
    assert_eq!((&report["database"], &report["cache"]), (&"sqlite".into(), &"moka".into()));
    assert_eq!(names_in(folder.path()), [""; 0]);
}

/// One node, so that a whole interval (0.5 s) parts its check-ins however late each one is.
/// The 5 s TTL is then 42 ms, and a catch-up is due every 17 ms.
#[tokio::test]
async fn speed_divides_the_ttl_and_the_repair_bounds_and_repair_is_counted() {
    let folder = TempDir::new().unwrap();
    let flags = ["simulate", "--json", "--nodes", "1", "--duration", "4m", "--speed", "120"];
    let report = run(folder.path(), &flags).await.exited(0).json().remove(0);
    let (short_ttl, defaults) = (&report["trials"][1], &report["trials"][2]);
    assert_eq!(report["speed"], 120);
    assert_eq!(idle(short_ttl, "check_ins"), 4);
    assert!(idle(short_ttl, "hits") < 4, "{report}");

    // At the real bounds, these 2 s would hold one or two passes.
    let repair = idle(defaults, "statements") - (4 - idle(defaults, "hits"));
    assert!(repair > 3, "{report}");
    if report["kept_up"] == true {
        assert!(defaults["idle"]["statements_per_minute"].as_f64().unwrap() <= 50.0, "{report}");
    }
}

/// No machine makes a check-in every 50 ns.
#[tokio::test]
async fn a_machine_that_cannot_keep_up_says_so_and_still_misses_nothing() {
    let folder = TempDir::new().unwrap();
    let flags = "simulate --nodes 200 --interval 10ms --duration 10ms --speed 1000";
    let text = run(folder.path(), &flags.split(' ').collect::<Vec<_>>()).await.exited(0).stdout;
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "200 nodes, each checking in every 10ms",
        "1000 times real time",
        "no cache 5 s TTL, no repair our defaults",
        "Idle, for 10ms check-ins 200 200 200",
        "next check-in 200 200 200 missed 0 0 0 results collected 200 200 200",
        "With our defaults the cache dies the cache lies database statements a minute, idle",
        "longest that a query was hidden",
        "This machine did not keep up",
    ] {
        assert!(words.contains(expected), "no {expected:?} in\n{text}");
    }
}

#[tokio::test]
async fn a_bad_flag_is_named_and_leaves_nothing() {
    let folder = TempDir::new().unwrap();
    for (flags, status, cause) in [
        ("--nodes 0", 2, "1..=1000000"),
        ("--nodes 99999999999", 2, "1..=1000000"),
        ("--interval 0s", 2, "from 10ms to 1d"),
        ("--interval 60", 2, "time unit needed"),
        ("--duration 0s", 2, "from 10ms to 7d"),
        ("--duration 99999999years", 2, "from 10ms to 7d"),
        ("--speed 0", 2, "1..=1000"),
        ("--speed NaN", 2, "--speed"),
        ("--url --cache moka", 2, "cannot be used with"),
        ("--url", 1, "no server found"),
        ("--cache memcached://me:hunter2@127.0.0.1", 1, "--cache must be moka, none, or a URL"),
        ("--cache redis://me:hunter2@127.0.0.1:port", 1, "cannot use --cache"),
        ("--database mysql://me:hunter2@127.0.0.1", 1, "must start with sqlite:// or postgres://"),
        ("--database postgres://me:hunter2@127.0.0.1:port", 1, "invalid database URL"),
        ("--database sqlite::memory:", 1, "needs SQLite in a file"),
        ("--database sqlite://", 1, "names no file"),
        ("--database sqlite://missing/fleet.db", 1, "cannot make a scratch folder"),
    ] {
        let arguments: Vec<_> = ["simulate"].into_iter().chain(flags.split(' ')).collect();
        let finished = run(folder.path(), &arguments).await.exited(status).said(cause);
        assert!(finished.stdout.is_empty() && !finished.stderr.contains("hunter2"), "{finished:?}");
    }
    assert_eq!(names_in(folder.path()), [""; 0]);
}
