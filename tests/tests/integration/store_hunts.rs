//! A query's record, finding queries, a node's history, and counting results.

use dispatch_queries::{
    CountBy, Counts, Enrollment, ErrorKind, NewQuery, NodeId, NodeRegistry, Outcome, PageRequest,
    QueryFilter, QueryId, QueryStore, Scope, SqlStore,
};
use dispatch_tests::{ScratchDatabase, on_both_databases};

on_both_databases! {
    a_query_is_found_by_its_record_and_its_nodes,
    a_count_accounts_for_every_node,
    past_the_limit_counts_stay_exact,
}

fn nodes(ids: impl IntoIterator<Item = i64>) -> Vec<NodeId> {
    ids.into_iter().map(NodeId::new).collect()
}

/// Enrols nodes 1, 2 and so on, each with one tag.
async fn enroll(store: &SqlStore, tags: &[&str]) {
    let registry = NodeRegistry::start(store.clone()).await;
    for (number, &tag) in tags.iter().enumerate() {
        registry.enroll(Enrollment::new(number.to_string()).tags([tag])).await.unwrap();
    }
}

/// A query for `expected` nodes, of which the first answer with these rows, or else this error.
async fn answered(store: &SqlStore, expected: i64, answers: &[&str]) -> QueryId {
    let id = store.create(&NewQuery::new("SELECT 1"), &nodes(1..=expected)).await.unwrap();
    for (node, &answer) in (1..).zip(answers) {
        let outcome = Outcome::from_rows(answer).unwrap_or_else(|_| Outcome::from_error(answer));
        store.report(NodeId::new(node), id, outcome).await.unwrap();
    }
    id
}

