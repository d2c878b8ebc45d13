//! Ids of each kind, in columns of each kind. The database says which ids are one node.

use std::{fmt::Debug, sync::Arc};

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{NodeId, NodeIdType};
use dispatch_tests::{Application, in_each_application};
use futures_util::{FutureExt, future::try_join_all};
use sqlx::types::Uuid;

use super::{HOUR, PENDING, Rig, create_jobs};
use crate::log::Log;

in_each_application!(
    integers_of_any_width_and_sign,
    uuids_however_they_are_stored,
    text_is_one_node_where_the_collation_says_so,
    text_is_only_ever_text,
);

/// One node: as SQL for the column's value, and as each id that must get its work.
type Spelled<'a, Node> = (&'a str, Vec<Node>);

/// Holds Fresh and Bounded to every id of these nodes, while the ids of `others` get nothing.
async fn delivers<Node: NodeIdType + Debug>(
    application: &Application,
    node_type: &str,
    nodes: &[Spelled<'_, Node>],
    others: &[Node],
) {
    create_jobs(application, node_type).await;
    let rig = Rig::<Node>::start(application, PENDING).await;
    // The others come first, so that a marker which they shared would hide work.
    let mut ids = others.to_vec();
    let mut owed = vec![vec![]; others.len()];
    let mut rows = vec!["(-1, NULL)".to_owned()];
    for (job, (value, spellings)) in (0..).zip(nodes) {
        rows.push(format!("({job}, {value})"));
        ids.extend(spellings.iter().cloned());
        owed.resize(ids.len(), vec![job]);
    }
    let nothing = vec![Vec::<i64>::new(); ids.len()];
    let context = format!("{node_type}: {ids:?}");
    let hide_work = async || {
        application.execute("DELETE FROM jobs").await;
        assert_eq!(rig.jobs_of_each(&ids).await, nothing, "{context}");
        // Of the ids that share an entry, only one had its lease.
        rig.jobs_of_each(&ids).await;
        application.execute(&format!("INSERT INTO jobs VALUES {}", rows.join(", "))).await;
        assert_eq!(rig.jobs_of_each(&ids).await, nothing, "no marker; {context}");
    };

    hide_work().await;
    rig.scan().await;
    rig.jobs_of_each(others).await;
    assert_eq!(rig.jobs_of_each(&ids).await, owed, "after a scan; {context}");

    // A writer that has never seen these ids, and knows each node by only one of them.
    let writer = application.store(PENDING, "node").await.unwrap();
    let writer = Rig::<Node>::on(rig.queries().cache(), writer).await;
    hide_work().await;
    let written: Vec<_> = nodes.iter().map(|(_, ids)| ids.last().unwrap().clone()).collect();
    assert!(writer.queries().invalidate(&written).await);
    assert_eq!(rig.jobs_of_each(&ids).await, owed, "after invalidate; {context}");

    // A waiter is woken by an invalidation of any of its node's ids.
    hide_work().await;
    let queries = rig.queries();
    let waiters = ids[others.len()..].iter().map(|id| queries.wait_for_work(id.clone(), HOUR));
    let mut waiters = std::pin::pin!(try_join_all(waiters));
    assert!(waiters.as_mut().now_or_never().is_none(), "{context}");
    rig.queries().invalidate(&written).await;
    let woken = tokio::time::timeout(HOUR / 60, waiters).await.expect(&context).unwrap();
    let jobs = woken.into_iter().map(|rows| rows.into_iter().map(|(job,)| job).collect::<Vec<_>>());
    assert_eq!(jobs.collect::<Vec<_>>(), owed[others.len()..], "after waiting; {context}");
}

async fn integers_of_any_width_and_sign(application: Application) {
    // The last two are equal as floating-point numbers.
    let wide = [
        ("-9223372036854775808", vec![i64::MIN]),
        ("-1", vec![-1]),
        ("0", vec![0]),
        ("9223372036854775806", vec![i64::MAX - 1]),
        ("9223372036854775807", vec![i64::MAX]),
    ];
    delivers(&application, "BIGINT", &wide, &[1, i64::MAX - 2]).await;
    delivers(&application, "SMALLINT", &wide[1..3], &[65_535, 1 << 32, i64::MIN]).await;
    delivers(&application, "INTEGER", &[("-128", vec![i8::MIN])], &[0]).await;
    delivers(&application, "INTEGER", &[("7", vec![NodeId::new(7)])], &[]).await;
    delivers(&application, "BIGINT", &[("7", vec![7_u64])], &[u64::MAX]).await;
    delivers(&application, "DECIMAL(12, 2)", &[("7", vec![7_u32]), ("10", vec![10])], &[1]).await;

    let unsigned = [
        ("'0'", vec![0]),
        ("'18446744073709551000'", vec![18_446_744_073_709_551_000]),
        ("'18446744073709551614'", vec![u64::MAX - 1]),
        ("'18446744073709551615'", vec![u64::MAX]),
    ];
    let node_type = application.pick("", "NUMERIC(20)", "BIGINT UNSIGNED");
    delivers(&application, node_type, &unsigned, &[u64::MAX - 2]).await;
    delivers(&application, node_type, &[("0", vec![0_i32])], &[-1]).await;
}

async fn uuids_however_they_are_stored(application: Application) {
    let ids = [0xa1, 0xb2, 0xc3, 0xd4, 0xe5].map(|byte| Uuid::from_bytes([byte; 16]));
    let [a, b, c, d, idle] = ids;
    let forms =
        [format!("{a}"), format!("{b:X}"), format!("{}", c.simple()), format!("{:X}", d.simple())];
    let texts = forms.map(|text| format!("'{text}'"));
    let (before, after) = application.pick(("x'", "'"), (r"'\x", "'"), ("x'", "'"));
    let bytes = [a, b, c, d].map(|id| format!("{before}{}{after}", id.simple()));
    let binary = application.pick("BLOB", "BYTEA", "BINARY(16)");
    let native = application.pick(true, true, application.is_mariadb().await);
    let native = if native { "UUID" } else { "CHAR(36) CHARACTER SET ascii" };
    for (node_type, values) in
        [(native, &texts), ("TEXT", &texts), ("CHAR(40)", &texts), (binary, &bytes)]
    {
        let nodes: Vec<_> =
            values.iter().zip(ids).map(|(value, id)| (&**value, vec![id])).collect();
        delivers(&application, node_type, &nodes, &[idle, Uuid::nil()]).await;
    }
}

fn strings(ids: &[&str]) -> Vec<String> {
    ids.iter().map(|id| (*id).to_owned()).collect()
}

async fn text_is_one_node_where_the_collation_says_so(application: Application) {
    type Case<'a> = (&'a str, &'a [(&'a str, &'a [&'a str])], &'a [&'a str]);
    let exact: &[(&str, &[&str])] = &[("'ab'", &["ab"]), ("'AB'", &["AB"]), ("'é '", &["é "])];
    let sqlite: &[Case] = &[
        ("TEXT", exact, &["Ab", "ab ", "é"]),
        ("TEXT", &[("'007'", &["007"]), ("x'6162'", &["ab"])], &["7"]),
        ("TEXT COLLATE NOCASE", &[("'Ab'", &["ab", "AB"]), ("'É'", &["É"])], &["ab ", "é"]),
        ("TEXT COLLATE RTRIM", &[("'ab '", &["ab", "ab  "])], &["AB", " ab"]),
        // A type that SQLite does not know turns numerals into numbers.
        (
            "STRING",
            &[("'007'", &["7", "7.0", "007"]), ("'1.50'", &["1.5", "15e-1"]), ("'x'", &["x"])],
            &["inf"],
        ),
        ("", &[("7", &["7"]), ("'007'", &["007"]), ("x'6162'", &["ab"])], &["07"]),
    ];
    let postgres: &[Case] = &[
        ("TEXT", exact, &["Ab", "ab ", "é", "ab\0"]),
        ("BYTEA", exact, &["Ab", "ab ", "ab\0"]),
        ("short_name", &[("'ab'", &["ab"])], &["", "abc", "AB"]),
        ("CHAR(4)", &[("'ab'", &["ab", "ab      "]), ("'abcd'", &["abcd"])], &["a", "abcde"]),
        ("CITEXT", &[("'Ab'", &["ab", "AB"]), ("'b'", &["B"]), ("'C'", &["c"])], &["ab ", "a\0"]),
        (
            "TEXT COLLATE loose",
            &[("'José'", &["jose", "JOSE\u{301}"]), ("'ß'", &["ß", "SS"]), ("'z'", &["Z"])],
            &["jose "],
        ),
        ("CHAR(6) COLLATE loose", &[("'José'", &["jose ", "JOSE"])], &["jos"]),
    ];
    let both: &[Case] = &[
        (
            "VARCHAR(9) COLLATE utf8mb4_general_ci",
            &[("'José'", &["jose", "JOSE  ", "josè"]), ("'ß'", &["S"]), ("''", &["", " "])],
            &["ss", " jose"],
        ),
        ("CHAR(9) COLLATE utf8mb4_unicode_ci", &[("'ß'", &["ss\u{a0}", "s\u{200b}S"])], &["s"]),
        ("VARCHAR(9) COLLATE utf8mb4_bin", &[("'ab '", &["ab", "ab  "])], &["AB"]),
        ("VARCHAR(9) CHARACTER SET utf16", &[("'Ab'", &["ab", "AB "])], &["a"]),
        ("ENUM('b', 'a')", &[("'a'", &["A"]), ("'b'", &["b"])], &["1", ""]),
        ("VARBINARY(9)", exact, &["Ab", "ab ", "ab\0"]),
        (
            "VARCHAR(9) CHARACTER SET latin1",
            &[("'Ü'", &["y", "ü"]), ("'??'", &["??"])],
            &["u", "日本"],
        ),
    ];
    let mariadb: &[Case] = &[
        ("TEXT COLLATE utf8mb4_uca1400_as_ci", &[("'É '", &["é", "E\u{301}  "])], &["e"]),
        ("VARCHAR(9) COLLATE utf8mb4_nopad_bin", exact, &["Ab", "ab ", "é"]),
    ];
    let mysql: &[Case] = &[
        ("VARCHAR(9)", &[("'José'", &["jose", "JOSÈ"]), ("'ß'", &["ss"])], &["jose ", "s"]),
        ("VARCHAR(9) COLLATE utf8mb4_0900_bin", exact, &["Ab", "ab ", "é"]),
    ];
    let mysql = [both, if application.is_mariadb().await { mariadb } else { mysql }].concat();
    let set_up = "CREATE EXTENSION citext;
        CREATE DOMAIN short_name AS VARCHAR(2) CHECK (VALUE <> '');
        CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)";
    application.execute(application.pick("SELECT 1", set_up, "SELECT 1")).await;
    for (node_type, nodes, others) in application.pick(sqlite, postgres, &mysql) {
        let nodes: Vec<_> = nodes.iter().map(|(value, ids)| (*value, strings(ids))).collect();
        delivers(&application, node_type, &nodes, &strings(others)).await;
    }
}

