//! `dispatch_queries`. Whoever changes a query's links or results first locks its row here.

use std::{cmp::Reverse, sync::Arc, time::SystemTime};

use crate::{
    Error, NewQuery, QueryId,
    sql::{
        database::Connection,
        statement::{Argument, List, Row, Sql},
        status::{QueryState, QueryStatus},
    },
};

/// A query's number. Other tables refer to it by this, and later queries have greater ones.
pub(crate) type Seq = i64;

/// What a link copies from its query.
#[derive(Clone, Copy)]
pub(crate) struct QueryKey {
    pub(crate) seq: Seq,
    pub(crate) expires_at: i64,
}

pub(crate) struct LockedQuery {
    pub(crate) key: QueryKey,
    pub(crate) state: QueryState,
    pub(crate) is_past_its_time: bool,
}

/// A query that still takes results.
pub(crate) struct OpenQuery {
    pub(crate) id: QueryId,
    pub(crate) seq: Seq,
    pub(crate) answered: i64,
}

/// What came of locking open queries without waiting.
#[derive(Default)]
pub(crate) struct Locked {
    pub(crate) open: Vec<OpenQuery>,
    /// Those that another transaction has locked.
    pub(crate) busy: Vec<QueryId>,
}

/// A query, perhaps without its SQL.
pub(crate) struct QueryHead {
    pub(crate) id: QueryId,
    pub(crate) bytes: u64,
    pub(crate) sql: Option<Arc<str>>,
}

/// How far a query has got.
pub(crate) struct Progress {
    pub(crate) seq: Seq,
    /// The ordinal of its latest result.
    pub(crate) answered: i64,
    pub(crate) expected: u64,
}

/// The results that one commit adds to a query.
pub(crate) struct Tally {
    pub(crate) seq: Seq,
    pub(crate) succeeded: i64,
    pub(crate) failed: i64,
}

/// The start of each statement whose rows [`status`] reads.
macro_rules! select_status {
    ($rest:literal) => {
        concat!(
            "SELECT seq, id, name, sql_text, rerun_of, standing, created_by, created_at, expires_at,
                expected, succeeded, failed, cancelled, expired, scope, dispatch_now() AS now,
                (SELECT target FROM dispatch_query_records WHERE query_seq = seq) AS target,
                (SELECT string_agg(id, ' ') FROM (SELECT id FROM dispatch_queries rerun
                    WHERE rerun.rerun_of BETWEEN query.id AND query.id AND rerun.purging = 0
                    ORDER BY rerun.rerun_of DESC, rerun.seq DESC LIMIT 20) newest) AS reruns
            FROM dispatch_queries query ",
            $rest
        )
    };
}

