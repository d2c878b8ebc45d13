//! Random `SELECT`s: each node's check-in gives that node's rows of the plain query, in its order.
//!
//! Each job records which node it is meant for, so no code of the store's decides what is right.

use std::fmt::Debug;

use dispatch_cache_null::NullCache;
use dispatch_queries::{ErrorKind, NodeIdType, Queries, ScanStore};
use dispatch_tests::{Application, in_each_application};
use fastrand::Rng;
use futures_util::future::try_join_all;
use sqlx::types::Uuid;

use super::{HOUR, says_nothing_is_pending};

in_each_application!(with_integer_ids, with_text_ids, with_uuids, with_ids_of_two_parts);

const SELECTS: usize = 14;

/// A job's id, and the number of the node that it is meant for.
type Job = (i64, i64);

struct Fleet<'a, Node> {
    /// The name and the type of each node column.
    columns: &'a [(&'a str, &'a str)],
    /// For each node, the ways in which SQL writes it, and in which it checks in.
    nodes: Vec<(Vec<String>, Vec<Node>)>,
    /// Ids that have no work, some of which the columns cannot hold.
    strangers: Vec<Node>,
}

fn node<Node>(values: &[&str], ids: impl Into<Vec<Node>>) -> (Vec<String>, Vec<Node>) {
    (values.iter().map(|value| (*value).to_owned()).collect(), ids.into())
}

fn any<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

async fn with_integer_ids(application: Application) {
    let nodes = [-1, 0, 7, 32_767].map(|id| node(&[&id.to_string()], [id])).into();
    let columns = &[("node", "SMALLINT")];
    compare(&application, 1, Fleet { columns, nodes, strangers: vec![8, 65_535, i64::MIN] }).await;

    let ids = [0, 1 << 63, 18_446_744_073_709_551_000, u64::MAX];
    let nodes = ids.map(|id| node(&[&format!("'{id}'")], [id])).into();
    let columns = &[("node", application.pick("", "NUMERIC(20)", "BIGINT UNSIGNED"))];
    let strangers = vec![u64::MAX - 1, (1 << 63) - 1];
    compare(&application, 2, Fleet { columns, nodes, strangers }).await;
}

async fn with_text_ids(application: Application) {
    let strings = |ids: &[&str]| ids.iter().map(|id| (*id).to_owned()).collect::<Vec<_>>();
    application.execute(application.pick("SELECT 1", "CREATE EXTENSION citext", "DO 0")).await;
    let strangers = strings(&["a", "日本", "a\0z", "' OR ''='"]);

    let any_case =
        application.pick("TEXT COLLATE NOCASE", "CITEXT", "CHAR(9) CHARACTER SET latin1");
    let nodes = vec![
        node(&["'ab'", "'AB'"], strings(&["Ab", "ab"])),
        node(&["'??'"], strings(&["??"])),
        node(&["'zü'", "'Zü'"], strings(&["Zü"])),
    ];
    let fleet = Fleet { columns: &[("node", any_case)], nodes, strangers: strangers.clone() };
    compare(&application, 3, fleet).await;

    let exact = application.pick("TEXT", "VARCHAR(9)", "VARCHAR(9) COLLATE utf8mb4_bin");
    let nodes =
        ["ab", "AB", "é", "😀"].map(|id| node(&[&format!("'{id}'")], strings(&[id]))).into();
    compare(&application, 4, Fleet { columns: &[("node", exact)], nodes, strangers }).await;
}

async fn with_uuids(application: Application) {
    let written = |id: Uuid| {
        let hex = id.simple();
        application.pick(format!("x'{hex}'"), format!("'{hex}'"), format!("x'{hex}'"))
    };
    let ids = [0x00, 0x27, 0xff].map(|byte| Uuid::from_bytes([byte; 16]));
    let nodes = ids.map(|id| node(&[&written(id)], [id])).into();
    let columns = &[("node", application.pick("BLOB", "UUID", "BINARY(16)"))];
    compare(&application, 5, Fleet { columns, nodes, strangers: vec![Uuid::from_u128(1)] }).await;
}

async fn with_ids_of_two_parts(application: Application) {
    application.execute(application.pick("SELECT 1", "CREATE EXTENSION citext", "DO 0")).await;
    let any_case = application.pick("TEXT COLLATE NOCASE", "CITEXT", "VARCHAR(9)");
    let columns = &[("tenant", any_case), ("node", "INTEGER")];
    let nodes = vec![
        node(&["'a', 1", "'A', 1"], [("a", 1), ("A", 1)]),
        node(&["'a', 2"], [("A", 2)]),
        node(&["'b', 1"], [("b", 1)]),
        node(&["'c', 3"], [("c", 3_u64)]),
    ];
    // The first two have each part in common with some node.
    let strangers = vec![("b", 2), ("a", 3), ("a\0z", 1), ("a", u64::MAX)];
    compare(&application, 6, Fleet { columns, nodes, strangers }).await;
}

