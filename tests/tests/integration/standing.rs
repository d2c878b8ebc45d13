//! Standing queries reach each node that comes to match, once, whichever instance changed it.

use std::time::Duration;

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{
    Enrolled, Enrollment, ErrorKind, NewQuery, NodeId, NodeRegistry, Outcome, PendingWork, Queries,
    QueryId, QueryState, SqlStore, StandingQueries, Target, tables::Tables,
};
use dispatch_tests::{ScratchDatabase, eventually, on_both_databases};
use futures_util::future::join_all;
use tokio::time::{advance, pause, resume};

on_both_databases! {
    each_node_that_comes_to_match_gets_it_once,
    no_race_with_a_create_loses_or_doubles_a_node,
    it_ends_only_when_it_expires_or_is_cancelled,
    a_stored_target_is_served_after_a_restart_and_a_restore,
}

const HOUR: Duration = Duration::from_secs(3600);

/// The engine has connections of its own, so its statements can be told from the registry's.
struct Instance {
    queries: Queries<MokaCache, SqlStore>,
    registry_store: SqlStore,
    registry: NodeRegistry,
    standing: StandingQueries<MokaCache>,
}

impl Instance {
    async fn start(database: &ScratchDatabase) -> Self {
        let queries = Queries::without_repair(MokaCache::new(), database.store().await);
        let registry_store = database.store().await;
        let quick = NodeRegistry::builder(registry_store.clone());
        let registry = quick.max_staleness(Duration::from_millis(250)).start().await.unwrap();
        let standing = StandingQueries::start(queries.clone(), registry.clone());
        Self { queries, registry_store, registry, standing }
    }

    async fn stand(&self, target: Target) -> QueryId {
        self.standing.create(NewQuery::new("SELECT 1"), &target).await.unwrap().id()
    }

    async fn enroll(&self, name: &str, platform: &str, tags: &[&str]) -> Enrolled {
        let enrollment = Enrollment::new(name).platform(platform).tags(tags.iter().copied());
        self.registry.enroll(enrollment).await.unwrap()
    }

    async fn answer(&self, node: NodeId, id: QueryId) {
        self.queries.report(node, id, Outcome::from_rows("[]").unwrap()).await.unwrap();
    }

    async fn state(&self, id: QueryId) -> QueryState {
        self.queries.store().status(id).await.unwrap().state()
    }

    /// Waits for the query to have just these targets, and to count each once.
    async fn reaches(&self, id: QueryId, expected: &[i64]) {
        let store = self.queries.store();
        eventually(&format!("the targets {expected:?}"), async || {
            let targets = store.targets(id).await.unwrap();
            targets.iter().map(|target| target.node().get()).eq(expected.iter().copied())
        })
        .await;
        assert_eq!(store.status(id).await.unwrap().expected(), expected.len() as u64);
    }
}

async fn each_node_that_comes_to_match_gets_it_once(database: ScratchDatabase) {
    let [here, there] = [Instance::start(&database).await, Instance::start(&database).await];
    let any = Target::matching;
    let web = here.stand(any().tags(["web"]).not_tags(["fragile"])).await;
    let both = here.stand(any().all_tags(["web", "prod"])).await;
    let macs = here.stand(any().platforms(["macos"])).await;
    let named = here.stand(any().hosts(["Later"])).await;
    let team = here.stand(Target::all().tags(["prod"])).await;
    assert_eq!(here.state(web).await, QueryState::Running);

    let first = there.enroll("a", "linux", &["web"]).await.node();
    there.enroll("b", "linux", &["web", "fragile"]).await;
    let third = there.enroll("c", "linux", &[]).await.node();
    here.reaches(web, &[1]).await;
    here.answer(first, web).await;
    assert_eq!(here.state(web).await, QueryState::Running);

    // The cache has a marker for it by now.
    assert!(here.queries.node_queries(third).await.unwrap().is_empty());
    there.registry.retag(&[third], &["web", "prod"], &[]).await.unwrap();
    there.registry.untag(first, "web").await.unwrap();
    eventually("its queries", async || here.queries.node_queries(third).await.unwrap().len() == 3)
        .await;

    there.registry.tag(first, "web").await.unwrap();
    there.registry.untag(NodeId::new(2), "fragile").await.unwrap();
    there.enroll("b", "darwin", &["web"]).await;
    here.reaches(macs, &[2]).await;
    let renamed = r#"{"system_info": {"hostname": "later"}}"#;
    there.registry.refresh_details(NodeId::new(2), renamed).unwrap();
    there.registry.flush().await.unwrap();
    for (id, nodes) in
        [(macs, &[2][..]), (named, &[2]), (web, &[1, 2, 3]), (both, &[3]), (team, &[3])]
    {
        here.reaches(id, nodes).await;
    }
    assert!(there.queries.store().pending(first).await.unwrap().is_empty());

    // At rest it sends nothing, however often the registry looks.
    eventually("a rest", async || {
        let before = here.queries.store().statements();
        let looks = here.registry_store.statements() + 8;
        eventually("looks", async || here.registry_store.statements() >= looks).await;
        here.queries.store().statements() == before
    })
    .await;
}