impl Connection<'_> {
    pub(crate) async fn insert_query(
        &mut self,
        id: QueryId,
        query: &NewQuery,
        targets: usize,
        is_standing: bool,
    ) -> Result<QueryKey, Error> {
        let sql = Sql {
            postgres: "INSERT INTO dispatch_queries (id, created_at, expires_at, ends_at,
                    expected, created_by, sql_text, name, rerun_of, standing, scope)
                VALUES ($1, dispatch_now(), dispatch_now() + $2, dispatch_now() + $2,
                    $3, $4, $5, $6, $7, $8, $9)
                RETURNING seq, expires_at",
            sqlite: "INSERT INTO dispatch_queries (id, created_at, expires_at, ends_at,
                    expected, created_by, sql_text, name, rerun_of, standing, scope)
                SELECT $1, now, now + $2, now + $2, $3, $4, $5, $6, $7, $8, $9 FROM dispatch_clock
                RETURNING seq, expires_at",
        };
        let rerun_of = query.original().map(|id| id.to_string());
        let insert = sql.bind(id).bind(query.lifetime()).bind(targets).bind(query.creator());
        let insert = insert.bind(query.sql()).bind(query.name()).bind(rerun_of.as_deref());
        self.one(insert.bind(is_standing).bind(&query.scope), key).await
    }

    pub(crate) async fn query_seq(&mut self, id: QueryId) -> Result<Option<Seq>, Error> {
        let sql = Sql::same("SELECT seq FROM dispatch_queries WHERE id = $1 AND purging = 0");
        self.optional(sql.bind(id), |row| row.get("seq")).await
    }

    pub(crate) async fn query_progress(&mut self, id: QueryId) -> Result<Option<Progress>, Error> {
        let sql = Sql::same(
            "SELECT seq, succeeded + failed AS answered, expected FROM dispatch_queries
            WHERE id = $1 AND purging = 0",
        );
        self.optional(sql.bind(id), |row| {
            Ok(Progress {
                seq: row.get("seq")?,
                answered: row.get("answered")?,
                expected: row.get("expected")?,
            })
        })
        .await
    }

    pub(crate) async fn missing_queries(&mut self, ids: &[QueryId]) -> Result<Vec<QueryId>, Error> {
        let sql = Sql {
            postgres: "SELECT given AS id FROM unnest($1) given
                WHERE (SELECT seq FROM dispatch_queries WHERE id = given) IS NULL",
            sqlite:
                "SELECT given.value AS id FROM json_each($1) given
                WHERE (SELECT seq FROM dispatch_queries query WHERE query.id = given.value) IS NULL",
        };
        self.all(sql.bind(List::texts(ids, QueryId::to_string)), |row| row.get("id")).await
    }

    pub(crate) async fn query_status(&mut self, id: QueryId) -> Result<Option<QueryStatus>, Error> {
        let sql = Sql::same(select_status!("WHERE id = $1 AND purging = 0"));
        self.optional(sql.bind(id), status).await
    }

    /// Newest first.
    pub(crate) async fn queries_at(&mut self, seqs: Vec<Seq>) -> Result<Vec<QueryStatus>, Error> {
        let sql = Sql {
            postgres: select_status!("WHERE seq = ANY($1) AND purging = 0 ORDER BY seq DESC"),
            sqlite: select_status!(
                "WHERE seq IN (SELECT value FROM json_each($1)) AND purging = 0 ORDER BY seq DESC"
            ),
        };
        self.all(sql.bind(List::Ints(seqs)), status).await
    }

    /// Those of these queries that were not cancelled, each with its SQL if that has at most
    /// `longest` bytes and may be offered. Of a longer one, SQLite reads no column after the SQL.
    pub(crate) async fn query_heads(
        &mut self,
        queries: Vec<Seq>,
        longest: u64,
    ) -> Result<Vec<(Seq, QueryHead)>, Error> {
        let sql = Sql {
            postgres: "SELECT seq, id, CAST(octet_length(sql_text) AS bigint) AS bytes,
                    CASE WHEN octet_length(sql_text) <= $2 AND expired = 0 THEN sql_text END AS text
                FROM dispatch_queries WHERE seq = ANY($1) AND cancelled = 0",
            sqlite: "SELECT seq, query.id, octet_length(sql_text) AS bytes,
                    CASE WHEN octet_length(sql_text) <= $2 AND expired = 0 THEN sql_text END AS text
                FROM json_each($1) given CROSS JOIN dispatch_queries query
                WHERE seq = given.value AND cancelled = 0",
        };
        self.all(sql.bind(List::Ints(queries)).bind(longest), |row| {
            let sql = row.optional::<String>("text")?.map(Arc::from);
            Ok((row.get("seq")?, QueryHead { id: row.get("id")?, bytes: row.get("bytes")?, sql }))
        })
        .await
    }

    pub(crate) async fn lock_query(&mut self, id: QueryId) -> Result<Option<LockedQuery>, Error> {
        let sql = Sql {
            postgres: "SELECT seq, expires_at, expected, succeeded, failed, cancelled, expired,
                    standing, dispatch_now() AS now
                FROM dispatch_queries WHERE id = $1 AND purging = 0 FOR UPDATE",
            sqlite: "SELECT seq, expires_at, expected, succeeded, failed, cancelled, expired,
                    standing, now
                FROM dispatch_clock CROSS JOIN dispatch_queries WHERE id = $1 AND purging = 0",
        };
        self.optional(sql.bind(id), |row| {
            let is_past_its_time = is_past_its_time(row)?;
            Ok(LockedQuery { key: key(row)?, state: state(row)?, is_past_its_time })
        })
        .await
    }

    /// Locks and returns them in order of `seq`, which rules out deadlock.
    pub(crate) async fn lock_open_queries(
        &mut self,
        ids: &[QueryId],
    ) -> Result<Vec<OpenQuery>, Error> {
        let sql = Sql {
            postgres: "SELECT id, seq, succeeded + failed AS answered FROM dispatch_queries
                WHERE seq = ANY(ARRAY(SELECT seq FROM dispatch_queries WHERE id = ANY($1)))
                    AND cancelled = 0 AND expired = 0 AND expires_at > dispatch_now()
                ORDER BY seq FOR UPDATE",
            sqlite: "SELECT query.id, seq, succeeded + failed AS answered
                FROM json_each($1) given CROSS JOIN dispatch_queries query
                WHERE query.id = given.value
                    AND cancelled = 0 AND expired = 0
                    AND expires_at > (SELECT now FROM dispatch_clock)
                ORDER BY seq",
        };
        self.all(sql.bind(List::texts(ids, QueryId::to_string)), |row| {
            Ok(OpenQuery {
                id: row.get("id")?,
                seq: row.get("seq")?,
                answered: row.get("answered")?,
            })
        })
        .await
    }

    /// As [`Self::lock_open_queries`], but it waits for no lock, and so needs no order.
    pub(crate) async fn try_lock_open_queries(&mut self, ids: &[QueryId]) -> Result<Locked, Error> {
        let sql = Sql {
            postgres: "SELECT id, seq, (SELECT succeeded + failed FROM dispatch_queries
                        WHERE seq = query.seq AND cancelled = 0 AND expired = 0
                        FOR UPDATE SKIP LOCKED) AS answered
                FROM dispatch_queries query
                WHERE seq = ANY(ARRAY(SELECT seq FROM dispatch_queries WHERE id = ANY($1)))
                    AND cancelled = 0 AND expired = 0 AND expires_at > dispatch_now()",
            sqlite: "SELECT query.id, seq, succeeded + failed AS answered
                FROM json_each($1) given CROSS JOIN dispatch_queries query
                WHERE query.id = given.value
                    AND cancelled = 0 AND expired = 0 AND expires_at > dispatch_now()",
        };
        let select = sql.bind(List::texts(ids, QueryId::to_string));
        let read = |row: &Row| Ok((row.get("id")?, row.get("seq")?, row.optional("answered")?));
        let mut locked = Locked::default();
        for (id, seq, answered) in self.all(select, read).await? {
            match answered {
                Some(answered) => locked.open.push(OpenQuery { id, seq, answered }),
                None => locked.busy.push(id),
            }
        }
        Ok(locked)
    }

    /// Adds to the queries' counts, and ends those that are now complete. `tallies` is in order
    /// of `seq`, so that `width_bucket` finds a query's place in it by binary search.
    pub(crate) async fn count_results(&mut self, tallies: &[Tally]) -> Result<(), Error> {
        let sql = Sql {
            postgres: "UPDATE dispatch_queries SET (succeeded, failed, settled, ends_at) = (
                    SELECT succeeded + good, failed + bad,
                        (standing = 0 AND succeeded + failed + good + bad = expected)::int,
                        CASE WHEN standing = 0 AND succeeded + failed + good + bad = expected
                            THEN dispatch_now() ELSE ends_at END
                    FROM (SELECT $2[width_bucket(seq, $1)], $3[width_bucket(seq, $1)])
                        AS given(good, bad))
                WHERE seq = ANY($1)",
            sqlite:
                "UPDATE dispatch_queries SET succeeded = succeeded + good, failed = failed + bad,
                    settled = (standing = 0 AND succeeded + failed + good + bad = expected),
                    ends_at = CASE WHEN standing = 0 AND succeeded + failed + good + bad = expected
                        THEN (SELECT now FROM dispatch_clock) ELSE ends_at END
                FROM (SELECT value ->> 0 AS query_seq, value ->> 1 AS good, value ->> 2 AS bad
                    FROM json_each($1))
                WHERE seq = query_seq",
        };
        let rows = Argument::rows(vec![
            List::ints(tallies, |tally| tally.seq),
            List::ints(tallies, |tally| tally.succeeded),
            List::ints(tallies, |tally| tally.failed),
        ]);
        self.execute(sql.bind(rows)).await.map(drop)
    }

    /// Makes a query wait for more nodes, even if it was complete.
    pub(crate) async fn expect_more(&mut self, seq: Seq, nodes: usize) -> Result<(), Error> {
        let sql = Sql::same(
            "UPDATE dispatch_queries SET expected = expected + $2, ends_at = expires_at, settled = 0
            WHERE seq = $1",
        );
        self.execute(sql.bind(seq).bind(nodes)).await.map(drop)
    }
}

