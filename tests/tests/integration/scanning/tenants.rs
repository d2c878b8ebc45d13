//! Row-level security and a schema for each tenant: the right rows, or a refusal.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use dispatch_cache_null::NullCache;
use dispatch_queries::{Error, Queries, ScanStore, WorkSource};
use dispatch_tests::Application;
use sqlx::{AssertSqlSafe, Executor, postgres::PgPoolOptions};

use super::{PENDING, Store, selects::refused};

tokio::task_local! {
    /// What a request's connections are to run.
    static CHOICE: &'static str;
}

const AS_A: &str = "SET app.tenant = 'a'";

/// Returns the URL of a role that may see those jobs for which `policy` holds.
async fn guarded(owner: &Application, policy: &str) -> String {
    let role = owner.url().rsplit('/').next().unwrap();
    let schema = format!(
        "CREATE TABLE IF NOT EXISTS jobs AS SELECT * FROM (VALUES (1::int8, 7, 'a'), (2, 7, 'b'))
            AS jobs (id, node, tenant);
        CREATE OR REPLACE FUNCTION tenant() RETURNS text STABLE LANGUAGE plpgsql
            AS $$ BEGIN RETURN current_setting('app.tenant', true); END $$;
        DO $$ BEGIN CREATE ROLE {role} LOGIN; EXCEPTION WHEN duplicate_object THEN END $$;
        GRANT SELECT ON jobs TO {role};
        ALTER TABLE jobs ENABLE ROW LEVEL SECURITY;
        DROP POLICY IF EXISTS tenants ON jobs;
        CREATE POLICY tenants ON jobs USING ({policy})"
    );
    owner.execute(&schema).await;
    owner.url().replace("postgres@", &format!("{role}@"))
}

fn after_connect(sql: impl Fn() -> String + Send + Sync + 'static) -> PgPoolOptions {
    PgPoolOptions::new().after_connect(move |connection, _| {
        let sql = AssertSqlSafe(sql());
        Box::pin(async { connection.execute(sql).await.map(drop) })
    })
}

fn the_requests_choice() -> String {
    CHOICE.try_with(|choice| *choice).unwrap_or("SELECT 1").to_owned()
}

fn choosing_before_acquire(options: PgPoolOptions) -> PgPoolOptions {
    options.before_acquire(|connection, _| {
        let sql = AssertSqlSafe(the_requests_choice());
        Box::pin(async { connection.execute(sql).await.map(|_| true) })
    })
}

async fn open(options: PgPoolOptions, url: &str) -> Result<Store<i32>, Error> {
    ScanStore::new(&options.connect_lazy(url).unwrap(), PENDING, "node").await
}

async fn jobs(store: &Store<i32>) -> Result<Vec<(i64,)>, Error> {
    Queries::without_repair(NullCache, store.clone()).node_queries(7).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_pool_that_chooses_a_tenant_for_each_borrower_is_refused() {
    let owner = Application::postgres().await;
    for policy in [
        "tenant = current_setting('app.tenant', true)",
        "tenant = current_setting('app.tenant')",
        "tenant = (SELECT tenant())",
    ] {
        let url = guarded(&owner, policy).await;
        // The hook does not run on a new connection, so a careful application has two.
        for options in [PgPoolOptions::new(), after_connect(the_requests_choice)] {
            let options = choosing_before_acquire(options);
            refused(open(options.clone(), &url).await, "before_acquire");
            refused(CHOICE.scope(AS_A, open(options, &url)).await, "before_acquire");
        }
        let with_default = after_connect(|| "SET app.tenant = 'nobody'".to_owned());
        let opening = open(choosing_before_acquire(with_default), &url);
        refused(CHOICE.scope(AS_A, opening).await, "for each borrower");
    }

    let url = guarded(&owner, "false").await;
    refused(open(PgPoolOptions::new(), &url).await, "see none of the SELECT's rows");

    owner.execute("CREATE SCHEMA a").await;
    let opening = open(choosing_before_acquire(PgPoolOptions::new()), owner.url());
    refused(CHOICE.scope("SET search_path = a", opening).await, "for each borrower");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn pools_that_each_keep_to_one_tenant_get_its_rows_and_share_no_marker() {
    let owner = Application::postgres().await;
    let url = guarded(&owner, "tenant = tenant()").await;
    let a = open(after_connect(|| AS_A.to_owned()), &url).await.unwrap();
    let b = open(after_connect(|| "SET app.tenant = 'b'".to_owned()), &url).await.unwrap();
    assert_eq!(jobs(&a).await.unwrap(), [(1,)]);
    assert_eq!(jobs(&b).await.unwrap(), [(2,)]);
    assert_ne!(a.cache_key(&7), b.cache_key(&7));

    let url = guarded(&owner, "tenant = 'a'").await;
    let by_role = open(PgPoolOptions::new(), &url).await.unwrap();
    let all = open(PgPoolOptions::new(), owner.url()).await.unwrap();
    assert_eq!(jobs(&by_role).await.unwrap(), [(1,)]);
    assert_ne!(by_role.cache_key(&7), all.cache_key(&7));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_later_connection_with_another_tenant_is_never_read() {
    let owner = Application::postgres().await;
    let url = guarded(&owner, "tenant = tenant()").await;
    let tenant = Arc::new(AtomicU32::new(1));
    let chosen = Arc::clone(&tenant);
    let options = after_connect(move || format!("SET app.tenant = {}", chosen.load(Relaxed)));
    let store = open(options, &url).await.unwrap();

    tenant.store(2, Relaxed);
    let error = jobs(&store).await.unwrap_err();
    assert!(error.to_string().contains("other values for the settings"), "{error}");
}