async fn no_race_with_a_create_loses_or_doubles_a_node(database: ScratchDatabase) {
    let [here, there] = [Instance::start(&database).await, Instance::start(&database).await];
    let web = Target::matching().tags(["web"]);
    let join = async |number: i64| {
        let tags: &[_] = if number % 2 == 0 { &["web"] } else { &[] };
        let node = there.enroll(&number.to_string(), "linux", tags).await.node();
        there.registry.tag(node, "web").await.unwrap();
    };
    let creates = join_all((0..5).map(|_| here.stand(web.clone())));
    let (ids, _) = tokio::join!(creates, join_all((0..20).map(join)));
    let all: Vec<_> = (1..=20).collect();
    for id in ids {
        here.reaches(id, &all).await;
    }

    // Its nodes were chosen before any of them enrolled, and nothing changes after its commit.
    let id = QueryId::unique();
    let tables = Tables::of(here.queries.store());
    let transaction = tables.begin().await.unwrap();
    let query = NewQuery::new("SELECT 1");
    here.standing.create_and_commit(transaction, id, &query, &web, &[]).await.unwrap();
    drop(here);
    there.reaches(id, &all).await;
}

async fn it_ends_only_when_it_expires_or_is_cancelled(database: ScratchDatabase) {
    let instance = Instance::start(&database).await;
    let store = instance.queries.store();
    let node = instance.enroll("a", "linux", &[]).await.node();
    let mut ids = Vec::new();
    for _ in 0..4 {
        ids.push(instance.stand(Target::all()).await);
    }
    let [answered, silent, cancelled, running] = ids[..] else { unreachable!() };
    let empty = instance.stand(Target::matching().tags(["late"])).await;
    for id in [answered, cancelled, running] {
        instance.answer(node, id).await;
    }
    assert_eq!(store.purge(Duration::ZERO).await.unwrap(), 0);

    assert_eq!(store.cancel(cancelled).await.unwrap().state(), QueryState::Cancelled);
    let run_out = "UPDATE dispatch_queries SET expires_at = 1, ends_at = 1";
    database.execute(&format!("{run_out} WHERE id IN ('{answered}', '{silent}', '{empty}')")).await;
    instance.enroll("b", "linux", &["late"]).await;
    instance.reaches(running, &[1, 2]).await;
    store.expire().await.unwrap();
    for (id, state, nodes) in [
        (answered, QueryState::Completed, &[1][..]),
        (silent, QueryState::Expired, &[1]),
        (cancelled, QueryState::Cancelled, &[1]),
        (empty, QueryState::Expired, &[]),
    ] {
        assert_eq!(instance.state(id).await, state);
        instance.reaches(id, nodes).await;
    }
    assert_eq!(store.purge(Duration::ZERO).await.unwrap(), 4);
    assert_eq!(database.number("SELECT count(*) FROM dispatch_query_records").await, 1);

    let refused = instance.standing.create(NewQuery::new("SELECT 1"), &Target::matching()).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::NoTargets);
}

async fn a_stored_target_is_served_after_a_restart_and_a_restore(database: ScratchDatabase) {
    let first = Instance::start(&database).await;
    let sleeper = first.enroll("sleeper", "linux", &["web"]).await;
    database.execute("UPDATE dispatch_nodes SET last_seen = 1").await;
    let id = first.stand(Target::matching().tags(["Web"]).seen_within(HOUR)).await;
    let registry = first.registry.clone();
    drop(first);
    // Later releases must read this form.
    let stored = r#"{"lists":[{"of":"Tag","needs":"Any","values":["web"]}],"seen_within":{"secs":3600,"nanos":0}}"#;
    let count = "SELECT count(*) FROM dispatch_query_records";
    assert_eq!(database.number(&format!("{count} WHERE standing_target = '{stored}'")).await, 1);

    registry.enroll(Enrollment::new("meanwhile").tags(["web"])).await.unwrap();
    let second = Instance::start(&database).await;
    second.reaches(id, &[2]).await;
    second.registry.authenticate(sleeper.key()).await.unwrap();
    second.reaches(id, &[1, 2]).await;

    database.execute("DELETE FROM dispatch_links; UPDATE dispatch_queries SET expected = 0").await;
    pause();
    advance(Duration::from_secs(60)).await;
    resume();
    second.reaches(id, &[1, 2]).await;
}
