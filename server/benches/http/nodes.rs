//! Each kind of search, and the list of tags, among 100,000 nodes whose rows are of a real size.

use std::time::{Duration, Instant};

use dispatch_tests::{ScratchDatabase, servers::Postgres};
use serde_json::Value;

use crate::process::Server;

const TARGET: Duration = Duration::from_millis(200);
const ROUNDS: usize = 9;
/// About what osqueryd sends when it enrols.
const DETAILS_BYTES: usize = 1_500;

/// What each is, its path, and how many items it must return.
const READS: [(&str, &str, usize); 13] = [
    ("Search, matching every node", "nodes?search=host", 100),
    ("Search, matching only the last", "nodes?search=host-100000.", 1),
    ("Search, matching none", "nodes?search=nothing", 0),
    ("A tag that every node has", "nodes?tag=fleet", 100),
    ("A tag that only the last has", "nodes?tag=last", 1),
    ("A tag that none has, and the nearest", "nodes?tag=flete", 0),
    ("A platform that only the last is on", "nodes?platform=freebsd", 1),
    ("A platform that none is on, and the nearest", "nodes?platform=solaris", 0),
    ("Seen lately, as most were", "nodes?seen_within=86400", 100),
    ("Unseen for longer than any", "nodes?unseen_for=31536000", 0),
    (
        "A common platform and a common time, never together",
        "nodes?platform=linux&unseen_for=86400",
        0,
    ),
    (
        "Every filter, passed only by the last",
        "nodes?search=host&tag=fleet&platform=freebsd&seen_within=86400",
        1,
    ),
    ("The tags with their counts, three to a node", "tags", 56),
];

pub(crate) async fn run() {
    let postgres = Postgres::start_durable();
    let on_sqlite = measure(ScratchDatabase::sqlite()).await;
    let on_postgres = measure(ScratchDatabase::on(&postgres)).await;
    println!("\n| At 100,000 nodes: median (slowest) | SQLite | PostgreSQL | Under {TARGET:?} |");
    println!("|---|--:|--:|---|");
    for (((work, ..), sqlite), postgres) in READS.iter().zip(on_sqlite).zip(on_postgres) {
        let verdict = if sqlite.0.max(postgres.0) < TARGET { "met" } else { "**missed**" };
        let [sqlite, postgres] =
            [sqlite, postgres].map(|(mid, most)| format!("{mid:.0?} ({most:.0?})"));
        println!("| {work} | {sqlite} | {postgres} | {verdict} |");
    }
}

/// The median and the slowest time of each read.
async fn measure(database: ScratchDatabase) -> Vec<(Duration, Duration)> {
    let flags = ["--plain-http", "--api-token=token", "--database", database.url()];
    // The first run makes the tables.
    drop(Server::qdispatch(&flags).await);
    seed(&database).await;
    let server = Server::qdispatch(&flags).await;
    let client = server.client();
    let mut figures = Vec::new();
    for (work, path, items) in READS {
        let mut times = Vec::new();
        for _ in 0..ROUNDS {
            let request = client.get(format!("http://{}/api/v1/{path}", server.address()));
            let began = Instant::now();
            let reply = request.bearer_auth("token").send().await.unwrap();
            let page: Value = reply.error_for_status().unwrap().json().await.unwrap();
            times.push(began.elapsed());
            assert_eq!(page["items"].as_array().unwrap().len(), items, "{work}");
        }
        times.sort();
        figures.push((times[ROUNDS / 2], times[ROUNDS - 1]));
    }
    figures
}

/// One node in ten is a Mac that has been silent for ten days. The keys' hashes are all zeros, so
/// that their digest is the one that is stored.
async fn seed(database: &ScratchDatabase) {
    let is_sqlite = database.url().starts_with("sqlite");
    let (hash, now) = match is_sqlite {
        true => ("zeroblob(32)", "(SELECT now FROM dispatch_clock)"),
        false => ("decode(repeat('00', 32), 'hex')", "dispatch_now()"),
    };
    let mut random = fastrand::Rng::with_seed(1);
    let details: String = (0..DETAILS_BYTES).map(|_| random.alphanumeric()).collect();
    let statements = format!(
        r#"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 100000),
        names AS (SELECT n, 'host-' || n || '.corp.example.com' AS name,
            '4c4c4544-0042-3510-8054-' || (100000000000 + n) AS uuid FROM numbers)
        INSERT INTO dispatch_nodes (key_hash, key_revision, enrolled_at, last_seen, host_identifier,
            folded_identifier, hostname, folded_hostname, platform, details)
        SELECT {hash}, n, 1, {now} - CASE n % 10 WHEN 1 THEN 864000000 ELSE 0 END, uuid, uuid, name, name,
            CASE WHEN n = 100000 THEN 'freebsd' WHEN n % 10 = 1 THEN 'darwin' ELSE 'linux' END,
            '{{"padding": "{details}"}}'
        FROM names;
        UPDATE dispatch_key_state SET revision = 100000;
        INSERT INTO dispatch_tags (tag, node_id) SELECT 'fleet', id FROM dispatch_nodes
            UNION ALL SELECT 'ring-' || (id % 4), id FROM dispatch_nodes
            UNION ALL SELECT 'site-' || (id % 50), id FROM dispatch_nodes
            UNION ALL SELECT 'last', max(id) FROM dispatch_nodes"#
    );
    database.execute(&statements).await;
    // As autovacuum leaves a table that seldom changes. That of the nodes never stays so.
    if !is_sqlite {
        database.execute("ALTER TABLE dispatch_nodes SET (autovacuum_enabled = off)").await;
        database.execute("VACUUM ANALYZE dispatch_tags").await;
    }
}
