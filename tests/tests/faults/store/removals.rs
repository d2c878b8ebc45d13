//! No query waits for a node that has been removed, and no removed node is kept for ever.

use std::{pin::pin, time::Duration};

use dispatch_queries::{
    ErrorKind, NewQuery, Node, NodeId, NodeRegistry, PageRequest, QueryId, QueryState, QueryStore,
    SqlStore,
};
use dispatch_tests::{ScratchDatabase, eventually, on_both_databases};
use futures_util::future::maybe_done;
use tokio::time::timeout;

use super::steps::{
    HOUR, create, enroll, first_release, ids, no_rows, offered, progress, quiet_registry,
};
use crate::{
    child::{self, Child},
    dropped_futures::{at_each_await, drop_at},
};

on_both_databases! {
    a_target_that_is_already_removed_fails_at_once,
    removals_race_creates_adds_and_results,
    a_removal_comes_at_each_await_of_a_create_or_an_add,
    a_removal_finishes_though_its_caller_hangs_up,
    a_removal_is_whole_though_its_process_is_killed,
    migrating_clears_what_the_first_release_left_for_a_removed_node,
    a_purge_deletes_the_removed_nodes_that_nothing_refers_to,
}

async fn instance(database: &ScratchDatabase) -> (SqlStore, NodeRegistry) {
    let store = database.store().await;
    let registry = quiet_registry(&store).await;
    (store, registry)
}

async fn new_node(registry: &NodeRegistry) -> NodeId {
    enroll(registry, &QueryId::unique().to_string(), 1).await[0].node()
}

async fn is_removed(registry: &NodeRegistry, node: NodeId) -> bool {
    registry.find(&[node]).await.unwrap()[0].is_removed()
}

/// Checks that a query waits for nobody, and has one result for each target.
async fn assert_completed(store: &SqlStore, id: QueryId) {
    let (state, [expected, succeeded, failed]) = progress(store, id).await;
    assert_eq!((state, succeeded + failed), (QueryState::Completed, expected));
    let results = store.results(id, PageRequest::new()).await.unwrap().into_items();
    let errors = results.iter().filter_map(|result| result.outcome().error());
    assert_eq!(errors.filter(|error| error.contains("removed")).count() as u64, failed);
    assert_eq!(results.len() as u64, expected);
    assert_eq!(store.unanswered(id, PageRequest::new()).await.unwrap().items(), []);
}

async fn a_target_that_is_already_removed_fails_at_once(database: ScratchDatabase) {
    let (store, registry) = instance(&database).await;
    let [stays, first, second] = ids(&enroll(&registry, "host", 3).await).try_into().unwrap();
    registry.remove(first).await.unwrap();
    registry.remove(second).await.unwrap();

    let id = create(&store, &[stays, first]).await;
    assert_eq!(progress(&store, id).await, (QueryState::Running, [2, 0, 1]));
    store.report(stays, id, no_rows()).await.unwrap();
    for _ in 0..2 {
        store.add_nodes(id, &[first, second]).await.unwrap();
        assert_eq!(progress(&store, id).await, (QueryState::Completed, [3, 1, 2]));
    }
    assert_completed(&store, id).await;
    assert_eq!(store.purge(Duration::ZERO).await.unwrap(), 1);
}

async fn removals_race_creates_adds_and_results(database: ScratchDatabase) {
    let ((store, registry), (other_store, other_registry)) =
        (instance(&database).await, instance(&database).await);
    let nodes = ids(&enroll(&registry, "host", 30).await);
    let remove = async |registry: &NodeRegistry, nodes: &[NodeId]| {
        for &node in nodes {
            registry.remove(node).await.unwrap();
        }
    };
    let ask = async |store: &SqlStore, at_first: usize| {
        let mut queries = Vec::new();
        for &node in nodes.iter().step_by(2) {
            let id = create(store, &nodes[..at_first]).await;
            let (added, reported) =
                tokio::join!(store.add_nodes(id, &nodes), store.report(node, id, no_rows()));
            added.and(reported).unwrap();
            queries.push(id);
        }
        queries
    };
    let ((), (), created, added) = tokio::join!(
        remove(&registry, &nodes[..15]),
        remove(&other_registry, &nodes[15..]),
        ask(&store, nodes.len()),
        ask(&other_store, 1),
    );
    for id in created.into_iter().chain(added) {
        assert_completed(&store, id).await;
    }
}

