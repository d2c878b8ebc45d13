//! A second `SELECT`, of the nodes that were given work lately.

use std::time::Duration;

use dispatch_queries::Queries;
use dispatch_tests::{Application, eventually, in_each_application};

use super::{HOUR, PENDING, Store, create_jobs, says_nothing_is_pending, selects::refused};

in_each_application!(
    a_catch_up_finds_the_nodes_that_it_lists_however_it_spells_them,
    a_slip_in_it_is_named,
);

async fn a_catch_up_finds_the_nodes_that_it_lists_however_it_spells_them(application: Application) {
    application.execute(application.pick("SELECT 1", "CREATE EXTENSION citext", "DO 0")).await;
    create_jobs(&application, application.pick("TEXT COLLATE NOCASE", "CITEXT", "CHAR(9)")).await;
    let exact = application.pick("TEXT", "TEXT", "CHAR(9) COLLATE utf8mb4_bin");
    application.execute(&format!("CREATE TABLE pushes (device {exact})")).await;
    application.execute("INSERT INTO jobs VALUES (1, 'old')").await;

    let store: Store<&str> = application.store(PENDING, "node").await.unwrap();
    let store = store.recent("SELECT device AS node FROM pushes").await.unwrap();
    let builder = Queries::builder(says_nothing_is_pending(), store).database_timeout(HOUR);
    let builder = builder.max_staleness(Duration::from_secs(1)).heal_within(HOUR);
    let queries = builder.start().await.unwrap();
    assert_eq!(queries.node_queries("old").await.unwrap(), [(1,)], "the first sweep finds it");

    application.execute("INSERT INTO jobs VALUES (2, 'new')").await;
    application.execute("INSERT INTO pushes VALUES ('NEW'), (NULL), ('idle')").await;
    eventually("a catch-up", async || {
        let jobs = queries.node_queries("New").await.unwrap();
        // While repair is overdue, every check-in reads the database.
        jobs == [(2,)] && !queries.health().repair_overdue()
    })
    .await;
    assert_eq!(queries.node_queries("idle").await.unwrap(), []);
    assert_eq!(queries.node_queries("old").await.unwrap(), [(1,)]);
}

async fn a_slip_in_it_is_named(application: Application) {
    application.execute("CREATE TABLE jobs (id BIGINT, node INTEGER, name TEXT)").await;
    let store: Store<i32> = application.store(PENDING, "node").await.unwrap();
    for (select, cause) in [
        ("SELECT id FROM jobs", r#"does not return the node column "node""#),
        ("SELECT name AS node FROM jobs", "node ids are integers"),
        ("SELECT node FROM jobs ORDER BY id DESC LIMIT 1000", "has LIMIT"),
        ("SELECT node FROM jbos", "jbos"),
    ] {
        refused(store.clone().recent(select).await, cause);
    }
}