async fn compare<Node: NodeIdType + Debug>(
    application: &Application,
    seed: u64,
    fleet: Fleet<'_, Node>,
) {
    let mut random = Rng::with_seed(seed);
    fill(application, &mut random, &fleet).await;
    let names: Vec<_> = fleet.columns.iter().map(|(name, _)| *name).collect();
    let mut ids = fleet.strangers.clone();
    let mut owners = vec![None; ids.len()];
    for (owner, (_, spellings)) in (0..).zip(&fleet.nodes) {
        ids.extend(spellings.iter().cloned());
        owners.resize(ids.len(), Some(owner));
    }

    let mut compared = 0;
    for _ in 0..SELECTS {
        let select = RandomSelect::new(&mut random, &names);
        let text = &select.text;
        let context = format!("{:?}, {ids:?}: {text}", fleet.columns);
        let plain = application.try_fetch::<Job>(text).await;
        let store = application.store::<Node, Job>(text, &names.join(", ")).await;
        let store = match store {
            Ok(store) => store,
            Err(error) if select.is_odd && error.kind() == ErrorKind::InvalidQuery => continue,
            Err(error) => panic!("{error}; {context}"),
        };

        let plain = plain.expect(&context);
        let of = |owner: &Option<i64>| {
            plain.iter().copied().filter(|job| Some(job.1) == *owner).collect::<Vec<_>>()
        };
        let mut owed: Vec<_> = owners.iter().map(of).collect();
        for mut got in check_ins(&store, &ids).await {
            if !select.is_ordered {
                got.iter_mut().chain(&mut owed).for_each(|jobs| jobs.sort());
            }
            assert_eq!(got, owed, "{context}");
        }
        if select.is_ordered {
            owed.iter_mut().for_each(|jobs| jobs.truncate(2));
            for got in check_ins(&store.limit_per_node(2), &ids).await {
                assert_eq!(got, owed, "with a limit; {context}");
            }
        }
        compared += usize::from(!plain.is_empty());
    }
    assert!(compared > SELECTS / 2, "only {compared} were compared");
}

/// The answers when every id is read, and when only those are that a sweep has listed.
async fn check_ins<Node: NodeIdType>(
    store: &ScanStore<Node, Job>,
    ids: &[Node],
) -> [Vec<Vec<Job>>; 2] {
    let uncached = Queries::builder(NullCache, store.clone()).database_timeout(HOUR);
    let uncached = uncached.without_repair().unwrap();
    let all = try_join_all(ids.iter().map(|id| uncached.node_queries(id.clone()))).await;

    let swept = Queries::builder(says_nothing_is_pending(), store.clone()).database_timeout(HOUR);
    let swept = swept.max_staleness(HOUR).heal_within(HOUR).start().await.unwrap();
    assert!(!swept.health().repair_overdue(), "the sweep failed");
    let listed = try_join_all(ids.iter().map(|id| swept.node_queries(id.clone()))).await;
    [all.unwrap(), listed.unwrap()]
}

async fn fill<Node>(application: &Application, random: &mut Rng, fleet: &Fleet<'_, Node>) {
    let columns: Vec<_> = fleet.columns.iter().map(|(name, of)| format!("{name} {of}")).collect();
    let names: Vec<_> = fleet.columns.iter().map(|(name, _)| *name).collect();
    // An enum sorts in the order of its declaration, and not as text.
    let kind = application.pick("TEXT", "TEXT", "ENUM('z', 'a', 'M')");
    let mut ids: Vec<_> = (1..=40).collect();
    random.shuffle(&mut ids);
    let mut jobs = vec![format!("(0, -1, 0, 'a', {})", vec!["NULL"; names.len()].join(", "))];
    for id in ids {
        let owner = random.usize(..fleet.nodes.len());
        let value = any(random, &fleet.nodes[owner].0);
        let priority = any(random, &["NULL", "-1", "0", "2", "10"]);
        let kind = any(random, &["z", "a", "M"]);
        jobs.push(format!("({id}, {owner}, {priority}, '{kind}', {value})"));
    }
    let statements = format!(
        "DROP VIEW IF EXISTS newest_first; DROP VIEW IF EXISTS open_jobs;
        DROP TABLE IF EXISTS jobs; DROP TABLE IF EXISTS notes;
        CREATE TABLE jobs (id BIGINT PRIMARY KEY, owner BIGINT, priority INTEGER, kind {kind}, {});
        CREATE INDEX by_node ON jobs ({});
        INSERT INTO jobs VALUES {};
        CREATE TABLE notes (job BIGINT);
        INSERT INTO notes SELECT id FROM jobs WHERE id % 3 > 0;
        CREATE VIEW open_jobs AS SELECT * FROM jobs WHERE id % 5 > 0;
        CREATE VIEW newest_first AS SELECT * FROM open_jobs ORDER BY id DESC",
        columns.join(", "),
        names.join(", "),
        jobs.join(", "),
    );
    application.execute(&statements).await;
}

