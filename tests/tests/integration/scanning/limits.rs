//! A limit that all nodes share is refused. A limit for each node works, and reads little.

use dispatch_cache_null::NullCache;
use dispatch_queries::Queries;
use dispatch_tests::{Application, in_each_application};

use super::{HOUR, Rig, Store, create_jobs, selects::refused};

in_each_application!(
    a_limit_over_all_nodes_is_refused_wherever_it_is,
    a_group_that_would_be_computed_for_all_nodes_is_refused,
    a_backlog_is_cut_short_and_hides_no_other_node,
);

async fn a_limit_over_all_nodes_is_refused_wherever_it_is(application: Application) {
    create_jobs(&application, "INTEGER").await;
    let views = "CREATE VIEW first_jobs AS SELECT * FROM jobs ORDER BY id LIMIT 100;
        CREATE VIEW due AS SELECT f.* FROM jobs j JOIN first_jobs f ON f.id = j.id;
        CREATE VIEW inner_limit AS SELECT * FROM (SELECT j.* FROM jobs j LIMIT 9) t;
        CREATE VIEW first_of_each AS SELECT * FROM jobs j
            WHERE id = (SELECT k.id FROM jobs k WHERE k.node = j.node ORDER BY k.id LIMIT 1)";
    application.execute(views).await;
    let open = async |select| application.store::<i32, (i64,)>(select, "node").await;
    for (select, cause) in [
        ("SELECT * FROM first_jobs ORDER BY id", r#"the view "first_jobs" has LIMIT"#),
        ("SELECT * FROM due ORDER BY id", r#"the view "first_jobs" has LIMIT"#),
        ("SELECT * FROM inner_limit", r#"the view "inner_limit" has LIMIT"#),
        ("SELECT * FROM (SELECT * FROM jobs LIMIT 100) t", "the SELECT has LIMIT"),
        ("WITH t AS (SELECT * FROM jobs LIMIT 100) SELECT * FROM t", "use `limit_per_node`"),
        ("SELECT * FROM jobs WHERE id = (SELECT id FROM jobs ORDER BY id LIMIT 1)", "has LIMIT"),
        (
            "SELECT * FROM (SELECT *, row_number() OVER (ORDER BY id) n FROM jobs) t WHERE n < 9",
            "a window without PARTITION BY",
        ),
    ] {
        refused(open(select).await, cause);
    }

    application.execute("INSERT INTO jobs VALUES (1, 7), (2, 7), (3, 8)").await;
    application.execute("CREATE TABLE marks (id BIGINT); INSERT INTO marks VALUES (0), (1)").await;
    let joined = "SELECT j.* FROM jobs j, (SELECT id FROM marks ORDER BY id DESC LIMIT 1) m \
        WHERE j.id > m.id";
    refused(open(joined).await, "or gives one value of another table");
    let as_advised =
        "SELECT * FROM jobs WHERE id > (SELECT id FROM marks ORDER BY id DESC LIMIT 1)";
    let rig = Rig::<i32>::start(&application, as_advised).await;
    assert_eq!(rig.jobs_of_each(&[7, 8]).await, [[2], [3]]);

    let rig = Rig::<i32>::start(&application, "SELECT * FROM first_of_each").await;
    assert_eq!(rig.jobs_of_each(&[7, 8]).await, [[1], [3]]);
}

async fn a_group_that_would_be_computed_for_all_nodes_is_refused(application: Application) {
    application.execute("CREATE TABLE jobs (id BIGINT PRIMARY KEY, node INTEGER)").await;
    let open = async |select| application.store::<i32, (i64,)>(select, "device").await;
    let by_id = "SELECT id, node AS device, count(*) OVER (PARTITION BY id) AS nth FROM jobs";
    refused(open(by_id).await, "a PARTITION BY without the node column");

    let grouped = open("SELECT id, node AS device FROM jobs GROUP BY id").await;
    if application.pick(false, true, false) {
        grouped.unwrap();
        let distinct = "SELECT DISTINCT ON (id) id, node AS device FROM jobs";
        refused(open(distinct).await, "a DISTINCT ON without the node column");
        open("SELECT DISTINCT ON (node) id, node AS device FROM jobs ORDER BY node, id")
            .await
            .unwrap();
    } else {
        refused(grouped, "a GROUP BY without the node column");
    }
    open("SELECT id, node AS device FROM jobs GROUP BY id, jobs.node").await.unwrap();
}

async fn a_backlog_is_cut_short_and_hides_no_other_node(application: Application) {
    create_jobs(&application, "INTEGER").await;
    let backlog: Vec<_> = (1..=3_000).map(|id| format!("({id}, 7)")).collect();
    application.execute(&format!("INSERT INTO jobs VALUES {}, (0, 8)", backlog.join(", "))).await;
    let select = "SELECT id, node FROM jobs ORDER BY id DESC";
    let store: Store<i32> = application.store(select, "node").await.unwrap();
    let builder = Queries::builder(NullCache, store.limit_per_node(2)).database_timeout(HOUR);
    let queries = builder.without_repair().unwrap();

    // The first two take the lanes, so that the others are merged.
    let nodes = [1, 2, 7, 8, 9, 7];
    let jobs = futures_util::future::try_join_all(nodes.map(|node| queries.node_queries(node)));
    let first = vec![(3_000,), (2_999,)];
    assert_eq!(jobs.await.unwrap(), [vec![], vec![], first.clone(), vec![(0,)], vec![], first]);
}

#[tokio::test]
#[should_panic = "at least 1"]
async fn a_limit_of_nothing_is_refused() {
    let application = Application::sqlite().await;
    create_jobs(&application, "INTEGER").await;
    let store: Store<i32> = application.store(super::PENDING, "node").await.unwrap();
    _ = store.limit_per_node(0);
}
