//! What MySQL and MariaDB do in ways of their own. `tests/run` skips these where MySQL is missing.

use dispatch_queries::WorkSource;
use dispatch_tests::{Application, servers::MySql};

use super::{
    PENDING, Rig,
    connections::{is_refused_as_standby, with_one_job},
    create_jobs,
    selects::refused,
};

async fn both() -> [Application; 2] {
    [Application::mysql().await, Application::mariadb().await]
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB: run tests/run"]
async fn a_distinct_select_may_be_ordered_by_whatever_its_columns_decide() {
    for application in both().await {
        let tables = "CREATE TABLE jobs (id BIGINT, node INTEGER, urgency INTEGER, kind CHAR(4));
            INSERT INTO jobs VALUES
                (1, 7, NULL, 'wipe'), (2, 7, 5, 'lock'), (2, 7, 5, 'LOCK'), (3, 7, 1, 'ping');
            CREATE TABLE levels (urgency INTEGER)";
        application.execute(tables).await;
        for (list, order, owed) in [
            ("j.id, j.node, j.urgency u", "j.urgency", [1, 3, 2]),
            ("id, node, urgency", "j.urgency DESC", [2, 3, 1]),
            ("j.id, j.node, j.urgency", "urgency IS NULL, j.urgency", [3, 2, 1]),
            ("j.*", "FIELD(j.kind, 'lock', 'wipe', 'ping')", [2, 1, 3]),
            ("*", "CASE j.kind WHEN 'lock' THEN 9 ELSE -j.id END", [3, 1, 2]),
        ] {
            let select = format!("SELECT DISTINCT {list} FROM jobs j ORDER BY {order}");
            assert_eq!(Rig::<i32>::start(&application, &select).await.jobs(7).await, owed);
        }
        let merged = "SELECT DISTINCT id, node FROM jobs j LEFT JOIN levels USING (urgency) \
            ORDER BY j.id DESC";
        assert_eq!(Rig::<i32>::start(&application, merged).await.jobs(7).await, [3, 2, 1]);

        // Each could keep apart rows that the database merges.
        for select in [
            "SELECT DISTINCT j.* FROM jobs j ORDER BY HEX(j.kind)",
            "SELECT DISTINCT j.* FROM jobs j ORDER BY BINARY j.kind",
            "SELECT DISTINCT id, node, kind, BINARY id FROM jobs ORDER BY BINARY kind",
            "SELECT DISTINCT * FROM jobs j ORDER BY RAND()",
            "SELECT DISTINCT id, node, id AS rand FROM jobs ORDER BY id + RAND()",
            "SELECT DISTINCT id, node FROM jobs ORDER BY urgency IS NULL",
            "SELECT DISTINCT id, node, urgency FROM jobs LEFT JOIN levels l USING (urgency) \
                ORDER BY l.urgency",
        ] {
            refused(application.store::<i32, (i64,)>(select, "node").await, "DISTINCT");
        }
    }
}

#[tokio::test]
#[ignore = "needs MariaDB: run tests/run"]
async fn a_select_that_cannot_be_a_subquery_is_not_blamed_on_the_database() {
    let application = Application::mariadb().await;
    create_jobs(&application, "INTEGER").await;
    let select = "SELECT SQL_NO_CACHE id, node FROM jobs";
    refused(application.store::<i32, (i64,)>(select, "node").await, "SQL_NO_CACHE");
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
            ("SELECT min(id), node FROM jobs GROUP BY node, id DESC", "End the SELECT itself with"),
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

#[tokio::test]
#[ignore = "needs MySQL and MariaDB: run tests/run"]
async fn a_subquery_that_mariadb_gets_wrong_when_it_is_run_again_is_right_each_time() {
    for application in both().await {
        create_jobs(&application, "INTEGER").await;
        let rows = "INSERT INTO jobs VALUES (1, 7), (2, 7); CREATE TABLE results (job BIGINT);
            INSERT INTO results VALUES (2), (4); CREATE VIEW due AS SELECT * FROM jobs WHERE id > 0";
        application.execute(rows).await;
        let select = "SELECT * FROM due j
            WHERE NOT EXISTS (SELECT 1 FROM results WHERE results.job = j.id + 1 LIMIT 1)";
        let rig = Rig::<i32>::start(&application, select).await;
        for _ in 0..3 {
            assert_eq!(rig.jobs(7).await, [2]);
        }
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