/// Holds `call` at its `nth` wait while `other` runs, and says whether it got that far.
async fn interrupt_at(nth: usize, call: impl Future, other: impl Future) -> bool {
    let (mut call, mut other) = (pin!(maybe_done(call)), pin!(maybe_done(other)));
    let interrupted = drop_at(nth, &mut call).await;
    // It may rightly wait for a lock that the call holds.
    _ = timeout(Duration::from_millis(50), &mut other).await;
    tokio::join!(call, other);
    interrupted
}

async fn a_removal_comes_at_each_await_of_a_create_or_an_add(database: ScratchDatabase) {
    let ((store, _), (_, registry)) = (instance(&database).await, instance(&database).await);
    let remove = async |node| registry.remove(node).await.unwrap();
    at_each_await(async |nth| {
        let (first, second, mut id) = (new_node(&registry).await, new_node(&registry).await, None);
        let creating = async { id = Some(create(&store, &[first]).await) };
        let in_create = interrupt_at(nth, creating, remove(first)).await;
        let id = id.unwrap();
        assert_completed(&store, id).await;

        let adding = async { store.add_nodes(id, &[second]).await.unwrap() };
        let in_add = interrupt_at(nth, adding, remove(second)).await;
        assert_completed(&store, id).await;
        in_create || in_add
    })
    .await;
}

/// The create cannot see the removal yet, and the removal has already looked for links.
#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_create_and_an_add_come_while_a_removal_commits() {
    let database = ScratchDatabase::postgres();
    let (store, registry) = instance(&database).await;
    let [gone, node] = ids(&enroll(&registry, "host", 2).await).try_into().unwrap();
    let earlier = create(&store, &[gone]).await;
    registry.remove(gone).await.unwrap();
    let slow_commit = "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(1); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER slow AFTER UPDATE OF removed_at ON dispatch_nodes
            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION dawdle()";
    database.execute(slow_commit).await;

    let (removed, (id, added)) = tokio::join!(registry.remove(node), async {
        let committing = "SELECT count(*) FROM pg_stat_activity
            WHERE datname = current_database() AND wait_event = 'PgSleep'";
        eventually("the commit", async || {
            database.number(committing).await == 1 || is_removed(&registry, node).await
        })
        .await;
        let nodes = [node];
        tokio::join!(create(&store, &nodes), store.add_nodes(earlier, &nodes))
    });
    removed.and(added).unwrap();
    assert_completed(&store, id).await;
    assert_completed(&store, earlier).await;
}

async fn a_removal_finishes_though_its_caller_hangs_up(database: ScratchDatabase) {
    let store = database.store().await;
    at_each_await(async |nth| {
        let enrolled = enroll(&quiet_registry(&store).await, "host", 1).await.remove(0);
        let (node, registry) = (enrolled.node(), quiet_registry(&store).await);
        let queries = [create(&store, &[node]).await, create(&store, &[node]).await];
        let dropped = drop_at(nth, registry.remove(node)).await;
        eventually("the removal to finish", async || {
            offered(&store, node).await.is_empty()
                && registry.authenticate(enrolled.key()).await.unwrap().is_none()
        })
        .await;
        for id in queries {
            assert_completed(&store, id).await;
        }
        dropped
    })
    .await;
}

