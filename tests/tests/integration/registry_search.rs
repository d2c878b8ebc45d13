//! The node registry: search, tags in bulk, and nodes that have gone silent.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use dispatch_queries::{
    Enrollment, ErrorKind, NewQuery, Node, NodeFilter, NodeId, NodeRegistry, PageRequest,
    QueryStore, Unmatched, tables::Tables,
};
use dispatch_tests::{ScratchDatabase, eventually, on_both_databases};

on_both_databases! {
    a_node_must_pass_each_part_of_a_filter,
    a_search_knows_at_once_what_another_instance_did,
    tags_change_in_bulk_and_are_counted,
    an_enrolment_brings_its_tags_or_is_refused_whole,
    holders_follow_the_tags_and_cost_nothing_meanwhile,
    only_nodes_that_are_still_unseen_are_removed_and_only_at_the_commit,
}

const HOUR: Duration = Duration::from_secs(3_600);
const DAY: Duration = Duration::from_secs(86_400);

/// It sends nothing unless it is called.
async fn quiet_registry(database: &ScratchDatabase) -> NodeRegistry {
    let builder = NodeRegistry::builder(database.store().await);
    builder.max_staleness(HOUR).start().await.unwrap()
}

/// Two web servers on Linux, a Mac that has been silent for two days, and one that says nothing.
async fn fleet(registry: &NodeRegistry) -> [NodeId; 4] {
    let mut nodes = Vec::new();
    for enrollment in [
        Enrollment::new("a").hostname("Web-1").platform("linux").tags(["web", "prod"]),
        Enrollment::new("b").hostname("web-2").platform("linux").tags(["web"]),
        Enrollment::new("c").hostname("100%-mac").platform("darwin").tags(["prod"]),
        Enrollment::new("cobweb"),
    ] {
        nodes.push(registry.enroll(enrollment).await.unwrap().node());
    }
    let now = SystemTime::now();
    registry.backdate(nodes[2], now - 3 * DAY, now - 2 * DAY).await.unwrap();
    nodes.try_into().unwrap()
}

async fn found(registry: &NodeRegistry, filter: NodeFilter) -> Vec<NodeId> {
    let found = registry.search(&filter, PageRequest::new()).await.unwrap();
    found.page().items().iter().map(Node::id).collect()
}

fn guesses(unmatched: &[Unmatched]) -> Vec<(&str, &str)> {
    unmatched.iter().map(|it| (it.value(), it.nearest().unwrap())).collect()
}

fn counts<const N: usize>(counts: [(&str, u64); N]) -> BTreeMap<String, u64> {
    counts.into_iter().map(|(name, nodes)| (name.to_owned(), nodes)).collect()
}

async fn a_node_must_pass_each_part_of_a_filter(database: ScratchDatabase) {
    let registry = quiet_registry(&database).await;
    let [web_1, web_2, mac, cobweb] = fleet(&registry).await;
    let any = NodeFilter::new;
    for (filter, expected) in [
        (any(), vec![web_1, web_2, mac, cobweb]),
        (any().name_contains(" WEB"), vec![web_1, web_2, cobweb]),
        (any().name_contains("%"), vec![mac]),
        (any().host("WEB-1"), vec![web_1]),
        (any().tag("web").tag("Prod"), vec![web_1, web_2, mac]),
        (any().platform("macOS"), vec![mac]),
        (any().platform("posix").tag("prod").name_contains("web"), vec![web_1]),
        (any().seen_within(DAY), vec![web_1, web_2, cobweb]),
        (any().unseen_for(DAY), vec![mac]),
        (any().unseen_for(Duration::MAX), vec![]),
    ] {
        assert_eq!(found(&registry, filter.clone()).await, expected, "{filter:?}");
    }

    let two = PageRequest::new().limit(2);
    let web = any().name_contains("web");
    let first = registry.search(&web, two.clone()).await.unwrap();
    let second = registry.search(&web, two.after(first.page().next())).await.unwrap();
    assert_eq!(first.page().items().len(), 2);
    assert_eq!(second.page().items()[0].id(), cobweb);
    assert_eq!(second.page().next(), None);

    let misspelt = any().host("web-11").tag("wbe").tag("prod").platform("ubuntu");
    let nothing = registry.search(&misspelt, PageRequest::new()).await.unwrap();
    assert_eq!(nothing.page().items(), []);
    assert_eq!(guesses(nothing.unmatched_hosts()), [("web-11", "web-1")]);
    assert_eq!(guesses(nothing.unmatched_tags()), [("wbe", "web")]);
    assert_eq!(guesses(nothing.unmatched_platforms()), [("ubuntu", "linux")]);

    let blank = registry.search(&any().name_contains(" "), PageRequest::new()).await;
    assert_eq!(blank.unwrap_err().kind(), ErrorKind::InvalidInput);
}

