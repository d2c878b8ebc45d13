//! The store's own connections: whom they reach, and what happens when they fail.

use std::{thread, time::Duration};

use dispatch_cache_null::NullCache;
use dispatch_queries::{Error, ErrorKind, Queries, ScanStore};
use dispatch_tests::{
    Application, ScratchDatabase, eventually, in_each_application,
    servers::{MySql, PgBouncer, PoolMode, Postgres, Proxy},
};
use sqlx::{
    Connection, Executor, PgConnection, mysql::MySqlPoolOptions, postgres::PgPoolOptions,
    sqlite::SqlitePoolOptions,
};

use super::{PENDING, Rig, Store, create_jobs};

in_each_application!(
    the_applications_pool_holds_nothing_up_until_it_is_closed,
    a_read_that_connects_leaves_half_of_a_threads_stack_free,
);

/// An engine whose every check-in reads the database, and that makes no other read.
pub(super) fn uncached(store: Store<i32>, limit: Duration) -> Queries<NullCache, Store<i32>> {
    Queries::builder(NullCache, store).database_timeout(limit).without_repair().unwrap()
}

pub(super) async fn with_one_job(application: &Application) -> Store<i32> {
    create_jobs(application, "INTEGER").await;
    application.execute("INSERT INTO jobs VALUES (1, 7)").await;
    application.store(PENDING, "node").await.unwrap()
}

#[track_caller]
pub(super) fn is_refused_as_standby<T>(result: Result<T, Error>) {
    let error = result.err().expect("a standby was used");
    assert!(error.to_string().contains("a standby or a replica"), "{error}");
}

/// A debug build keeps several copies of each future on the stack, of which a thread has 2 MiB.
async fn a_read_that_connects_leaves_half_of_a_threads_stack_free(application: Application) {
    let queries = uncached(with_one_job(&application).await, Duration::from_secs(60));
    let read = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(queries.node_queries(7)).unwrap()
    };
    let reader = thread::Builder::new().stack_size(1 << 20).spawn(read).unwrap();
    assert_eq!(reader.join().unwrap(), [(1,)]);
}

async fn the_applications_pool_holds_nothing_up_until_it_is_closed(application: Application) {
    with_one_job(&application).await;
    let held = application.exhaust_pool().await;
    let rig = Rig::<i32>::start(&application, PENDING).await;
    rig.scan().await;
    assert_eq!(rig.jobs(7).await, [1]);

    drop(held);
    application.close().await;
    let error = rig.queries().node_queries(7).await.unwrap_err();
    assert!(matches!(error.cause().downcast_ref(), Some(sqlx::Error::PoolClosed)), "{error}");
}

