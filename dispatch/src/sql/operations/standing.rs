//! The standing queries that still take new nodes.

use super::queries::Seq;
use crate::{
    Error, QueryId,
    sql::{
        database::Connection,
        statement::{Sql, Statement},
    },
};

pub(crate) struct StandingQuery {
    pub(crate) seq: Seq,
    pub(crate) id: QueryId,
    pub(crate) expected: u64,
}

impl Connection<'_> {
    pub(crate) async fn standing_queries(&mut self) -> Result<Vec<StandingQuery>, Error> {
        let sql = Sql {
            postgres: "SELECT seq, id, expected FROM dispatch_queries
                WHERE settled = 0 AND ends_at > dispatch_now() AND standing = 1",
            sqlite:
                "SELECT seq, id, expected FROM dispatch_queries INDEXED BY dispatch_queries_by_end
                WHERE settled = 0 AND ends_at > dispatch_now() AND standing = 1",
        };
        let read = Statement::from(sql).idle_read("seq bigint, id text, expected bigint");
        self.all(read, |row| {
            Ok(StandingQuery {
                seq: row.get("seq")?,
                id: row.get("id")?,
                expected: row.get("expected")?,
            })
        })
        .await
    }

    pub(crate) async fn standing_target(&mut self, query: Seq) -> Result<String, Error> {
        let sql =
            Sql::same("SELECT standing_target FROM dispatch_query_records WHERE query_seq = $1");
        self.one(sql.bind(query), |row| row.get("standing_target")).await
    }
}