async fn a_search_knows_at_once_what_another_instance_did(database: ScratchDatabase) {
    let writer = quiet_registry(&database).await;
    let [web_1, web_2, ..] = fleet(&writer).await;
    // This one has its keys, and loads the names only now.
    let lazy = quiet_registry(&database).await;
    let builder = NodeRegistry::builder(database.store().await).max_staleness(HOUR);
    let eager = builder.preload_names(true).start().await.unwrap();
    for registry in [&lazy, &eager] {
        let expected = counts([("", 1), ("darwin", 1), ("linux", 2)]);
        assert_eq!(registry.platform_counts().await.unwrap(), expected);
    }

    writer.enroll(Enrollment::new("a").hostname("mail").platform("darwin")).await.unwrap();
    writer.remove(web_2).await.unwrap();
    for registry in [&lazy, &eager] {
        assert_eq!(found(registry, NodeFilter::new().name_contains("web-")).await, []);
        assert_eq!(found(registry, NodeFilter::new().name_contains("mail")).await, [web_1]);
        assert_eq!(registry.platform_counts().await.unwrap(), counts([("", 1), ("darwin", 2)]));
    }
}

async fn tags_change_in_bulk_and_are_counted(database: ScratchDatabase) {
    let registry = quiet_registry(&database).await;
    let [web_1, web_2, mac, cobweb] = fleet(&registry).await;
    registry.remove(cobweb).await.unwrap();
    let nodes = [web_1, web_2, web_2, cobweb, NodeId::new(99)];
    let retagged = registry.retag(&nodes, &[" Prod", "new"], &["web", "unused"]).await.unwrap();
    assert_eq!(*retagged.added(), counts([("new", 2), ("prod", 1)]));
    assert_eq!(*retagged.removed(), counts([("unused", 0), ("web", 2)]));

    for (add, remove) in [(["fine", "a\nb"], ["prod"]), (["fine", "PROD"], ["prod"])] {
        let error = registry.retag(&[mac], &add, &remove).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
    let all = [("new".to_owned(), 2), ("prod".to_owned(), 3)];
    assert_eq!(registry.tag_counts("", 10).await.unwrap(), all);
    assert_eq!(registry.tag_counts("", 1).await.unwrap(), all[..1]);
    assert_eq!(registry.tag_counts("new", 10).await.unwrap(), all[1..]);
}

async fn an_enrolment_brings_its_tags_or_is_refused_whole(database: ScratchDatabase) {
    let registry = quiet_registry(&database).await;
    let refused = registry.enroll(Enrollment::new("a").tags(["web", " "])).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(found(&registry, NodeFilter::new()).await, []);

    registry.enroll(Enrollment::new("a").tags([" Web", "web"])).await.unwrap();
    let node = registry.enroll(Enrollment::new("a").tags(["db"])).await.unwrap().node();
    assert_eq!(registry.find(&[node]).await.unwrap()[0].tags(), ["db"]);
}

async fn holders_follow_the_tags_and_cost_nothing_meanwhile(database: ScratchDatabase) {
    let store = database.store().await;
    let builder = NodeRegistry::builder(store.clone()).max_staleness(HOUR);
    let registry = builder.start().await.unwrap();
    // A search is the one call that makes this registry follow the database within the hour.
    let follow = async || registry.platform_counts().await.unwrap();
    let writer = quiet_registry(&database).await;
    let [web_1, web_2, mac, _] = fleet(&writer).await;
    follow().await;

    let tags = ["Web", "unused"];
    let first = registry.tag_holders(&tags, None).await.unwrap();
    assert!(first.has("web", web_1) && !first.has("web", mac) && !first.has("prod", web_1));

    let plain = writer.enroll(Enrollment::new("plain")).await.unwrap();
    follow().await;
    assert!(!first.covers(plain.key()));
    let before = store.statements();
    let same = registry.tag_holders(&tags, Some(&first)).await.unwrap();
    assert_eq!(store.statements(), before);
    assert!(same.has("web", web_2) && same.covers(plain.key()));

    let tagged = writer.enroll(Enrollment::new("tagged").tags(["unused"])).await.unwrap();
    writer.untag(web_2, "web").await.unwrap();
    follow().await;
    assert!(!same.covers(tagged.key()));
    let changed = registry.tag_holders(&tags, Some(&same)).await.unwrap();
    assert!(changed.covers(tagged.key()) && changed.has("unused", tagged.node()));
    assert!(!changed.has("web", web_2));

    let others = registry.tag_holders(&["prod"], Some(&changed)).await.unwrap();
    assert!(others.has("prod", mac));
    assert!(!registry.tag_holders(&[], Some(&others)).await.unwrap().has("prod", mac));
}

async fn only_nodes_that_are_still_unseen_are_removed_and_only_at_the_commit(
    database: ScratchDatabase,
) {
    let store = database.store().await;
    let builder = NodeRegistry::builder(store.clone()).max_staleness(Duration::from_millis(50));
    let registry = builder.start().await.unwrap();
    let now = SystemTime::now();
    let dead = registry.enroll(Enrollment::new("dead")).await.unwrap();
    let waking = registry.enroll(Enrollment::new("waking")).await.unwrap().node();
    let polling = registry.enroll(Enrollment::new("polling")).await.unwrap();
    let nodes = [dead.node(), waking, polling.node()];
    assert!(!registry.any_seen_within(HOUR).await.unwrap(), "an enrolment does not count");
    for node in nodes {
        registry.backdate(node, now - 3 * DAY, now - 2 * DAY).await.unwrap();
    }
    let backwards = registry.backdate(waking, now, now - DAY).await;
    assert_eq!(backwards.unwrap_err().kind(), ErrorKind::InvalidInput);
    let query = store.create(&NewQuery::new("SELECT 1"), &nodes).await.unwrap();

    let unseen = registry.unseen_since(now - DAY).await.unwrap();
    assert_eq!(unseen.iter().map(|&(node, _)| node).collect::<Vec<_>>(), nodes);
    assert_eq!(registry.unseen_since(unseen[0].1).await.unwrap(), []);
    registry.mark_seen(waking).await.unwrap();
    assert!(registry.any_seen_within(HOUR).await.unwrap());
    assert!(registry.authenticate(polling.key()).await.unwrap().is_some());

    let tables = Tables::of(&store);
    for commits in [false, true] {
        let mut transaction = tables.begin().await.unwrap();
        let removed = registry.remove_unseen(&mut transaction, &nodes, now - DAY).await.unwrap();
        assert_eq!(removed.iter().map(Node::host_identifier).collect::<Vec<_>>(), ["dead"]);
        if commits {
            transaction.commit().await.unwrap();
        }
        assert_eq!(store.status(query).await.unwrap().failed(), u64::from(commits));
    }
    let has_ended = async || registry.authenticate(dead.key()).await.unwrap().is_none();
    eventually("the key to end", has_ended).await;
    assert_eq!(registry.mark_seen(dead.node()).await.unwrap_err().kind(), ErrorKind::NotFound);
}
