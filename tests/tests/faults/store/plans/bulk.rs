//! Many rows in every table, and the moments at which statistics are taken.

use std::time::SystemTime;

use dispatch_queries::QueryId;
use dispatch_tests::ScratchDatabase;

const ROWS: usize = 10_000;

/// Is running, with [`ROWS`] results and as many links.
pub(super) fn wide_query() -> QueryId {
    QueryId::from(0x1000_0000_0001)
}

/// Was cancelled, with [`ROWS`] nodes yet to answer.
pub(super) fn cancelled_query() -> QueryId {
    QueryId::from(0x1000_0000_0002)
}

/// Each thing that can cast doubt on a node, with the statements that give it to all
/// [`ROWS`] of them and take it back.
pub(super) const SIGNS_OF_CLONES: [(&str, &str, &str); 3] = [
    (
        "shared keys",
        "UPDATE dispatch_nodes SET contested_until = 7258118400000 WHERE hostname = 'clone'",
        "UPDATE dispatch_nodes SET contested_until = 0 WHERE hostname = 'clone'",
    ),
    (
        "rapid enrolments",
        "UPDATE dispatch_nodes SET rapid_enrollments = 1, enrolled_at = 7258118400000
        WHERE hostname = 'clone'",
        "UPDATE dispatch_nodes SET rapid_enrollments = 0, enrolled_at = 1 WHERE hostname = 'clone'",
    ),
    (
        "renames",
        "INSERT INTO dispatch_node_history (node_id, began_at, contested, ended_at, hostname)
        SELECT id, 1, 0, 7258118400000, 'image' FROM dispatch_nodes WHERE hostname = 'clone'",
        "DELETE FROM dispatch_node_history WHERE hostname = 'image'",
    ),
];

/// What the tables held when they were last analysed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Statistics {
    NeverTaken,
    OfEmptyTables,
    /// The tables had pages, but no rows in them.
    OfEmptiedTables,
    OfOneQuery,
    OfOneNode,
    Fresh,
}

impl Statistics {
    pub(super) const ALL: [Self; 6] = [
        Self::NeverTaken,
        Self::OfEmptyTables,
        Self::OfEmptiedTables,
        Self::OfOneQuery,
        Self::OfOneNode,
        Self::Fresh,
    ];

    pub(super) async fn take(self, database: &ScratchDatabase) {
        let rows = match self {
            Self::NeverTaken => return,
            Self::OfEmptyTables => String::new(),
            Self::OfEmptiedTables => {
                let tables =
                    ["links", "results", "unanswered", "batches", "queries", "tags", "nodes"];
                let delete = tables.map(|table| format!("DELETE FROM dispatch_{table};"));
                database.execute(&(one_query(500) + &one_node(500) + &delete.concat())).await;
                if database.backup_extension() == "sql" {
                    database.execute("VACUUM (TRUNCATE false)").await;
                }
                String::new()
            }
            Self::OfOneQuery => one_query(ROWS),
            Self::OfOneNode => one_node(ROWS),
            Self::Fresh => one_query(ROWS) + &one_node(ROWS),
        };
        database.execute(&format!("{rows} ANALYZE")).await;
    }

    pub(super) async fn fill_the_rest(self, database: &ScratchDatabase) {
        let rows = match self {
            Self::OfOneQuery => one_node(ROWS),
            Self::OfOneNode => one_query(ROWS),
            Self::Fresh => return,
            _ => one_query(ROWS) + &one_node(ROWS),
        };
        database.execute(&rows).await;
    }
}

/// A subquery of the numbers from 1 to `count`, as `n`.
fn numbers(count: usize) -> String {
    format!(
        "(WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < {count})
        SELECT n FROM up) numbers"
    )
}

/// Inserts queries that have this text, and a batch for each. Those that are `settled` have just
/// ended.
fn queries(text: &str, first: u64, count: usize, settled: u8, counts: [usize; 2]) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let (numbers, tomorrow, [expected, succeeded]) = (numbers(count), now + 86_400_000, counts);
    let ends_at = if settled == 1 { now } else { tomorrow };
    let cancelled = u8::from(settled == 1 && succeeded < expected);
    format!(
        "INSERT INTO dispatch_queries
            (id, created_at, expires_at, ends_at, cancelled, settled, expected, succeeded, sql_text)
        SELECT '00000000-0000-0000-0000-' || (100000000000 + {first} + n - 1), {now}, {tomorrow},
            {ends_at}, {cancelled}, {settled}, {expected}, {succeeded}, '{text}' FROM {numbers};
        INSERT INTO dispatch_batches (id, query_seq, revision)
        SELECT seq, seq, seq FROM dispatch_queries WHERE sql_text = '{text}';"
    )
}

/// An even number of copies leaves the keys' digest as it was.
const ANY_HASH: &str =
    "(SELECT substr(checksum, 1, 32) FROM dispatch_migrations WHERE version = 1)";
const LINKS: &str = "INSERT INTO dispatch_links (node_id, query_seq, batch_id, expires_at)";
const RESULTS: &str =
    "INSERT INTO dispatch_results (query_seq, ordinal, node_id, answered_at, failed, bytes, body)";
const UNANSWERED: &str = "INSERT INTO dispatch_unanswered (query_seq, node_id)";

/// A fleet of clones, all with one name, platform and tag. One query fills each other table.
fn one_query(rows: usize) -> String {
    let numbers = numbers(rows);
    let of = |text| format!("FROM dispatch_queries, {numbers} WHERE sql_text = '{text}';");
    [
        format!(
            "INSERT INTO dispatch_nodes (key_hash, key_revision, enrolled_at, last_seen, host_identifier,
                hostname, folded_identifier, folded_hostname, platform, details)
            SELECT {ANY_HASH}, revision + n, 1, 1, 'bulk-' || n, 'clone', 'bulk-' || n, 'clone',
                'linux', '{{}}'
            FROM dispatch_key_state, {numbers};
            UPDATE dispatch_key_state SET revision = revision + {rows};
            INSERT INTO dispatch_tags (tag, node_id)
            SELECT 'bulk', id FROM dispatch_nodes WHERE hostname = 'clone';"
        ),
        queries("wide", 1, 1, 0, [2 * rows, rows]),
        format!("{LINKS} SELECT 1000 + n, seq, seq, expires_at {}", of("wide")),
        format!("{RESULTS} SELECT seq, n, 100000 + n, 1, 0, 2, '[]' {}", of("wide")),
        queries("cancelled", 2, 1, 1, [rows, 0]),
        format!("{UNANSWERED} SELECT seq, 1000 + n {}", of("cancelled")),
    ]
    .concat()
}

/// Many queries, open and ended, all for one node.
fn one_node(rows: usize) -> String {
    let of = |text| format!("FROM dispatch_queries WHERE sql_text = '{text}';");
    [
        queries("open", 100_000, rows / 2, 0, [1, 0]),
        format!("{LINKS} SELECT 0, seq, seq, expires_at {}", of("open")),
        queries("ended", 200_000, rows / 2, 1, [2, 1]),
        format!("{RESULTS} SELECT seq, 1, 0, 1, 0, 2, '[]' {}", of("ended")),
        format!("{UNANSWERED} SELECT seq, -1 {}", of("ended")),
    ]
    .concat()
}
