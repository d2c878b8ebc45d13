//! PostgreSQL is restarted, frozen and restored under two instances, each with its own cache.

use dispatch_histories::{
    checker::{Fault, History},
    instance::Instance,
};
use dispatch_queries::{PendingWork, Reported, SqlStore};
use dispatch_tests::servers::Postgres;
use tokio::time::sleep;

use crate::workload::{BOUNDS, Workload, warm};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn restarted() {
    an_outage_is_an_error_and_passes(Postgres::kill, Postgres::restart).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn frozen() {
    an_outage_is_an_error_and_passes(Postgres::freeze, Postgres::thaw).await;
}

async fn an_outage_is_an_error_and_passes(stop: fn(&Postgres), resume: fn(&Postgres)) {
    let (postgres, history) = (Postgres::start(), History::new(BOUNDS));
    let instances = Instance::two_with_own_caches(&history, &postgres.new_database()).await;
    let mut workload = Workload::start(&history, &instances).await;
    let [instance, _] = &instances;
    let (idle, waiting) = (workload.warm_node().await, workload.spare_node());
    instance.create(&[waiting]).await.unwrap();

    let outage = async {
        stop(&postgres);
        sleep(BOUNDS.max_staleness).await;
        assert!(instance.health().repair_overdue());
        // Even a marker is no answer now: another writer may still reach the database.
        let answers = tokio::join!(instance.check_in(idle), instance.check_in(waiting));
        assert!(answers.0.unwrap_err().is_transient() && answers.1.unwrap_err().is_transient());
        assert!(instance.health().database_failing());
        resume(&postgres);
    };
    workload.fault(Fault::Database, outage).await;

    workload.poll(waiting);
    workload.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn restored_to_an_earlier_revision() {
    let (postgres, history) = (Postgres::start(), History::new(BOUNDS));
    let url = postgres.new_database();
    let instances = Instance::two_with_own_caches(&history, &url).await;
    let mut workload = Workload::start(&history, &instances).await;
    let [instance, _] = &instances;
    let store = SqlStore::connect(&url).await.unwrap();
    let [answers_again, answers_late] = [workload.spare_node(), workload.spare_node()];

    instance.create(&[answers_again]).await.unwrap();
    let (backup, dump) = history.span(async { postgres.dump(&url) }).await;
    for instance in &instances {
        warm(instance, answers_again).await;
    }
    let lost = instance.create(&[answers_late]).await.unwrap();
    // The restore then takes back more revisions than the load can make up for in a moment.
    for _ in 0..5 {
        workload.progress().await;
    }
    let seen = store.newest_revision().await.unwrap();

    workload.fault(Fault::Restore { backup }, async { postgres.restore(&url, &dump) }).await;
    workload.poll(answers_again);

    let successor = instance.create(&[answers_late]).await.unwrap();
    assert!(store.newest_revision().await.unwrap() > seen, "a revision was used again");
    assert_eq!(instance.report(answers_late, lost).await.unwrap(), Reported::NotPending);
    assert_eq!(instance.report(answers_late, successor).await.unwrap(), Reported::Stored);
    workload.finish().await;
}