async fn a_removal_is_whole_though_its_process_is_killed(database: ScratchDatabase) {
    if let Some(url) = child::task() {
        let registry = quiet_registry(&SqlStore::connect(&url).await.unwrap()).await;
        for node in registry.nodes(PageRequest::new()).await.unwrap().items() {
            child::tell_parent("removing");
            registry.remove(node.id()).await.unwrap();
        }
        return;
    }
    let (store, registry) = instance(&database).await;
    let nodes = ids(&enroll(&registry, "host", 100).await);
    for _ in 0..20 {
        create(&store, &nodes).await;
    }
    for delay in [0, 3, 10] {
        let mut remover = Child::start(database.url());
        remover.message().await;
        remover.message().await;
        tokio::time::sleep(Duration::from_millis(delay)).await;
        remover.kill();
        remover.exit_status().await;
    }

    // This waits for a commit that the server is still making for a dead process.
    registry.remove(new_node(&registry).await).await.unwrap();
    let found = registry.find(&nodes).await.unwrap();
    for node in &found {
        assert_eq!(offered(&store, node.id()).await.len(), if node.is_removed() { 0 } else { 20 });
    }
    let removed = found.iter().filter(|node| node.is_removed()).count() as u64;
    for query in store.queries(PageRequest::new()).await.unwrap().items() {
        assert!(removed >= 3 && query.failed() == removed, "{removed} removed: {query:?}");
    }
}

async fn migrating_clears_what_the_first_release_left_for_a_removed_node(like: ScratchDatabase) {
    // Its running query waits for nodes 1 and 2.
    let database = first_release(&like);
    let remove_and_crash = "UPDATE dispatch_key_state SET revision = revision + 1;
        UPDATE dispatch_nodes SET key_hash = NULL, removed_at = enrolled_at,
            key_revision = (SELECT revision FROM dispatch_key_state) WHERE id = 1";
    database.execute(remove_and_crash).await;
    let store = database.store().await;
    let id = store.queries(PageRequest::new()).await.unwrap().items()[0].id();
    assert_eq!(progress(&store, id).await, (QueryState::Running, [2, 0, 1]));

    // That release also left an expiry unmarked, so it would not outlast a clock that went back.
    database.execute("UPDATE dispatch_queries SET expires_at = 7258118400000").await;
    let queries = store.queries(PageRequest::new()).await.unwrap().into_items();
    assert_eq!((queries[1].sql(), queries[1].state()), ("expired", QueryState::Expired));
}

async fn a_purge_deletes_the_removed_nodes_that_nothing_refers_to(database: ScratchDatabase) {
    let (store, registry) = instance(&database).await;
    let enrolled = enroll(&registry, "host", 60).await;
    let nodes = ids(&enrolled);
    let [stays, answered, failed, silent, ..] = nodes[..] else { unreachable!() };
    let running = create(&store, &[stays, answered, failed]).await;
    store.report(answered, running, no_rows()).await.unwrap();
    let cancelled = store.create(&NewQuery::new("cancelled"), &[silent]).await.unwrap();
    store.cancel(cancelled).await.unwrap();
    // It has seen none of the removals by the time that their rows are deleted.
    let follower = NodeRegistry::builder(database.store().await).max_staleness(HOUR / 1_800);
    let follower = follower.start().await.unwrap();
    for &node in &nodes[1..] {
        registry.remove(node).await.unwrap();
    }
    let kept = async |older_than| -> Vec<NodeId> {
        store.purge(older_than).await.unwrap();
        registry.find(&nodes).await.unwrap().iter().map(Node::id).collect()
    };

    assert_eq!(kept(HOUR).await, nodes);
    let pass_time = "UPDATE dispatch_nodes SET removed_at = removed_at - 7200000;
        UPDATE dispatch_queries SET created_at = created_at - 7200000";
    database.execute(pass_time).await;
    assert_eq!(kept(HOUR).await, [stays, answered, failed, silent]);
    assert_eq!(kept(Duration::ZERO).await, [stays, answered, failed]);
    store.cancel(running).await.unwrap();
    assert_eq!(kept(Duration::ZERO).await, [stays]);

    let last = enrolled.last().unwrap();
    assert_eq!(registry.remove(last.node()).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert!(new_node(&registry).await > last.node());
    eventually("the key to end", async || {
        follower.authenticate(last.key()).await.unwrap().is_none()
    })
    .await;
    assert_eq!(follower.authenticate(enrolled[0].key()).await.unwrap(), Some(stays));
}
