//! The node registry: one name for each machine, and no value of a target passed over.

use std::path::Path;

use dispatch_queries::{Enrollment, NodeId, NodeRegistry, PageRequest, Target};
use dispatch_tests::{ScratchDatabase, on_both_databases};
use futures_util::future::try_join_all;
use serde_json::json;

on_both_databases! {
    each_value_that_matches_nothing_comes_with_the_nearest,
    a_platform_answers_to_its_common_names,
    localhost_goes_by_its_computer_name,
    the_first_releases_names_are_mended_by_the_migration,
    a_uuid_is_one_node_in_any_letter_case,
    a_stored_pair_of_uuids_stays_two_nodes,
}

const LOWER: &str = "4c4c4544-004e-3510-8052-b7c04f4d3132";
const UPPER: &str = "4C4C4544-004E-3510-8052-B7C04F4D3132";
const MIXED: &str = "4C4c4544-004e-3510-8052-b7c04f4d3132";

async fn start(database: &ScratchDatabase) -> NodeRegistry {
    NodeRegistry::start(database.store().await).await
}

async fn enroll(registry: &NodeRegistry, identifier: &str) -> NodeId {
    registry.enroll(Enrollment::new(identifier)).await.unwrap().node()
}

async fn fleet(registry: &NodeRegistry) -> Vec<NodeId> {
    let mut nodes = Vec::new();
    for (hostname, platform, tag) in [
        ("web-1.example.com", "linux", "web"),
        ("web-2", "darwin", "database"),
        ("mail", "windows", "db"),
    ] {
        let enrollment = Enrollment::new(format!("id of {tag}")).hostname(hostname);
        nodes.push(registry.enroll(enrollment.platform(platform)).await.unwrap().node());
        registry.tag(*nodes.last().unwrap(), tag).await.unwrap();
    }
    nodes
}

async fn each_value_that_matches_nothing_comes_with_the_nearest(database: ScratchDatabase) {
    let registry = start(&database).await;
    let nothing = registry.select(&Target::matching().tags(["web"])).await.unwrap();
    assert_eq!((nothing.nodes(), nothing.unmatched()[0].nearest()), (&[][..], None));

    let nodes = fleet(&registry).await;
    let target = Target::matching()
        .tags(["\u{feff}web", " Databse", "wbe"])
        .platforms(["linux", "debian", "windws"])
        .hosts(["web-1.example.com", "web-1", "3", "mial.example.com"]);
    let selection = registry.select(&target).await.unwrap();
    assert_eq!(selection.nodes(), &nodes[..1]);
    let found =
        selection.unmatched().iter().map(|it| (it.list_index(), it.value(), it.nearest().unwrap()));
    let expected = [
        (0, "databse", "database"),
        (0, "wbe", "web"),
        (1, "debian", "linux"),
        (1, "windws", "windows"),
        (2, "3", "mail"),
        (2, "mial.example.com", "mail"),
        (2, "web-1", "web-1.example.com"),
    ];
    assert_eq!(found.collect::<Vec<_>>(), expected);

    let many = Target::matching().hosts((0..5_000).map(|number| format!("h{number}")));
    let many = registry.select(&many).await.unwrap();
    let with_nearest = many.unmatched().iter().filter(|it| it.nearest().is_some());
    assert_eq!((many.unmatched().len(), with_nearest.count()), (5_000, 100));
}

async fn a_platform_answers_to_its_common_names(database: ScratchDatabase) {
    let registry = start(&database).await;
    let nodes = fleet(&registry).await;
    for (name, places) in [("macOS", 1..2), ("Mac OS X", 1..2), ("win", 2..3), ("posix", 0..2)] {
        let selection = registry.select(&Target::matching().platforms([name])).await.unwrap();
        assert_eq!((selection.nodes(), selection.unmatched()), (&nodes[places], &[][..]), "{name}");
    }
    // An application may have enrolled nodes under such a name.
    let own = registry.enroll(Enrollment::new("own").platform("macos")).await.unwrap().node();
    let macs = registry.resolve(&Target::matching().platforms(["macos"])).await.unwrap();
    assert_eq!(macs, [nodes[1], own]);
}

/// The host name that a node sends, its computer name, and what it goes by.
fn names() -> [(&'static str, String, &'static str); 8] {
    [
        ("localhost", "Ann’s MacBook".into(), "Ann’s MacBook"),
        ("LocalHost.localdomain", "Ä".into(), "Ä"),
        ("localhost6.localdomain6", "c".into(), "c"),
        ("", "d".into(), "d"),
        ("(none)", "e\0".into(), "e\u{fffd}"),
        ("localhost-7", "unused".into(), "localhost-7"),
        ("localhost", "localhost.lan".into(), "localhost"),
        ("localhost.", "x".repeat(1_025), "localhost."),
    ]
}