struct RandomSelect {
    text: String,
    /// Whether its rows have one right order.
    is_ordered: bool,
    /// Whether a database or the store may refuse it.
    is_odd: bool,
}

impl RandomSelect {
    fn new(random: &mut Rng, node_columns: &[&str]) -> Self {
        let node = node_columns.join(", ");
        let j_node = format!("j.{}", node_columns.join(", j."));
        let numbered = format!("row_number() OVER (PARTITION BY {node} ORDER BY id)");
        let with = "WITH due AS (SELECT * FROM jobs WHERE id > 4) ";
        let (with, from) = any(
            random,
            &[
                ("", "jobs j".to_owned()),
                ("", "open_jobs AS j".to_owned()),
                ("", "newest_first j".to_owned()),
                ("", "notes n JOIN jobs j ON n.job = j.id".to_owned()),
                ("", "jobs j LEFT JOIN notes n ON n.job = j.id".to_owned()),
                (
                    "",
                    "(SELECT * FROM jobs WHERE id < 9 UNION SELECT * FROM open_jobs) j".to_owned(),
                ),
                (
                    "",
                    format!(
                        "(SELECT * FROM (SELECT jobs.*, {numbered} nth FROM jobs) t WHERE nth < 5) j"
                    ),
                ),
                (with, "due j".to_owned()),
            ],
        );
        let filter = any(
            random,
            &[
                "",
                "WHERE j.priority > 0 OR j.kind = 'z' -- LIMIT 1\n",
                "WHERE NOT EXISTS (SELECT 1 FROM notes WHERE notes.job = j.id + 1 LIMIT 1)",
                "WHERE j.id > (SELECT k.id FROM jobs k WHERE k.owner = j.owner ORDER BY k.id LIMIT 1)",
            ],
        );

        // Here the alias `priority` hides a column of that name, and has the opposite order.
        let list = format!("j.id, j.owner, {j_node}, -j.priority AS priority, j.id % 4 AS lane");
        let rows = format!("{list} FROM {from} {filter}");
        let returned = ["priority", "lane", "(priority)"];
        let computed = ["j.priority", "j.kind", "lower(j.kind)", "j.id % 3", "j.priority IS NULL"];
        let (body, terms) = match random.usize(..7) {
            0 => (format!("SELECT DISTINCT {rows}"), [&returned[..], &["j.owner"]].concat()),
            1 => {
                let others = format!("SELECT id + 99, owner, {node}, priority, 0 FROM open_jobs");
                let union = any(random, &["UNION", "UNION ALL"]);
                (format!("SELECT {rows} {union} {others}"), returned[..2].to_vec())
            }
            2 => {
                let list = format!("min(j.id) AS id, min(j.owner) AS owner, {j_node}");
                let groups = format!("{list} FROM {from} {filter} GROUP BY {j_node}, j.kind");
                (format!("SELECT {groups}"), vec!["count(*)", "j.kind", "max(j.priority)"])
            }
            3 => {
                let nth = format!("row_number() OVER (PARTITION BY {j_node} ORDER BY j.id) AS nth");
                (format!("SELECT {list}, {nth} FROM {from} {filter}"), vec!["nth", "j.kind"])
            }
            _ => {
                let with_aliases = ["priority + 0", "-lane"];
                (format!("SELECT {rows}"), [&returned[..], &computed, &with_aliases].concat())
            }
        };

        let reads_ordered_view = from.starts_with("newest_first");
        if random.usize(..5) == 0 {
            let is_ordered =
                reads_ordered_view && body == format!("SELECT {rows}") && filter.is_empty();
            return Self { text: format!("{with}{body}"), is_ordered, is_odd: reads_ordered_view };
        }
        let mut order = Vec::new();
        for _ in 0..random.usize(..3) {
            order.push(format!("{}{}", any(random, &terms), any(random, &["", " DESC"])));
        }
        order.push(any(random, &["1", "1 DESC"]).to_owned());
        let order = order.join(", ");
        let is_odd = order.contains("-lane");
        Self { text: format!("{with}{body} ORDER BY {order}"), is_ordered: true, is_odd }
    }
}