async fn a_query_is_found_by_its_record_and_its_nodes(database: ScratchDatabase) {
    let store = database.store().await;
    enroll(&store, &["red", "blue", "green"]).await;
    let target = r#"{"tag_list": ["Red", "blue"]}"#;
    let hunt = NewQuery::new("SELECT * FROM file WHERE path LIKE '100%'").named("Log4j");
    let hunt = store.create(&hunt.targeted_as(target), &nodes([1, 2])).await.unwrap();
    let again = NewQuery::new(r"SELECT 'a\b', a_c").named("ÜBER ΟΔΟΣ").rerun_of(hunt);
    let again = store.create(&again, &nodes([2])).await.unwrap();
    let plain = store.create(&NewQuery::new("SELECT abc, 1000"), &nodes([2, 3])).await.unwrap();
    for node in nodes([1, 2]) {
        store.report(node, hunt, Outcome::from_error(format!("on {node}"))).await.unwrap();
    }
    store.cancel(again).await.unwrap();

    let status = store.status(hunt).await.unwrap();
    assert_eq!((status.name(), status.target()), (Some("Log4j"), Some(target)));
    assert_eq!(status.reruns(), [again]);
    assert_eq!(store.status(again).await.unwrap().rerun_of(), Some(hunt));

    let any = QueryFilter::new;
    for (filter, expected) in [
        (any(), vec![plain, again, hunt]),
        (any().containing(" LOG4J "), vec![hunt]),
        (any().containing("from FILE"), vec![hunt]),
        (any().containing("100%"), vec![hunt]),
        (any().containing("a_c"), vec![again]),
        (any().containing(r"'a\b"), vec![again]),
        (any().containing("über οδος"), vec![again]),
        (any().containing("' OR 1=1 --"), vec![]),
        (any().reruns_of(hunt), vec![again]),
        (any().reruns_of(hunt).containing("log4j"), vec![]),
    ] {
        let mut found = Vec::new();
        let mut request = Some(PageRequest::new().limit(1));
        while let Some(this) = request {
            let page = store.find_queries(&filter, this.clone()).await.unwrap();
            found.extend(page.items().iter().map(|query| query.id()));
            request = page.next().map(|next| this.after(Some(next)));
        }
        assert_eq!(found, expected, "{filter:?}");
    }
    for (tags, expected) in [
        (&["Red"][..], vec![hunt]),
        (&["blue"], vec![plain, again, hunt]),
        (&["green", "none"], vec![plain]),
    ] {
        let team = store.within(&Scope::tags(tags).unwrap());
        let page = team.queries(PageRequest::new()).await.unwrap();
        assert_eq!(Vec::from_iter(page.items().iter().map(|query| query.id())), expected);
    }
    for text in [" ", "a\0", &"a".repeat(1_025)] {
        let refused = store.find_queries(&any().containing(text), PageRequest::new()).await;
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    for bad in [NewQuery::new("a").named(" "), NewQuery::new("a").targeted_as("[]")] {
        assert_eq!(bad.validate().unwrap_err().kind(), ErrorKind::InvalidQuery);
    }

    let history =
        async |node, request| store.node_history(NodeId::new(node), request).await.unwrap();
    let first = history(2, PageRequest::new().limit(2)).await;
    let second = history(2, PageRequest::new().after(first.next())).await;
    let asked = first.items().iter().chain(second.items());
    let asked: Vec<_> =
        asked.map(|it| (it.query().id(), it.outcome().and_then(Outcome::error))).collect();
    assert_eq!(asked, [(plain, None), (again, None), (hunt, Some("on 2"))]);
    assert_eq!(history(1, PageRequest::new()).await.items().len(), 1);
    assert!(history(4, PageRequest::new()).await.items().is_empty());
}

/// Each value's text, nodes and rows.
fn values(counts: &Counts) -> Vec<(String, u64, u64)> {
    counts.values().iter().map(|it| (it.values().join("|"), it.nodes(), it.rows())).collect()
}

/// Counted, unanswered, failed, no rows, no column and truncated.
fn coverage(counts: &Counts) -> [u64; 6] {
    let it = counts.coverage();
    [it.counted, it.unanswered, it.failed, it.no_rows, it.no_column, it.truncated]
}

async fn a_count_accounts_for_every_node(database: ScratchDatabase) {
    let store = database.store().await;
    enroll(&store, &["red", "blue", "red", "blue", "blue", "blue", "red"]).await;
    let answers = [
        r#"[{"a": "x", "b": "yz"}, {"b": "yz", "a": "x"}, {"a": "xy", "b": "z"}]"#,
        r#"[{"\u0061": "\u0078", "b": "yz"}, {"a": 1, "b": null}, {"a": "\ud800", "b": "\u0000"}]"#,
        r#"[{"a": "1", "b": ""}]"#,
        " [ ] ",
        "no such table",
        r#"[{"a": "x", "c": ""}, {"a": "1", "b": ""}, {}]"#,
    ];
    let id = answered(&store, 7, &answers).await;

    let by = CountBy::columns(["a", "b"]);
    let counts = store.count_by(id, &by).await.unwrap();
    let expected = [("1|", 3, 3), ("x|yz", 2, 3), ("\"\\ud800\"|\0", 1, 1), ("xy|z", 1, 1)];
    assert_eq!(values(&counts), expected.map(|(text, nodes, rows)| (text.to_owned(), nodes, rows)));
    assert_eq!(coverage(&counts), [3, 1, 1, 1, 1, 0]);
    assert_eq!(counts.rows_not_counted(), 2);
    assert_eq!(counts.columns_seen(), ["a", "b", "c"]);
    assert_eq!(counts.values()[0].first_nodes(), nodes([2, 3, 6]));

    let red = store.within(&Scope::tags(["RED"]).unwrap());
    let counts = red.count_by(id, &by).await.unwrap();
    assert_eq!((values(&counts)[0].1, coverage(&counts)), (1, [2, 1, 0, 0, 0, 0]));
    assert_eq!(counts.rows_not_counted(), 0);

    let holders = async |store: &SqlStore, request| {
        store.nodes_with_values(id, &by, &["x", "yz"], request).await.unwrap()
    };
    let first = holders(&store, PageRequest::new().limit(1)).await;
    let second = holders(&store, PageRequest::new().after(first.next())).await;
    let found = first.items().iter().chain(second.items()).map(|it| (it.node().get(), it.rows()));
    assert_eq!((found.collect(), second.next()), (vec![(1, 2), (2, 1)], None));
    assert_eq!(holders(&red, PageRequest::new()).await.items(), first.items());

    for columns in [&[][..], &[" "], &["a", "a"]] {
        let refused = store.count_by(id, &CountBy::columns(columns.iter().copied())).await;
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    let missing = store.count_by(QueryId::unique(), &by).await;
    assert_eq!(missing.unwrap_err().kind(), ErrorKind::NotFound);
}

async fn past_the_limit_counts_stay_exact(database: ScratchDatabase) {
    let store = database.store().await;
    let by = CountBy::columns(["v"]);
    let row = |value: &str| format!(r#"{{"v":"{value}"}}"#);
    let many: Vec<_> = (0..CountBy::MAX_VALUES).map(|value| row(&value.to_string())).collect();
    let many = format!("[{}]", many.join(","));
    let one_more = format!("[{},{}]", row("new"), row("7"));
    let counts = store.count_by(answered(&store, 2, &[&many, &one_more]).await, &by).await.unwrap();
    assert_eq!((counts.values().len(), coverage(&counts)), (100_000, [1, 0, 0, 0, 0, 1]));
    assert_eq!(values(&counts)[0], ("7".to_owned(), 2, 2));
    assert_eq!(counts.rows_not_counted(), 1);

    // These are also too large to be read in one statement.
    let long =
        |letter: &str| format!("[{}]", row(&letter.repeat(CountBy::MAX_VALUE_BYTES / 2 + 1)));
    let id = answered(&store, 3, &[&long("a"), &long("b"), &one_more]).await;
    let counts = store.count_by(id, &by).await.unwrap();
    assert_eq!((counts.values().len(), coverage(&counts)), (3, [2, 0, 0, 0, 0, 1]));
}