fn key(row: &Row) -> Result<QueryKey, Error> {
    Ok(QueryKey { seq: row.get("seq")?, expires_at: row.get("expires_at")? })
}

fn is_past_its_time(row: &Row) -> Result<bool, Error> {
    Ok(row.get("expired")?
        || row.get::<SystemTime>("expires_at")? <= row.get::<SystemTime>("now")?)
}

fn state(row: &Row) -> Result<QueryState, Error> {
    let answered = row.get::<u64>("succeeded")? + row.get::<u64>("failed")?;
    let has_run_out = is_past_its_time(row)?;
    // A standing query may yet get more nodes. One that never had any has not been answered.
    let can_complete = !row.get::<bool>("standing")? || (has_run_out && answered > 0);
    Ok(if row.get("cancelled")? {
        QueryState::Cancelled
    } else if can_complete && answered == row.get::<u64>("expected")? {
        QueryState::Completed
    } else if has_run_out {
        QueryState::Expired
    } else {
        QueryState::Running
    })
}

fn reruns(row: &Row) -> Result<Vec<QueryId>, Error> {
    let ids = row.optional::<String>("reruns")?.unwrap_or_default();
    let mut ids: Vec<QueryId> = ids.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    ids.sort_unstable_by_key(|&id| Reverse(id));
    Ok(ids)
}

fn status(row: &Row) -> Result<QueryStatus, Error> {
    Ok(QueryStatus {
        seq: row.get("seq")?,
        id: row.get("id")?,
        name: row.optional("name")?,
        sql: row.get("sql_text")?,
        target: row.optional("target")?,
        rerun_of: row.optional("rerun_of")?,
        reruns: reruns(row)?,
        is_standing: row.get("standing")?,
        made_within: row.get("scope")?,
        reaches_outside: false,
        state: state(row)?,
        created_by: row.optional("created_by")?,
        created_at: row.get("created_at")?,
        expires_at: row.get("expires_at")?,
        expected: row.get("expected")?,
        succeeded: row.get("succeeded")?,
        failed: row.get("failed")?,
    })
}
