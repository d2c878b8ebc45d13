//! A database that a release wrote must open, whole, in every later one.
//!
//! To keep a new release's, run this module with `DISPATCH_TEST_NEW_FIXTURE` set to the path of
//! its two files, less their extensions.

mod since_0_3;

use std::{env, fs, path::Path, time::Duration};

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{
    Enrollment, NewQuery, NodeId, NodeRegistry, Outcome, PageRequest, Queries, QueryState,
    QueryStore, Reported, Target,
};
use dispatch_tests::{ScratchDatabase, eventually, on_both_databases};

const ROWS: &str = r#"[{"z": "🦀", "a": "\u0000"}]"#;
const DETAILS: &str = r#"{"os_version": {"name": "Debian"}}"#;
const WEB: NodeId = NodeId::new(1);
const MAC: NodeId = NodeId::new(2);
const REMOVED: NodeId = NodeId::new(3);

on_both_databases!(
    the_database_of_each_release_opens_whole,
    a_database_of_this_version_opens_whole
);

async fn the_database_of_each_release_opens_whole(like: ScratchDatabase) {
    let fixtures = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures")).unwrap();
    let mut fixtures: Vec<_> = fixtures.map(|file| file.unwrap().path()).collect();
    fixtures.retain(|file| file.extension().is_some_and(|it| it == like.backup_extension()));
    assert!(!fixtures.is_empty());
    for fixture in fixtures {
        let release = fixture.file_stem().unwrap().to_str().unwrap();
        assert_whole(&ScratchDatabase::from_backup(&fixture), release).await;
    }
}

async fn a_database_of_this_version_opens_whole(database: ScratchDatabase) {
    fill(&database).await;
    if let Ok(path) = env::var("DISPATCH_TEST_NEW_FIXTURE") {
        database.back_up(&format!("{path}.{}", database.backup_extension())).await;
    }
    assert_whole(&database, env!("CARGO_PKG_VERSION")).await;
}

/// Puts a row in every table, and a query in every state.
async fn fill(database: &ScratchDatabase) {
    let store = database.store().await;
    let registry = NodeRegistry::start(store.clone()).await;
    let web = || Enrollment::new("id-web").hostname("Web-1").platform("linux").details(DETAILS);
    registry.enroll(web()).await.unwrap();
    registry.enroll(Enrollment::new("id-mac").platform("darwin")).await.unwrap();
    registry.enroll(Enrollment::new("id-removed")).await.unwrap();
    let key = registry.enroll(web()).await.unwrap().key().to_owned();
    registry.tag(WEB, "web").await.unwrap();

    let create = async |query, nodes: &[NodeId]| store.create(&query, nodes).await.unwrap();
    let completed = create(NewQuery::new("completed").created_by("ops"), &[MAC, REMOVED]).await;
    store.report(REMOVED, completed, Outcome::from_rows(ROWS).unwrap()).await.unwrap();
    store.report(MAC, completed, Outcome::from_error("no\0table")).await.unwrap();
    registry.remove(REMOVED).await.unwrap();
    store.cancel(create(NewQuery::new("cancelled"), &[WEB]).await).await.unwrap();
    create(NewQuery::new("expired").expires_in(Duration::from_millis(1)), &[MAC]).await;
    eventually("expiry", async || store.expire().await.unwrap() == 1).await;
    // A later test needs the key, of which the registry keeps only a hash.
    let running = create(NewQuery::new("running").created_by(key), &[WEB]).await;
    store.add_nodes(running, &[MAC]).await.unwrap();
    since_0_3::fill(&store, &registry).await;

    let run_until_2200 = "UPDATE dispatch_links SET expires_at = 7258118400000;
        UPDATE dispatch_queries SET (expires_at, ends_at) = (7258118400000, 7258118400000)
        WHERE sql_text IN ('running', 'rerun', 'standing');
        UPDATE dispatch_nodes SET contested_until = 7258118400000 WHERE contested_until > 0";
    database.execute(run_until_2200).await;
}

async fn assert_whole(database: &ScratchDatabase, release: &str) {
    let store = database.store().await;
    let all = PageRequest::new;
    let queries = store.queries(all()).await.unwrap().into_items();
    let (later, queries) = queries.split_at(queries.len() - 4);
    match release {
        "0.1.0" | "0.2.0" => assert!(later.is_empty(), "{later:?}"),
        _ => since_0_3::assert_whole(&store, later).await,
    }
    let summary = queries.iter().map(|query| {
        (query.sql(), query.state(), [query.expected(), query.succeeded(), query.failed()])
    });
    let expected = [
        ("running", QueryState::Running, [2, 0, 0]),
        ("expired", QueryState::Expired, [1, 0, 0]),
        ("cancelled", QueryState::Cancelled, [1, 0, 0]),
        ("completed", QueryState::Completed, [2, 1, 1]),
    ];
    assert_eq!(summary.collect::<Vec<_>>(), expected);
    let [running, expired, cancelled, completed] = queries else { unreachable!() };
    assert_eq!(completed.created_by(), Some("ops"));
    assert_eq!(completed.expires_at(), completed.created_at() + Duration::from_secs(86_400));
    for (query, nodes) in [(running, &[WEB, MAC][..]), (expired, &[MAC]), (cancelled, &[WEB])] {
        assert_eq!(store.unanswered(query.id(), all()).await.unwrap().items(), nodes);
    }
    let results = store.results(completed.id(), all()).await.unwrap().into_items();
    let results: Vec<_> = results.iter().map(|result| (result.node(), result.outcome())).collect();
    let (rows, error) = (Outcome::from_rows(ROWS).unwrap(), Outcome::from_error("no\0table"));
    assert_eq!(results, [(REMOVED, &rows), (MAC, &error)]);

    let registry = NodeRegistry::start(store.clone()).await;
    assert_eq!(registry.authenticate(running.created_by().unwrap()).await.unwrap(), Some(WEB));
    let [web, _, removed] = &registry.find(&[WEB, MAC, REMOVED]).await.unwrap()[..] else {
        panic!("a node is missing")
    };
    assert_eq!((web.host_identifier(), web.details(), web.enrollments()), ("id-web", DETAILS, 2));
    assert!(removed.is_removed());
    let target = Target::matching().hosts(["web-1"]).tags(["web"]).platforms(["linux"]);
    assert_eq!(registry.resolve(&target).await.unwrap(), [WEB]);
    assert!(registry.enroll(Enrollment::new("id-new")).await.unwrap().node() > REMOVED);

    let engine = Queries::start(MokaCache::new(), store).await;
    let new = engine.create(NewQuery::new("new"), &[WEB]).await.unwrap().id();
    let pending = engine.node_queries(WEB).await.unwrap();
    assert_eq!(pending.iter().map(|query| query.id()).collect::<Vec<_>>(), [running.id(), new]);
    assert_eq!(engine.report(WEB, running.id(), rows).await.unwrap(), Reported::Stored);
}
