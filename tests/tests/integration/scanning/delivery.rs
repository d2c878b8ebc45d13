//! What reaches a node and when, what it costs, and who shares a cache.

use std::{sync::Arc, time::Duration};

use dispatch_cache_moka::MokaCache;
use dispatch_queries::Queries;
use dispatch_tests::{Application, eventually, in_each_application};

use super::{HOUR, PENDING, Rig, Store, create_jobs};
use crate::log::Log;

in_each_application!(
    work_that_becomes_due_needs_no_write,
    a_node_that_each_scan_lists_gets_its_work_each_time,
    thousands_of_check_ins_at_once_each_get_their_own_rows,
    different_selects_on_one_cache_hide_nothing,
    a_waiter_gets_a_row_that_a_script_inserts_with_any_cache_or_none,
);

async fn work_that_becomes_due_needs_no_write(application: Application) {
    let now = application.pick(
        "unixepoch('subsec') * 1000",
        "extract(epoch FROM now()) * 1000",
        "unix_timestamp(now(3)) * 1000",
    );
    application.execute("CREATE TABLE jobs (id BIGINT, node INTEGER, not_before BIGINT)").await;
    let select = format!("SELECT id, node FROM jobs WHERE not_before <= {now}");
    let store: Store<i32> = application.store(&select, "node").await.unwrap();
    let (due_in, bound) = (Duration::from_millis(500), Duration::from_millis(500));
    let queries = Queries::builder(MokaCache::new(), store).max_staleness(bound);
    let queries = queries.start().await.unwrap();

    assert!(queries.node_queries(7).await.unwrap().is_empty());
    let insert = format!("INSERT INTO jobs VALUES (1, 7, {now} + {})", due_in.as_millis());
    application.execute(&insert).await;
    tokio::time::sleep(due_in + bound + Duration::from_millis(1)).await;
    assert_eq!(queries.node_queries(7).await.unwrap(), [(1,)]);
}

async fn a_waiter_gets_a_row_that_a_script_inserts_with_any_cache_or_none(
    application: Application,
) {
    let ignoring_case = application.pick("TEXT COLLATE NOCASE", "CITEXT", "VARCHAR(20)");
    application.execute(application.pick("", "CREATE EXTENSION citext", "DO 0")).await;
    for cache in [Some(MokaCache::new()), None] {
        create_jobs(&application, ignoring_case).await;
        let store: Store<String> = application.store(PENDING, "node").await.unwrap();
        let (repairs, bound) = (cache.is_some(), Duration::from_millis(250));
        let builder = Queries::builder(cache, store).max_staleness(bound).database_timeout(HOUR);
        let queries =
            if repairs { builder.start().await } else { builder.without_repair() }.unwrap();

        let insert = async {
            // A waiter that is slower than this finds the row without sleeping.
            queries.wait_for_work("other".into(), bound).await.unwrap();
            application.execute("INSERT INTO jobs VALUES (1, 'ab')").await;
        };
        let (jobs, ()) = tokio::join!(queries.wait_for_work("AB".into(), HOUR / 60), insert);
        assert_eq!(jobs.unwrap(), [(1,)]);
    }
}

async fn a_node_that_each_scan_lists_gets_its_work_each_time(application: Application) {
    create_jobs(&application, "INTEGER").await;
    let rig = Rig::<i32>::start(&application, PENDING).await;
    for job in 1..=2 {
        assert_eq!(rig.jobs(7).await, [0; 0]);
        application.execute(&format!("INSERT INTO jobs VALUES ({job}, 7)")).await;
        assert_eq!(rig.jobs(7).await, [0; 0], "a marker answers");
        rig.scan().await;
        assert_eq!(rig.jobs(7).await, [job]);
        application.execute("DELETE FROM jobs").await;
    }
}

async fn thousands_of_check_ins_at_once_each_get_their_own_rows(application: Application) {
    create_jobs(&application, "VARCHAR(20)").await;
    application.execute("CREATE INDEX by_node ON jobs (node)").await;
    let has_work = |node: &i64| node % 3 == 0;
    let rows: Vec<_> = (0..6_000).filter(has_work).map(|n| format!("({n}, 'host-{n}')")).collect();
    application.execute(&format!("INSERT INTO jobs VALUES {}", rows.join(", "))).await;

    // More than the default may wait, so no queue of the store's is shorter than the engine's.
    let store = application.store(PENDING, "node").await.unwrap();
    let builder = Rig::<String>::builder(&Default::default(), store).max_waiting(6_000);
    let rig = Rig { engine: builder.start().await.unwrap().into() };
    let nodes: Vec<_> = (0..6_000).map(|node| format!("host-{node}")).collect();
    for (node, jobs) in (0..).zip(rig.jobs_of_each(&nodes).await) {
        assert_eq!(jobs, Vec::from_iter(Some(node).filter(has_work)));
    }
}