fn details(computer_name: &str) -> String {
    json!({"system_info": {"computer_name": computer_name}}).to_string()
}

async fn assert_goes_by(registry: &NodeRegistry, node: NodeId, name: &str) {
    assert_eq!(registry.find(&[node]).await.unwrap()[0].hostname(), name);
    let targeted = registry.resolve(&Target::matching().hosts([name])).await.unwrap();
    assert_eq!(targeted, [node]);
    let listed = registry.nodes_named(name, PageRequest::new()).await.unwrap();
    assert_eq!(listed.items().len(), 1);
}

async fn localhost_goes_by_its_computer_name(database: ScratchDatabase) {
    let registry = start(&database).await;
    for (number, (hostname, computer_name, expected)) in names().into_iter().enumerate() {
        let enrollment = Enrollment::new(number.to_string()).hostname(hostname);
        let enrolled = registry.enroll(enrollment.details(details(&computer_name))).await.unwrap();
        assert_goes_by(&registry, enrolled.node(), expected).await;
    }
}

async fn the_first_releases_names_are_mended_by_the_migration(like: ScratchDatabase) {
    let fixture = format!("fixtures/0.1.0.{}", like.backup_extension());
    let database =
        ScratchDatabase::from_backup(&Path::new(env!("CARGO_MANIFEST_DIR")).join(fixture));
    for (id, (hostname, computer_name, _)) in (100..).zip(names()) {
        let details = details(&computer_name);
        let as_released = format!(
            "INSERT INTO dispatch_nodes (key_hash, key_revision, enrolled_at, last_seen,
                host_identifier, folded_identifier, hostname, folded_hostname, platform, details)
            SELECT key_hash, {id}, 1, 1, '{id}', '{id}', '{hostname}', lower('{hostname}'), '',
                '{details}'
            FROM dispatch_nodes WHERE id = 1"
        );
        database.execute(&as_released).await;
    }

    let (registry, _) = tokio::join!(start(&database), database.store());
    for (id, (_, _, expected)) in (100..).zip(names()) {
        let node = registry.resolve(&Target::matching().hosts([id.to_string()])).await.unwrap()[0];
        assert_goes_by(&registry, node, expected).await;
    }
    assert_eq!(database.number("SELECT needs_mending FROM dispatch_state").await, 0);
}

async fn a_uuid_is_one_node_in_any_letter_case(database: ScratchDatabase) {
    let registries = [start(&database).await, start(&database).await];
    let spellings =
        [LOWER, UPPER, MIXED].into_iter().cycle().take(30).zip(registries.iter().cycle());
    let enrolled = spellings.map(|(uuid, registry)| registry.enroll(Enrollment::new(uuid)));
    let enrolled = try_join_all(enrolled).await.unwrap();
    assert_eq!(database.number("SELECT count(*) FROM dispatch_nodes").await, 1);

    let (registry, node) = (start(&database).await, enrolled[0].node());
    let accepted = try_join_all(enrolled.iter().map(|it| registry.authenticate(it.key())));
    assert_eq!(accepted.await.unwrap().into_iter().flatten().collect::<Vec<_>>(), [node]);

    let stored = async || registry.find(&[node]).await.unwrap()[0].host_identifier().to_owned();
    let first = stored().await;
    for uuid in [LOWER, UPPER, &format!("{MIXED}\n")] {
        assert_eq!((enroll(&registry, uuid).await, &stored().await), (node, &first));
    }
    registry.remove(node).await.unwrap();
    assert_ne!(enroll(&registry, UPPER).await, node);
    assert_ne!(enroll(&registry, "other").await, enroll(&registry, "OTHER").await);
}

async fn a_stored_pair_of_uuids_stays_two_nodes(database: ScratchDatabase) {
    let registry = start(&database).await;
    let (older, newer) = (enroll(&registry, UPPER).await, enroll(&registry, "twin").await);
    let as_released = format!(
        "UPDATE dispatch_nodes SET host_identifier = '{LOWER}', folded_identifier = '{LOWER}'
        WHERE id = {newer}"
    );
    database.execute(&as_released).await;

    let again = [LOWER, UPPER, MIXED, LOWER].map(|uuid| registry.enroll(Enrollment::new(uuid)));
    let again: Vec<_> = try_join_all(again).await.unwrap().iter().map(|it| it.node()).collect();
    assert_eq!(again, [newer, older, older, newer]);
    assert_eq!(registry.resolve(&Target::matching().hosts([MIXED])).await.unwrap(), [older, newer]);
}
