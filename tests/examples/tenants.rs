//! One engine for all tenants. A node is a tenant and a device, so two tenants may each have a
//! device 7.
//!
//! `cargo run --example tenants` uses SQLite. Given the URL of an empty PostgreSQL database, as a
//! user who may create roles, it puts the table under row-level security.

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{IdParts, NodeIdType, Queries, ScanStore};
use sqlx::{Executor, PgPool, SqlitePool, postgres::PgPoolOptions};

const SCHEMA: &str = "
    CREATE TABLE commands (
        id INTEGER PRIMARY KEY,
        tenant TEXT NOT NULL,
        device INTEGER NOT NULL,
        action TEXT NOT NULL,
        done BOOLEAN NOT NULL DEFAULT false
    );
    CREATE INDEX open_commands ON commands (tenant, device) WHERE NOT done;
    INSERT INTO commands (id, tenant, device, action)
        VALUES (1, 'acme', 7, 'reboot'), (2, 'globex', 7, 'lock'), (3, 'acme', 7, 'report');
";

/// Requests see one tenant's rows. The store works for all tenants at once, so it has a role of its
/// own, which may read every row and write none.
const ROW_LEVEL_SECURITY: &str = "
    CREATE ROLE tenants_request;
    CREATE ROLE tenants_dispatcher;
    GRANT ALL ON commands TO tenants_request;
    GRANT SELECT ON commands TO tenants_dispatcher;
    ALTER TABLE commands ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own_rows ON commands USING (tenant = current_setting('app.tenant', true));
    CREATE POLICY all_rows ON commands FOR SELECT TO tenants_dispatcher USING (true);
    GRANT tenants_request, tenants_dispatcher TO CURRENT_USER;
";

const PENDING: &str = "SELECT action, tenant, device FROM commands WHERE NOT done ORDER BY id";

#[derive(Clone, Debug)]
struct Device {
    /// This is what keeps tenants apart, so it comes from the caller's credentials.
    tenant: String,
    number: i32,
}

impl NodeIdType for Device {
    fn parts(&self) -> impl IdParts {
        (&self.tenant, self.number)
    }
}

type Commands = ScanStore<Device, (String,)>;

async fn on_sqlite() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let url = format!("sqlite://{}/tenants.db?mode=rwc", folder.path().display());
    let pool = SqlitePool::connect(&url).await?;
    pool.execute(SCHEMA).await?;

    let store = ScanStore::<Device, (String,)>::new(&pool, PENDING, "tenant, device").await?;
    check_in(store).await
}

async fn on_postgres(url: &str) -> anyhow::Result<()> {
    let owner = PgPool::connect(url).await?;
    owner.execute(SCHEMA).await?;
    owner.execute(ROW_LEVEL_SECURITY).await?;

    // With no tenant chosen, the requests' pool would show the store no work at all.
    let requests = pool_that_runs("SET ROLE tenants_request", url).await?;
    let refusal = Commands::new(&requests, PENDING, "tenant, device").await.unwrap_err();
    println!("the requests' pool is refused: {refusal}\n");

    let dispatcher = pool_that_runs("SET ROLE tenants_dispatcher", url).await?;
    check_in(Commands::new(&dispatcher, PENDING, "tenant, device").await?).await
}

async fn pool_that_runs(statement: &'static str, url: &str) -> sqlx::Result<PgPool> {
    let options = PgPoolOptions::new().after_connect(move |connection, _| {
        Box::pin(async move { connection.execute(statement).await.map(drop) })
    });
    options.connect(url).await
}

async fn check_in(store: Commands) -> anyhow::Result<()> {
    let commands = Queries::start(MokaCache::new(), store).await;
    let owed = [("acme", &["reboot", "report"][..]), ("globex", &["lock"]), ("initech", &[])];
    for (tenant, owed) in owed {
        let device = Device { tenant: tenant.to_owned(), number: 7 };
        let rows = commands.node_queries(device).await?;
        let actions: Vec<_> = rows.into_iter().map(|(action,)| action).collect();
        println!("device 7 of {tenant} gets {actions:?}");
        assert_eq!(actions, owed);
    }
    Ok(())
}

pub(crate) async fn run(url: Option<&str>) -> anyhow::Result<()> {
    match url {
        Some(url) => on_postgres(url).await,
        None => on_sqlite().await,
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    run(std::env::args().nth(1).as_deref()).await
}