/// `after_connect` makes a table that the `SELECT` reads, and leaves a snapshot open.
macro_rules! assert_hook_runs_and_leaves_no_snapshot {
    ($application:expr, $options:ty, $hook:literal) => {
        let application = $application;
        create_jobs(&application, "INTEGER").await;
        let options = <$options>::new().after_connect(|connection, _| {
            Box::pin(async { connection.execute($hook).await.map(drop) })
        });
        let pool = options.connect_lazy(application.url()).unwrap();
        let select = "SELECT id, node FROM jobs CROSS JOIN from_hook";
        let store = ScanStore::new(&pool, select, "node").await.unwrap();
        let queries = uncached(store, Duration::from_secs(60));
        assert_eq!(queries.node_queries(7).await.unwrap(), []);
        application.execute("INSERT INTO jobs VALUES (1, 7)").await;
        assert_eq!(queries.node_queries(7).await.unwrap(), [(1,)]);
    };
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB: run tests/run"]
async fn after_connect_runs_and_leaves_no_snapshot() {
    assert_hook_runs_and_leaves_no_snapshot!(
        Application::sqlite().await,
        SqlitePoolOptions,
        "CREATE TEMP TABLE from_hook AS SELECT 1 AS one; BEGIN"
    );
    assert_hook_runs_and_leaves_no_snapshot!(
        Application::postgres().await,
        PgPoolOptions,
        "BEGIN ISOLATION LEVEL REPEATABLE READ; CREATE TEMP TABLE from_hook AS SELECT 1 AS one"
    );
    assert_hook_runs_and_leaves_no_snapshot!(
        Application::mariadb().await,
        MySqlPoolOptions,
        "CREATE TEMPORARY TABLE from_hook AS SELECT 1 AS one; SET autocommit = 0; BEGIN"
    );
}

#[tokio::test]
#[ignore = "needs MariaDB: run tests/run"]
async fn a_limit_on_every_select_of_the_session_cuts_no_read_short() {
    let application = Application::mariadb().await;
    create_jobs(&application, "INTEGER").await;
    let options = MySqlPoolOptions::new().after_connect(|connection, _| {
        Box::pin(async { connection.execute("SET sql_select_limit = 1").await.map(drop) })
    });
    let pool = options.connect_lazy(application.url()).unwrap();
    let store = ScanStore::new(&pool, PENDING, "node").await.unwrap();
    let rig = Rig::<i32>::on(&Default::default(), store).await;

    assert_eq!(rig.jobs(7).await, [0; 0]);
    application.execute("INSERT INTO jobs VALUES (1, 6), (2, 7), (3, 7)").await;
    rig.scan().await;
    assert_eq!(rig.jobs(7).await, [2, 3]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB: run tests/run"]
async fn a_connection_that_was_cut_or_went_silent_is_replaced() {
    for direct in [Application::postgres().await, Application::mariadb().await] {
        let port = direct.url().rsplit([':', '/']).nth(1).unwrap().parse().unwrap();
        let proxy = Proxy::start(port);
        let store = with_one_job(&Application::at(&proxy.url(direct.url()))).await;
        let patient = uncached(store.clone(), Duration::from_secs(60));
        assert_eq!(patient.node_queries(7).await.unwrap(), [(1,)]);

        let before = proxy.round_trips();
        for _ in 0..10 {
            assert_eq!(patient.node_queries(7).await.unwrap(), [(1,)]);
        }
        // On MySQL each is prepared anew. Its closing has no reply, so may be seen early or late.
        let expected = direct.pick(10..=10, 10..=10, 19..=21);
        let round_trips = proxy.round_trips() - before;
        assert!(expected.contains(&round_trips), "{round_trips}");

        proxy.cut();
        assert_eq!(patient.node_queries(7).await.unwrap(), [(1,)], "no call fails");

        proxy.silence();
        let hasty = uncached(store, Duration::from_millis(200));
        assert_eq!(hasty.node_queries(7).await.unwrap_err().kind(), ErrorKind::Timeout);
        assert_eq!(patient.node_queries(7).await.unwrap(), [(1,)]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_server_that_is_down_is_named_as_the_cause() {
    let server = Postgres::start();
    let application = Application::at(&server.new_database());
    server.kill();
    let error = application.store::<i32, (i64,)>(PENDING, "node").await.unwrap_err();
    assert!(matches!(error.cause().downcast_ref(), Some(sqlx::Error::Io(_))), "{error}");
    assert!(error.is_transient());
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn abandoned_statements_do_not_pile_up_behind_a_lock() {
    let database = ScratchDatabase::postgres();
    let application = Application::at(database.url());
    let queries = uncached(with_one_job(&application).await, Duration::from_millis(300));
    let mut locker = PgConnection::connect(database.url()).await.unwrap();
    locker.execute("BEGIN; LOCK TABLE jobs").await.unwrap();

    let waiting =
        "FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    let mut processes = std::collections::BTreeSet::new();
    eventually("five statements to have been abandoned", async || {
        assert_eq!(queries.node_queries(7).await.unwrap_err().kind(), ErrorKind::Timeout);
        let sum = format!("SELECT coalesce(sum(pid), 0)::bigint {waiting}");
        processes.insert(database.number(&sum).await);
        processes.len() > 5
    })
    .await;
    let count = format!("SELECT count(*) {waiting}");
    eventually("only the last to be left", async || database.number(&count).await <= 2).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_read_may_take_as_long_as_database_timeout_allows() {
    let application = Application::postgres().await;
    with_one_job(&application).await;
    let slow = "SELECT id, node FROM jobs WHERE pg_sleep(id * 5.2) IS NOT NULL";
    let queries = uncached(application.store(slow, "node").await.unwrap(), Duration::from_secs(60));
    assert_eq!(queries.node_queries(7).await.unwrap(), [(1,)]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL and PgBouncer: run tests/run"]
async fn a_standby_is_never_read_even_behind_a_transaction_pooler() {
    let primary = Postgres::start();
    let direct = Application::at(&primary.new_database());
    with_one_job(&direct).await;
    let standby = primary.start_standby();
    let address = Proxy::start(primary.port());
    // Each transaction gets a new server connection, while the store keeps its own. Any sqlx pool
    // needs the second setting.
    let settings = ["server_lifetime=0", "ignore_startup_parameters=extra_float_digits"];
    let pooler = PgBouncer::start_with(address.port(), PoolMode::Transaction, &settings);
    let pooled = pooler.url(&address.url(direct.url())) + "?statement-cache-capacity=0";

    for url in [address.url(direct.url()), pooled] {
        let application = Application::at(&url);
        let rig = Rig::<i32>::start(&application, PENDING).await;
        assert_eq!(rig.jobs_of_each(&[7, 8, 7]).await, [vec![1], vec![], vec![1]]);

        address.point_at(standby.port());
        if !url.contains('?') {
            address.cut();
        }
        // With a row or without one.
        eventually("the move", async || rig.queries().node_queries(7).await.is_err()).await;
        is_refused_as_standby(rig.queries().node_queries(7).await);
        is_refused_as_standby(rig.queries().node_queries(9).await);
        is_refused_as_standby(application.store::<i32, (i64,)>(PENDING, "node").await);
        let scanner = Rig::builder(&Default::default(), rig.queries().store().clone());
        assert!(scanner.start().await.unwrap().health().repair_overdue());

        address.point_at(primary.port());
        eventually("the way back", async || rig.queries().node_queries(7).await.is_ok()).await;
        rig.scan().await;
    }
}

#[tokio::test]
#[ignore = "needs MariaDB: run tests/run"]
async fn a_mariadb_replica_is_never_read() {
    let server = MySql::start_mariadb();
    let application = Application::at(&server.new_database());
    let queries = uncached(with_one_job(&application).await, Duration::from_secs(60));
    let open = async || application.store::<i32, (i64,)>(PENDING, "node").await;
    assert_eq!(queries.node_queries(7).await.unwrap(), [(1,)]);

    // A demotion, which leaves connections open.
    server.administer("SET GLOBAL read_only = ON");
    is_refused_as_standby(queries.node_queries(9).await);
    is_refused_as_standby(queries.node_queries(7).await);
    is_refused_as_standby(open().await);
    server.administer("SET GLOBAL read_only = OFF");
    assert_eq!(queries.node_queries(7).await.unwrap(), [(1,)]);

    // A replica that nobody made read-only. Only the thread that applies changes is started.
    let port = server.port();
    server.administer(&format!(
        "CHANGE MASTER TO master_host = '127.0.0.1', master_port = {port}, master_user = 'nobody';
        START SLAVE SQL_THREAD"
    ));
    is_refused_as_standby(open().await);
    server.administer("STOP SLAVE");
    open().await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_logical_replica_is_refused_until_its_subscription_ends() {
    let server = Postgres::start_with(&["wal_level=logical"], &[]);
    let publisher = Application::at(&server.new_database());
    let subscriber = Application::at(&server.new_database());
    for application in [&publisher, &subscriber] {
        let tables = "CREATE TABLE jobs (id BIGINT, node INTEGER) PARTITION BY HASH (node);
            CREATE TABLE all_jobs PARTITION OF jobs FOR VALUES WITH (modulus 1, remainder 0);
            CREATE VIEW due AS SELECT * FROM jobs; CREATE TABLE own (LIKE jobs)";
        application.execute(tables).await;
    }
    let publish = "CREATE PUBLICATION jobs FOR TABLE jobs WITH (publish_via_partition_root)";
    publisher.execute(publish).await;
    publisher.execute("SELECT pg_create_logical_replication_slot('jobs', 'pgoutput')").await;
    let subscribe = format!(
        "CREATE SUBSCRIPTION jobs CONNECTION '{}' PUBLICATION jobs WITH (create_slot = false)",
        publisher.url()
    );
    subscriber.execute(&subscribe).await;
    subscriber.execute("CREATE ROLE reader LOGIN; GRANT SELECT ON jobs, due, own TO reader").await;

    let reader = Application::at(&subscriber.url().replace("postgres@", "reader@"));
    let open = async |select| reader.store::<i32, (i64,)>(select, "node").await;
    for select in [PENDING, "SELECT * FROM due"] {
        let error = open(select).await.unwrap_err();
        assert!(error.to_string().contains("a logical replica"), "{error}");
    }
    open("SELECT * FROM own").await.unwrap();
    subscriber.execute("ALTER SUBSCRIPTION jobs DISABLE").await;
    open(PENDING).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn connections_follow_an_address_that_moves_from_a_primary_that_stays_writable() {
    let port_of = |url: &str| url.rsplit([':', '/']).nth(1).unwrap().parse().unwrap();
    let old = Application::postgres().await;
    let address = Proxy::start(port_of(old.url()));
    let store = with_one_job(&Application::at(&address.url(old.url()))).await;
    let queries = uncached(store, Duration::from_secs(60));
    assert_eq!(queries.node_queries(7).await.unwrap(), [(1,)]);

    let server = Postgres::start_unrelated();
    let name = old.url().rsplit('/').next().unwrap();
    server.administer(&format!("CREATE DATABASE {name}"));
    let new = Application::at(&server.url(name));
    create_jobs(&new, "INTEGER").await;
    new.execute("INSERT INTO jobs VALUES (2, 7)").await;
    address.point_at(server.port());

    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(180)).await;
    tokio::time::resume();
    assert_eq!(queries.node_queries(7).await.unwrap(), [(2,)]);
}