async fn different_selects_on_one_cache_hide_nothing(application: Application) {
    create_jobs(&application, "INTEGER").await;
    let cache = Arc::new(MokaCache::new());
    let rig = async |select| {
        Rig::<i32>::on(&cache, application.store(select, "node").await.unwrap()).await
    };
    let (busy, idle) = (rig(PENDING).await, rig("SELECT id, node FROM jobs WHERE id > 1").await);
    let idle_too = rig("SELECT id,node\nFROM jobs -- the same\nWHERE id>1;").await;
    application.execute("INSERT INTO jobs VALUES (1, 7)").await;

    assert_eq!(idle.jobs(7).await, [0; 0]);
    assert_eq!(busy.jobs(7).await, [1]);
    application.execute("INSERT INTO jobs VALUES (2, 7)").await;
    assert_eq!(idle_too.jobs(7).await, [0; 0], "the same SELECT shares its markers");
    assert!(idle_too.queries().invalidate(&[7]).await);
    assert_eq!(idle.jobs(7).await, [2]);
}

async fn two_databases_share_markers_only_by_name(busy: &Application, idle: &Application) {
    create_jobs(busy, "INTEGER").await;
    create_jobs(idle, "INTEGER").await;
    let written = busy;
    let busy: Store<i32> = busy.store(PENDING, "node").await.unwrap();
    let idle: Store<i32> = idle.store(PENDING, "node").await.unwrap();
    let named = |store: &Store<i32>, name| store.clone().database_name(name);
    for (busy, idle, seen) in [
        (named(&busy, "one"), named(&idle, "one"), &[][..]),
        (named(&busy, "one"), named(&idle, "other"), &[1]),
        (busy.clone(), idle.clone(), &[1]),
    ] {
        written.execute("DELETE FROM jobs").await;
        let cache = Arc::new(MokaCache::new());
        let busy = Rig::on(&cache, busy).await;
        let idle = Rig::on(&cache, idle).await;
        written.execute("INSERT INTO jobs VALUES (1, 7)").await;
        assert_eq!(idle.jobs(7).await, [0; 0]);
        assert_eq!(busy.jobs(7).await, seen);
    }
}

#[tokio::test]
async fn two_sqlite_databases_on_one_cache_hide_nothing() {
    let (busy, idle) = (Application::sqlite().await, Application::sqlite().await);
    two_databases_share_markers_only_by_name(&busy, &idle).await;
    let in_memory = || Application::at("sqlite::memory:");
    two_databases_share_markers_only_by_name(&in_memory(), &in_memory()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB: run tests/run"]
async fn two_databases_of_one_server_on_one_cache_hide_nothing() {
    let (busy, idle) = (Application::postgres().await, Application::postgres().await);
    two_databases_share_markers_only_by_name(&busy, &idle).await;
    let (busy, idle) = (Application::mariadb().await, Application::mariadb().await);
    two_databases_share_markers_only_by_name(&busy, &idle).await;
}

/// The `SELECT` is of a table that takes far longer to read than the engine will wait.
async fn names_the_index(application: Application, slow_condition: &str) {
    let log = Log::capture();
    create_jobs(&application, "INTEGER").await;
    application.execute("INSERT INTO jobs VALUES (1, 7)").await;
    let select = format!("SELECT id, j.node AS device FROM jobs j WHERE {slow_condition}");
    let store: Store<i32> = application.store(&select, "device").await.unwrap();
    let builder = Queries::builder(MokaCache::new(), store);
    let builder = builder.max_staleness(Duration::from_millis(200));
    let queries = builder.database_timeout(Duration::from_millis(300)).start().await.unwrap();
    eventually("a warning", async || log.text().contains("a scan is too slow")).await;
    assert!(log.text().contains("jobs (node)"), "{}", log.text());
    assert!(queries.health().repair_overdue());
}

#[tokio::test]
async fn a_slow_scan_of_sqlite_names_the_index() {
    let endless = "(WITH RECURSIVE n(i) AS (SELECT id UNION ALL SELECT i + 1 FROM n) \
        SELECT count(*) FROM n) > 0";
    names_the_index(Application::sqlite().await, endless).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB: run tests/run"]
async fn a_slow_scan_of_a_server_names_the_index() {
    names_the_index(Application::postgres().await, "pg_sleep(id * 20) IS NOT NULL").await;
    names_the_index(Application::mariadb().await, "sleep(id * 20) = 0").await;
}
