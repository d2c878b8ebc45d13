//! osctrl's algorithm, on the same libraries as ours and with as many connections.
//!
//! Its markers last for hours, as ours do. With its own 5 s they would expire between rounds.

use dispatch_queries::NodeId;
use redis::{
    AsyncConnectionConfig, AsyncTypedCommands, Client, IntoConnectionInfo,
    aio::MultiplexedConnection, io::tcp::TcpSettings,
};
use sqlx::{PgPool, postgres::PgPoolOptions};

use crate::bench::{ROWS, SQL, Service};

const SCHEMA: &str = "
    CREATE TABLE queries (id BIGSERIAL PRIMARY KEY, query TEXT NOT NULL, completed BOOLEAN);
    CREATE TABLE links (node_id BIGINT, query_id BIGINT, status TEXT NOT NULL, result TEXT,
        PRIMARY KEY (node_id, query_id));
    CREATE INDEX ON links (query_id)";
pub(crate) const PREFIX: &str = "osctrl:tls:baseline-marks";
const MARKER_SECONDS: u64 = 6 * 60 * 60;

pub(crate) struct Baseline {
    redis: MultiplexedConnection,
    pool: PgPool,
}

fn key(node: NodeId) -> String {
    format!("{PREFIX}:{node}")
}

impl Baseline {
    pub(crate) async fn open(redis_url: &str, database_url: &str) -> Self {
        let no_delay = TcpSettings::default().set_nodelay(true);
        let server = redis_url.into_connection_info().unwrap().set_tcp_settings(no_delay);
        let patient = AsyncConnectionConfig::new().set_response_timeout(None);
        let client = Client::open(server).unwrap();
        let redis = client.get_multiplexed_async_connection_with_config(&patient).await.unwrap();
        let pool = PgPoolOptions::new().max_connections(14).connect(database_url).await.unwrap();
        sqlx::raw_sql(SCHEMA).execute(&pool).await.unwrap();
        Self { redis, pool }
    }

    pub(crate) async fn create(&self, nodes: &[NodeId]) -> i64 {
        let mut transaction = self.pool.begin().await.unwrap();
        let insert = sqlx::query_scalar("INSERT INTO queries (query) VALUES ($1) RETURNING id");
        let query = insert.bind(SQL).fetch_one(&mut *transaction).await.unwrap();
        for nodes in nodes.chunks(1_000) {
            let nodes: Vec<_> = nodes.iter().map(|node| node.get()).collect();
            let insert = sqlx::query("INSERT INTO links SELECT unnest($1), $2, 'pending'");
            insert.bind(nodes).bind(query).execute(&mut *transaction).await.unwrap();
        }
        transaction.commit().await.unwrap();
        self.invalidate(nodes).await;
        query
    }

    pub(crate) async fn invalidate(&self, nodes: &[NodeId]) {
        let mut deletes = redis::Pipeline::with_capacity(nodes.len());
        nodes.iter().for_each(|&node| _ = deletes.del(key(node)).ignore());
        deletes.exec_async(&mut self.redis.clone()).await.unwrap();
    }

    pub(crate) async fn report(&self, node: NodeId, query: i64) {
        let update = "UPDATE links SET status = 'completed', result = $3
            WHERE node_id = $1 AND query_id = $2";
        let update = sqlx::query(update).bind(node.get()).bind(query).bind(ROWS);
        update.execute(&self.pool).await.unwrap();
        let count = "SELECT count(*) FROM links WHERE query_id = $1 AND status = 'pending'";
        let pending = sqlx::query_scalar::<_, i64>(count).bind(query).fetch_one(&self.pool);
        if pending.await.unwrap() == 0 {
            let complete = sqlx::query("UPDATE queries SET completed = TRUE WHERE id = $1");
            complete.bind(query).execute(&self.pool).await.unwrap();
        }
    }

    /// Gives the planner the statistics that a long-running database would have.
    pub(crate) async fn analyze(&self) {
        sqlx::raw_sql("VACUUM ANALYZE").execute(&self.pool).await.unwrap();
    }

    async fn miss(&self, node: NodeId) -> usize {
        let select = "SELECT queries.id, query FROM queries JOIN links ON queries.id = query_id
            WHERE node_id = $1 AND status = 'pending'";
        let select = sqlx::query_as::<_, (i64, String)>(select).bind(node.get());
        let pending = select.fetch_all(&self.pool).await.unwrap();
        if pending.is_empty() {
            self.redis.clone().set_ex(key(node), 1, MARKER_SECONDS).await.unwrap();
        }
        for &(query, _) in &pending {
            self.report(node, query).await;
        }
        pending.len()
    }
}

impl Service for Baseline {
    async fn poll(&self, node: NodeId) -> usize {
        let marker = self.redis.clone().get(key(node)).await.unwrap();
        if marker.as_deref() == Some("1") { 0 } else { Box::pin(self.miss(node)).await }
    }
}
