//! The node registry's finer targets: every one of some tags, none of others, and recently seen.

use std::time::Duration;

use dispatch_queries::{Enrolled, Enrollment, ErrorKind, NodeRegistry, Target};
use dispatch_tests::{ScratchDatabase, eventually, on_both_databases};
use tokio::time::{advance, pause, resume};

on_both_databases! {
    a_node_needs_all_of_some_tags_and_none_of_others,
    only_a_node_that_is_surely_unseen_is_left_out,
    a_node_that_is_back_is_soon_seen_on_other_instances,
}

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// Enrols nodes 1, 2 and so on, each with its tags.
async fn fleet(registry: &NodeRegistry, tags: &[&[&str]]) -> Vec<Enrolled> {
    let mut fleet = Vec::new();
    for (number, tags) in tags.iter().enumerate() {
        fleet.push(registry.enroll(Enrollment::new(format!("n{number}"))).await.unwrap());
        for tag in *tags {
            registry.tag(fleet[number].node(), tag).await.unwrap();
        }
    }
    fleet
}

/// The ids of the nodes that are chosen, and of those that are left out as unseen.
async fn selected(registry: &NodeRegistry, target: &Target) -> [Vec<i64>; 2] {
    let selection = registry.select(target).await.unwrap();
    [selection.nodes(), selection.unseen()].map(|nodes| nodes.iter().map(|it| it.get()).collect())
}

async fn age(database: &ScratchDatabase, node: i64, time: Duration) {
    let set = format!("SET last_seen = last_seen - {} WHERE id = {node}", time.as_millis());
    database.execute(&format!("UPDATE dispatch_nodes {set}")).await;
}

async fn a_node_needs_all_of_some_tags_and_none_of_others(database: ScratchDatabase) {
    let registry = NodeRegistry::start(database.store().await).await;
    fleet(&registry, &[&["web", "prod"], &["web"], &["db", "prod", "fragile"], &[]]).await;
    let any = Target::matching;
    for (target, expected) in [
        (any().all_tags(["web", "prod"]), &[1][..]),
        (any().all_tags(["\u{feff}web", " WEB", "web"]), &[1, 2]),
        (any().all_tags(["web", "db"]), &[]),
        (any().all_tags(["web", "prdo"]), &[]),
        (any().not_tags(["web", "Fragile"]), &[4]),
        (Target::all().not_tags(["prod"]), &[2, 4]),
        (any().not_tags(["fragile"]).tags(["web", "db"]).all_tags(["prod"]), &[1]),
        (any().tags(["web"]).not_tags(["web"]), &[]),
        (any().tags(["db"]).not_tags(["fragil"]), &[3]),
    ] {
        assert_eq!(selected(&registry, &target).await[0], expected, "{target:?}");
        let resolved = registry.resolve(&target).await.map(|nodes| nodes.len());
        let count = Some(expected.len()).filter(|&count| count > 0).ok_or(ErrorKind::NoTargets);
        assert_eq!(resolved.map_err(|error| error.kind()), count, "{target:?}");
    }

    let typos = any().all_tags(["web", "prdo"]).not_tags(["fragil"]);
    let selection = registry.select(&typos).await.unwrap();
    let named = selection.unmatched().iter().map(|it| (it.list_index(), it.value(), it.nearest()));
    let expected = [(0, "prdo", Some("prod")), (1, "fragil", Some("fragile"))];
    assert_eq!(named.collect::<Vec<_>>(), expected);
    assert!(registry.resolve(&typos).await.unwrap_err().to_string().contains("prdo"));

    for (target, kind) in [
        (any().all_tags([""; 0]), ErrorKind::NoTargets),
        (any().not_tags([""; 0]), ErrorKind::NoTargets),
        (any().seen_within(HOUR), ErrorKind::NoTargets),
        (any().not_tags([" "]), ErrorKind::InvalidInput),
        (Target::all().seen_within(Duration::ZERO), ErrorKind::InvalidInput),
        (Target::all().seen_within(Duration::MAX), ErrorKind::InvalidInput),
    ] {
        assert_eq!(registry.select(&target).await.unwrap_err().kind(), kind, "{target:?}");
    }
}

async fn only_a_node_that_is_surely_unseen_is_left_out(database: ScratchDatabase) {
    let registry = NodeRegistry::start(database.store().await).await;
    let fleet = fleet(&registry, &[&[], &[], &["asleep"], &[]]).await;
    // Another instance may have seen the second within the hour, and not have written that yet.
    for (node, minutes) in [(2, 65), (3, 71), (4, 10_000)] {
        age(&database, node, MINUTE * minutes).await;
    }
    let awake = Target::all().seen_within(HOUR);
    assert_eq!(selected(&registry, &awake).await, [vec![1, 2], vec![3, 4]]);
    registry.authenticate(fleet[3].key()).await.unwrap();
    assert_eq!(selected(&registry, &awake).await, [vec![1, 2, 4], vec![3]]);
    assert_eq!(registry.resolve(&awake).await.unwrap().len(), 3);

    let asleep = Target::matching().tags(["asleep"]).seen_within(HOUR);
    assert!(registry.resolve(&asleep).await.unwrap_err().to_string().contains("has been seen"));
}

async fn a_node_that_is_back_is_soon_seen_on_other_instances(database: ScratchDatabase) {
    let start = async || {
        let builder = NodeRegistry::builder(database.store().await);
        builder.max_staleness(HOUR * 24).last_seen_every(HOUR).start().await.unwrap()
    };
    let elsewhere = start().await;
    let fleet = fleet(&elsewhere, &[&[], &[]]).await;
    let here = start().await;
    here.authenticate(fleet[0].key()).await.unwrap();
    here.flush().await.unwrap();
    for node in [1, 2] {
        age(&database, node, HOUR * 24).await;
    }
    for enrolled in &fleet {
        here.authenticate(enrolled.key()).await.unwrap();
    }
    let awake = Target::all().seen_within(HOUR);
    assert_eq!(selected(&elsewhere, &awake).await, [vec![], vec![1, 2]]);

    pause();
    advance(HOUR / 10).await;
    resume();
    eventually("the early write", async || !selected(&elsewhere, &awake).await[0].is_empty()).await;
    // As far as this registry knows, the first was never away, so it waits for the full period.
    assert_eq!(selected(&elsewhere, &awake).await, [vec![2], vec![1]]);
}
