//! An application that keeps its own job table, and creates work in its own transaction.
//!
//! `cargo run --example own_tables`, and `cargo test --example own_tables` for the suite.

use std::path::Path;

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{Error, NodeId, PendingWork, Queries, Revision, async_trait};
use sqlx::{
    Sqlite, SqlitePool, Transaction,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions},
};

const SCHEMA: &str = "
    CREATE TABLE rollouts (version TEXT NOT NULL);
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        node_id BIGINT NOT NULL,
        command TEXT NOT NULL,
        revision BIGINT NOT NULL
    );
    CREATE INDEX jobs_by_node ON jobs (node_id, revision);
    CREATE TABLE job_counter (revision BIGINT NOT NULL);
    INSERT INTO job_counter VALUES (0);
";

struct Job {
    id: i64,
    command: String,
}

struct Jobs {
    pool: SqlitePool,
    /// Repair has two connections of its own, so that it never waits behind check-ins.
    repair_pool: SqlitePool,
}

#[async_trait]
impl PendingWork for Jobs {
    type Item = Job;

    async fn pending(&self, node: NodeId) -> Result<Vec<Job>, Error> {
        let select = sqlx::query_as("SELECT id, command FROM jobs WHERE node_id = $1 ORDER BY id");
        let rows = select.bind(node.get()).fetch_all(&self.pool).await.map_err(Error::database)?;
        Ok(rows.into_iter().map(|(id, command)| Job { id, command }).collect())
    }

    async fn newest_revision(&self) -> Result<Revision, Error> {
        let select = sqlx::query_scalar("SELECT revision FROM job_counter");
        select.fetch_one(&self.repair_pool).await.map(Revision::new).map_err(Error::database)
    }

    async fn pending_nodes(
        &self,
        since: Revision,
        after_node: Option<NodeId>,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        // An inclusive bound lets the first page begin at the smallest id.
        let from = after_node.map_or(Some(i64::MIN), |node| node.get().checked_add(1));
        let Some(from) = from else { return Ok(Vec::new()) };
        let select = sqlx::query_scalar(
            "SELECT DISTINCT node_id FROM jobs
            WHERE revision > $1 AND node_id >= $2 ORDER BY node_id LIMIT $3",
        );
        let select = select.bind(since.get()).bind(from).bind(limit as i64);
        let ids = select.fetch_all(&self.repair_pool).await.map_err(Error::database)?;
        Ok(ids.into_iter().map(NodeId::new).collect())
    }
}

impl Jobs {
    async fn create_at(file: &Path) -> sqlx::Result<Self> {
        let options = SqliteConnectOptions::new().filename(file).create_if_missing(true);
        let options = options.journal_mode(SqliteJournalMode::Wal);
        // SQLite has one writer at a time, and waiting for a connection is the fairest queue.
        let pool =
            SqlitePoolOptions::new().max_connections(1).connect_with(options.clone()).await?;
        sqlx::raw_sql(SCHEMA).execute(&pool).await?;
        let repair_pool = SqlitePoolOptions::new().max_connections(2).connect_with(options).await?;
        Ok(Self { pool, repair_pool })
    }

    async fn finish(&self, job: &Job) -> sqlx::Result<()> {
        sqlx::query("DELETE FROM jobs WHERE id = $1").bind(job.id).execute(&self.pool).await?;
        Ok(())
    }
}

/// Adds jobs to the caller's transaction. Call it last: other writers wait from here on.
async fn add_jobs(
    transaction: &mut Transaction<'_, Sqlite>,
    command: &str,
    nodes: &[NodeId],
) -> sqlx::Result<()> {
    // The counter stays locked until the commit, so revisions become visible in order.
    let next = "UPDATE job_counter SET revision = revision + 1 RETURNING revision";
    let revision: i64 = sqlx::query_scalar(next).fetch_one(&mut **transaction).await?;
    for node in nodes {
        let insert = "INSERT INTO jobs (node_id, command, revision) VALUES ($1, $2, $3)";
        let insert = sqlx::query(insert).bind(node.get()).bind(command).bind(revision);
        insert.execute(&mut **transaction).await?;
    }
    Ok(())
}

#[tokio::main]
pub(crate) async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let jobs = Jobs::create_at(&folder.path().join("app.db")).await?;
    let pool = jobs.pool.clone();
    let queries = Queries::start(MokaCache::new(), jobs).await;
    let nodes = [7, 8].map(NodeId::new);

    // This leaves a marker.
    assert!(queries.node_queries(nodes[0]).await?.is_empty());

    let mut transaction = pool.begin().await?;
    sqlx::query("INSERT INTO rollouts VALUES ('2.0')").execute(&mut *transaction).await?;
    add_jobs(&mut transaction, "upgrade to 2.0", &nodes).await?;
    transaction.commit().await?;
    // After the commit. If the process dies before this, repair does it.
    queries.invalidate(&nodes).await;

    for node in nodes {
        let job = queries.node_queries(node).await?.pop().expect("the job is visible at once");
        println!("node {node} runs: {}", job.command);
        queries.store().finish(&job).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use dispatch_queries::conformance::{self, Subject};

    use super::*;

    struct ScratchJobs {
        jobs: Jobs,
        _folder: tempfile::TempDir,
    }

    #[async_trait]
    impl Subject for ScratchJobs {
        type Store = Jobs;

        fn store(&self) -> &Jobs {
            &self.jobs
        }

        async fn create(&self, nodes: &[NodeId]) -> Result<(), Error> {
            let mut transaction = self.jobs.pool.begin().await.map_err(Error::database)?;
            add_jobs(&mut transaction, "reboot", nodes).await.map_err(Error::database)?;
            transaction.commit().await.map_err(Error::database)
        }

        async fn finish(&self, _: NodeId, job: Job) -> Result<(), Error> {
            self.jobs.finish(&job).await.map_err(Error::database)
        }

        async fn disconnect(&self) {
            self.jobs.pool.close().await;
            self.jobs.repair_pool.close().await;
        }
    }

    conformance::suite!(jobs, async {
        let folder = tempfile::tempdir().unwrap();
        let jobs = Jobs::create_at(&folder.path().join("app.db")).await.unwrap();
        ScratchJobs { jobs, _folder: folder }
    });
}