async fn text_is_only_ever_text(application: Application) {
    let long = "x".repeat(900);
    let long_value = format!("'{long}'");
    let nodes = [("'it''s'", "it's"), ("'%'", "%"), ("'$1 ?'", "$1 ?"), (&long_value, &long)];
    let nodes = nodes.map(|(value, id)| (value, strings(&[id])));
    let others = strings(&["' OR ''='", "\\", "_", "NULL", &long[1..]]);
    delivers(&application, "TEXT", &nodes, &others).await;
}

#[tokio::test]
async fn sqlite_matches_an_integer_of_any_storage_class() {
    let nodes = [("7", vec![7]), ("8.0", vec![8]), ("'9'", vec![9]), ("10", vec![10])];
    delivers::<i32>(&Application::sqlite().await, "", &nodes, &[0]).await;
}

#[tokio::test]
async fn a_row_that_no_check_in_can_ask_for_is_warned_of() {
    async fn warns<Node: NodeIdType>(value: &str) -> bool {
        let (application, log) = (Application::sqlite().await, Log::capture());
        create_jobs(&application, "").await;
        application.execute(&format!("INSERT INTO jobs VALUES (1, {value})")).await;
        Rig::<Node>::start(&application, PENDING).await.scan().await;
        log.text().contains("in a form that no check-in asks for")
    }
    let uuid = Uuid::from_bytes([0xab; 16]);
    assert!(warns::<Uuid>(&format!("'{}'", uuid.braced())).await);
    assert!(warns::<Uuid>("'a name'").await);
    assert!(warns::<u8>("256").await && warns::<u8>("'007'").await && warns::<u8>("1.5").await);
    assert!(!warns::<Uuid>(&format!("'{uuid}'")).await && !warns::<u8>("NULL").await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_scan_forgets_what_was_learnt_of_a_collation_that_has_changed() {
    let application = Application::postgres().await;
    let collation = |locale| {
        format!(
            "CREATE COLLATION loose (provider = icu, locale = '{locale}', deterministic = false)"
        )
    };
    application.execute(&collation("und-u-ks-level1")).await;
    create_jobs(&application, "TEXT COLLATE loose").await;
    let store = application.store(PENDING, "node").await.unwrap();
    let rig = Rig::<String>::on(&Arc::new(MokaCache::new()), store).await;
    assert_eq!(rig.jobs("ab").await, [0; 0]);

    application.execute("DROP TABLE jobs; DROP COLLATION loose").await;
    application.execute(&collation("und-u-ks-level2")).await;
    create_jobs(&application, "TEXT COLLATE loose").await;
    application.execute("INSERT INTO jobs VALUES (1, 'ab')").await;
    rig.scan().await;
    assert_eq!(rig.jobs("ab").await, [1]);
}
