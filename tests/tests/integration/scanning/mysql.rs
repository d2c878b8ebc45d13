//! What MySQL and MariaDB do in ways of their own. `tests/run` skips these where MySQL is missing.

use dispatch_cache_null::NullCache;
use dispatch_queries::{NodeIdType, Queries, WorkSource};
use dispatch_tests::{Application, servers::MySql};
use futures_util::future::try_join_all;

use super::{
    HOUR, PENDING, Rig, Store,
    connections::{is_refused_as_standby, with_one_job},
    create_jobs,
    selects::refused,
};

async fn both() -> [Application; 2] {
    [Application::mysql().await, Application::mariadb().await]
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB: run tests/run"]
async fn what_would_be_dropped_from_a_subquery_is_refused() {
    for application in both().await {
        create_jobs(&application, "INTEGER").await;
        application.execute("CREATE VIEW newest AS SELECT * FROM jobs ORDER BY id DESC").await;
        let open = async |select| application.store::<i32, (i64,)>(select, "node").await;
        for (select, cause) in [
            ("SELECT * FROM newest", r#"the view "newest" has an ORDER BY"#),
            ("SELECT * FROM (SELECT * FROM jobs ORDER BY id) t", "End the SELECT itself with"),
            ("SELECT * FROM jobs WHERE id = 0 /*! OR id = 1801 */", "some servers run as SQL"),
            ("SELECT * FROM jobs /*M! WHERE id = 0 */", "some servers run as SQL"),
            ("SELECT DISTINCT node FROM jobs ORDER BY id", "DISTINCT"),
            ("SELECT id, node, id AS age FROM jobs ORDER BY -age", "order by that name"),
        ] {
            refused(open(select).await, cause);
        }

        application.execute("INSERT INTO jobs VALUES (1, 7), (2, 7)").await;
        let rig = Rig::<i32>::start(&application, "SELECT * FROM newest ORDER BY id DESC").await;
        assert_eq!(rig.jobs(7).await, [2, 1]);

        let database = application.url().rsplit('/').next().unwrap();
        let user = format!("CREATE USER {database}; GRANT SELECT ON {database}.* TO {database}");
        application.execute(&user).await;
        let blind = Application::at(&application.url().replace("root@", &format!("{database}@")));
        let select = "SELECT * FROM newest ORDER BY id";
        refused(blind.store::<i32, (i64,)>(select, "node").await, "Grant SHOW VIEW");
    }
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB: run tests/run"]
async fn rows_that_are_larger_than_the_sort_buffer_come_in_order() {
    for application in both().await {
        let table = "CREATE TABLE jobs (id BIGINT PRIMARY KEY, node INTEGER, body JSON, KEY (node));
            INSERT INTO jobs VALUES (2, 7, json_array(repeat('x', 400000))), (1, 7, '1'), (3, 8, '1')";
        application.execute(table).await;
        let rig = Rig::<i32>::start(&application, "SELECT * FROM jobs ORDER BY id").await;
        assert_eq!(rig.jobs(7).await, [1, 2]);
        assert_eq!(rig.jobs_of_each(&[7, 8]).await, [vec![1, 2], vec![3]]);
    }
}

/// The rows of `jobs` that the server has read so far.
async fn rows_read(application: &Application) -> i64 {
    let count = if application.is_mariadb().await {
        "SELECT CAST(coalesce(sum(rows_read), 0) AS SIGNED) FROM information_schema.table_statistics
        WHERE table_schema = DATABASE() AND table_name = 'jobs'"
    } else {
        "SELECT CAST(count_fetch AS SIGNED) FROM performance_schema.table_io_waits_summary_by_table
        WHERE object_schema = DATABASE() AND object_name = 'jobs'"
    };
    application.try_fetch::<(i64,)>(count).await.unwrap()[0].0
}

/// Each of `nodes` has four of the table's 4,000 rows, or none.
async fn reads_few_rows<Node: NodeIdType>(
    application: &Application,
    columns: &str,
    nodes: &[Node],
) {
    let numbered = format!("row_number() OVER (PARTITION BY {columns} ORDER BY id) AS nth");
    for select in [
        format!("SELECT id, {columns} FROM jobs ORDER BY id"),
        format!("SELECT * FROM (SELECT id, {columns}, {numbered} FROM jobs) t WHERE nth = 1"),
        format!("SELECT min(id) AS id, {columns} FROM jobs GROUP BY {columns} ORDER BY 1"),
        format!("SELECT id, {columns} FROM jobs UNION SELECT -id, {columns} FROM jobs"),
    ] {
        let store: Store<Node> = application.store(&select, columns).await.unwrap();
        for store in [store.clone(), store.limit_per_node(1)] {
            let builder = Queries::builder(NullCache, store).database_timeout(HOUR);
            let queries = builder.without_repair().unwrap();
            let before = rows_read(application).await;
            // The second time, the ids have been looked up, and all are merged.
            for _ in 0..2 {
                try_join_all(nodes.iter().map(|id| queries.node_queries(id.clone())))
                    .await
                    .unwrap();
            }
            let read = rows_read(application).await - before;
            assert!((1..200).contains(&read), "{read} rows were read for {select}");
        }
    }
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB: run tests/run"]
async fn a_check_in_reads_only_its_own_rows_through_windows_groups_and_unions() {
    for application in both().await {
        let row = |id| format!("({id}, {0}, 'host-{0}', {1})", id / 4, id / 400);
        let rows: Vec<_> = (0..4_000).map(row).collect();
        let table = format!(
            "CREATE TABLE jobs (id BIGINT PRIMARY KEY, node INTEGER, host VARCHAR(20), tenant INTEGER,
                KEY (node), KEY (host), KEY (tenant, node));
            INSERT INTO jobs VALUES {}; ANALYZE TABLE jobs",
            rows.join(", ")
        );
        application.execute(&table).await;
        reads_few_rows(&application, "node", &[7, 8, 9_999]).await;
        reads_few_rows(&application, "host", &["host-7", "HOST-8", "idle"]).await;
        reads_few_rows(&application, "tenant, node", &[(0, 7), (1, 108), (5, 7)]).await;
    }
}

/// One test, because each step changes a whole server, and MySQL takes seconds to set up.
#[tokio::test]
#[ignore = "needs MySQL: run tests/run"]
async fn a_plain_user_logs_in_and_tells_a_replica_and_a_twin_from_the_server() {
    let mut server = MySql::start();
    let owner = Application::at(&server.new_database());
    with_one_job(&owner).await;
    server.administer("CREATE USER app IDENTIFIED BY 'secret'; GRANT SELECT ON test_0.* TO app");
    // Without TLS, a first login encrypts the password with the server's RSA key.
    let url = owner.url().replace("root@", "app:secret@") + "?ssl-mode=disabled";
    let user = Application::at(&url);
    let open = async |who: &Application| who.store::<i32, (i64,)>(PENDING, "node").await;
    let key = open(&user).await.unwrap().cache_key(&7);

    // A replica that nobody made read-only. Only the thread that applies changes is started.
    let port = server.port();
    server.administer(&format!(
        "CHANGE REPLICATION SOURCE TO source_host = '127.0.0.1', source_port = {port},
            source_log_file = 'mysql-bin.000007', source_log_pos = 4;
        START REPLICA SQL_THREAD"
    ));
    is_refused_as_standby(open(&owner).await);
    is_refused_as_standby(open(&user).await);
    server.administer("STOP REPLICA; RESET REPLICA ALL");
    assert_eq!(open(&user).await.unwrap().cache_key(&7), key);

    server.restart_as_another();
    assert_ne!(open(&user).await.unwrap().cache_key(&7), key);
}
