//! A check-in reads its own node's rows, even through windows, groups and unions.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering::Relaxed},
};

use dispatch_cache_null::NullCache;
use dispatch_queries::{NodeIdType, Queries, ScanStore};
use dispatch_tests::Application;
use futures_util::future::try_join_all;
use sqlx::{SqlitePool, sqlite::SqliteConnectOptions};

use super::{HOUR, Store};

/// A table of jobs, and a count of the rows that have been read from it.
struct Counted {
    application: Application,
    /// A condition that holds for every row.
    condition: &'static str,
    count: Count,
}

enum Count {
    /// What this statement selects.
    InTheServer(&'static str),
    /// The calls to a collation of this pool's.
    Collation(SqlitePool, Arc<AtomicI64>),
}

impl Counted {
    async fn rows_read(&self) -> i64 {
        match &self.count {
            Count::InTheServer(ask) => {
                self.application.try_fetch::<(i64,)>(ask).await.unwrap()[0].0
            }
            Count::Collation(_, calls) => calls.load(Relaxed),
        }
    }

    async fn store<Node: NodeIdType>(&self, select: &str, columns: &str) -> Store<Node> {
        match &self.count {
            Count::InTheServer(_) => self.application.store(select, columns).await.unwrap(),
            Count::Collation(pool, _) => ScanStore::new(pool, select, columns).await.unwrap(),
        }
    }

    /// Each node has four of the table's 4,000 rows, or none.
    async fn check_ins_read_few_rows(self) {
        let row = |id| format!("({id}, {0}, 'host-{0}', {1})", id / 4, id / 400);
        let rows: Vec<_> = (0..4_000).map(row).collect();
        let table = format!(
            "CREATE TABLE jobs (id BIGINT PRIMARY KEY, node INT, host VARCHAR(20), tenant INT);
            INSERT INTO jobs VALUES {};
            CREATE INDEX by_node ON jobs (node, id);
            CREATE INDEX by_host ON jobs (host, id);
            CREATE INDEX by_both ON jobs (tenant, node, id);
            {}",
            rows.join(", "),
            self.application.pick("ANALYZE", "ANALYZE jobs", "ANALYZE TABLE jobs"),
        );
        self.application.execute(&table).await;
        self.read_few_rows("node", &[7, 8, 9_999]).await;
        self.read_few_rows("host", &["host-7", "host-8", "idle"]).await;
        self.read_few_rows("tenant, node", &[(0, 7), (1, 108), (5, 7)]).await;
    }

    async fn read_few_rows<Node: NodeIdType>(&self, columns: &str, nodes: &[Node]) {
        let jobs = format!("jobs WHERE {}", self.condition);
        let numbered = format!("row_number() OVER (PARTITION BY {columns} ORDER BY id) AS nth");
        for select in [
            format!("SELECT id, {columns} FROM {jobs} ORDER BY id"),
            format!("SELECT * FROM (SELECT id, {columns}, {numbered} FROM {jobs}) t WHERE nth = 1"),
            format!("SELECT min(id) AS id, {columns} FROM {jobs} GROUP BY {columns} ORDER BY 1"),
            format!("SELECT id, {columns} FROM {jobs} UNION SELECT -id, {columns} FROM {jobs}"),
        ] {
            let store = self.store::<Node>(&select, columns).await;
            for store in [store.clone(), store.limit_per_node(1)] {
                let builder = Queries::builder(NullCache, store).database_timeout(HOUR);
                let queries = builder.without_repair().unwrap();
                let before = self.rows_read().await;
                // The second time, the ids have been looked up, and all are merged.
                for _ in 0..2 {
                    let check_ins = nodes.iter().map(|id| queries.node_queries(id.clone()));
                    try_join_all(check_ins).await.unwrap();
                }
                let read = self.rows_read().await - before;
                assert!((1..200).contains(&read), "{read} rows were read for {select}");
            }
        }
    }
}

#[tokio::test]
async fn sqlite() {
    let application = Application::sqlite().await;
    let calls = Arc::new(AtomicI64::new(0));
    let counter = Arc::clone(&calls);
    let options: SqliteConnectOptions = application.url().parse().unwrap();
    let options = options.collation("counted", move |one, other| {
        counter.fetch_add(1, Relaxed);
        one.cmp(other)
    });
    let count = Count::Collation(SqlitePool::connect_lazy_with(options), calls);
    let condition = "host <> '' COLLATE counted";
    Counted { application, condition, count }.check_ins_read_few_rows().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn postgres() {
    let application = Application::postgres().await;
    // It claims to cost nothing, so that it runs first on every row that a scan meets.
    let counter = "CREATE SEQUENCE calls; SELECT nextval('calls');
        CREATE FUNCTION counted(int8) RETURNS boolean STABLE COST 0.001 LANGUAGE plpgsql
        AS $$ BEGIN RETURN nextval('calls') > 0; END $$";
    application.execute(counter).await;
    let count = Count::InTheServer("SELECT last_value FROM calls");
    Counted { application, condition: "counted(id)", count }.check_ins_read_few_rows().await;
}

#[tokio::test]
#[ignore = "needs MariaDB: run tests/run"]
async fn mariadb() {
    let application = Application::mariadb().await;
    let count = Count::InTheServer(
        "SELECT CAST(coalesce(sum(rows_read), 0) AS SIGNED) FROM information_schema.table_statistics
        WHERE table_schema = DATABASE() AND table_name = 'jobs'",
    );
    Counted { application, condition: "TRUE", count }.check_ins_read_few_rows().await;
}

/// `tests/run` skips modules of this name where MySQL is missing.
mod mysql {
    use super::{Application, Count, Counted};

    #[tokio::test]
    #[ignore = "needs MySQL: run tests/run"]
    async fn check_ins_read_few_rows() {
        let application = Application::mysql().await;
        let count = Count::InTheServer(
            "SELECT CAST(count_fetch AS SIGNED) FROM performance_schema.table_io_waits_summary_by_table
            WHERE object_schema = DATABASE() AND object_name = 'jobs'",
        );
        Counted { application, condition: "TRUE", count }.check_ins_read_few_rows().await;
    }
}
