//! The end of a row of `dispatch_queries`: it is cancelled or expires, is settled, and is purged.

use std::time::Duration;

use super::queries::Seq;
use crate::{
    Error,
    sql::{database::Connection, statement::Sql},
};

impl Connection<'_> {
    pub(crate) async fn mark_cancelled(&mut self, seq: Seq) -> Result<(), Error> {
        let sql = Sql {
            postgres: "UPDATE dispatch_queries SET cancelled = 1, ends_at = dispatch_now()
                WHERE seq = $1",
            sqlite: "UPDATE dispatch_queries
                SET cancelled = 1, ends_at = (SELECT now FROM dispatch_clock) WHERE seq = $1",
        };
        self.execute(sql.bind(seq)).await.map(drop)
    }

    /// Locks a query that was cut short and still has links, and makes its expiry final. Returns
    /// whether it is such a query.
    pub(crate) async fn lock_for_settling(&mut self, seq: Seq) -> Result<bool, Error> {
        let sql = Sql {
            postgres: "UPDATE dispatch_queries SET expired = 1 - cancelled
                WHERE seq = $1 AND settled <> 1
                    AND (cancelled = 1 OR expired = 1 OR expires_at <= dispatch_now())",
            sqlite: "UPDATE dispatch_queries SET expired = 1 - cancelled
                WHERE seq = $1 AND settled <> 1 AND (cancelled = 1 OR expired = 1
                    OR expires_at <= (SELECT now FROM dispatch_clock))",
        };
        Ok(self.execute(sql.bind(seq)).await? == 1)
    }

    pub(crate) async fn mark_settled(&mut self, seq: Seq) -> Result<(), Error> {
        let sql = Sql::same("UPDATE dispatch_queries SET settled = 1 WHERE seq = $1");
        self.execute(sql.bind(seq)).await.map(drop)
    }

    /// The queries that have ended, and may still have links.
    pub(crate) async fn unsettled_queries(&mut self) -> Result<Vec<Seq>, Error> {
        let sql = Sql {
            postgres: "SELECT seq FROM dispatch_queries
                WHERE settled = 0 AND ends_at <= dispatch_now()",
            sqlite: "SELECT seq FROM dispatch_queries INDEXED BY dispatch_queries_by_end
                WHERE settled = 0 AND ends_at <= (SELECT now FROM dispatch_clock)",
        };
        self.all(sql, |row| row.get("seq")).await
    }

    /// The settled queries that ended at least this long ago, oldest first.
    pub(crate) async fn purgeable_queries(&mut self, age: Duration) -> Result<Vec<Seq>, Error> {
        let sql = Sql {
            postgres: "SELECT seq FROM dispatch_queries
                WHERE settled = 1 AND ends_at <= greatest(0, dispatch_now() - $1) ORDER BY ends_at",
            sqlite: "SELECT seq FROM dispatch_queries INDEXED BY dispatch_queries_by_end
                WHERE settled = 1 AND ends_at <= max(0, (SELECT now FROM dispatch_clock) - $1)
                ORDER BY ends_at",
        };
        self.all(sql.bind(age), |row| row.get("seq")).await
    }

    /// Locks and hides a query if it is still purgeable, which it is not once nodes have been
    /// added. Its times become zero, so that any later purge finishes the work.
    pub(crate) async fn lock_for_purging(
        &mut self,
        seq: Seq,
        age: Duration,
    ) -> Result<bool, Error> {
        let sql = Sql {
            postgres:
                "UPDATE dispatch_queries SET purging = 1, ends_at = 0, expires_at = 0
                WHERE seq = $1 AND settled <> 0 AND (purging = 1 OR dispatch_now() - ends_at >= $2)",
            sqlite: "UPDATE dispatch_queries SET purging = 1, ends_at = 0, expires_at = 0
                WHERE seq = $1 AND settled <> 0
                    AND (purging = 1 OR (SELECT now FROM dispatch_clock) - ends_at >= $2)",
        };
        Ok(self.execute(sql.bind(seq).bind(age)).await? == 1)
    }

    pub(crate) async fn delete_query(&mut self, seq: Seq) -> Result<(), Error> {
        let sql = Sql::same("DELETE FROM dispatch_queries WHERE seq = $1");
        self.execute(sql.bind(seq)).await.map(drop)
    }

    /// The queries that were created at least this long ago.
    pub(crate) async fn queries_older_than(&mut self, age: Duration) -> Result<Vec<Seq>, Error> {
        let sql = Sql {
            postgres: "SELECT seq FROM dispatch_queries WHERE created_at <= dispatch_now() - $1",
            sqlite: "SELECT seq FROM dispatch_queries INDEXED BY dispatch_queries_by_creation
                WHERE created_at <= (SELECT now FROM dispatch_clock) - $1",
        };
        self.all(sql.bind(age), |row| row.get("seq")).await
    }
}
