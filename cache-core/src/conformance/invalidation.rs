//! An invalidation deletes the markers that it is given, and no others.

use super::probe::{LONG, NODE, OTHER, Probe, nodes};
use crate::NodeId;

async fn invalidates_exactly(cache: &Probe, targets: &[NodeId], others: &[NodeId]) {
    cache.mark_all(&[targets, others].concat()).await;
    cache.invalidate_many(targets).await;
    let gone = async |cache: Probe, node| cache.expect_miss(node, "after its invalidation").await;
    cache.for_each(targets, gone).await;
    for &node in others {
        cache.expect_marked(node, "after other nodes were invalidated").await;
    }
}

pub(super) async fn invalidating_one_node_spares_the_others(cache: &Probe) {
    cache.mark_all(&[NODE, OTHER]).await;
    cache.invalidate(NODE).await;
    cache.expect_miss(NODE, "after its invalidation").await;
    cache.expect_marked(OTHER, "after another node was invalidated").await;

    cache.mark(NODE, LONG).await;
    cache.expect_marked(NODE, "when stored after an invalidation").await;
}

pub(super) async fn invalidating_no_nodes_does_nothing(cache: &Probe) {
    cache.mark(NODE, LONG).await;
    cache.invalidate_many(&[]).await;
    cache.expect_marked(NODE, "after no nodes were invalidated").await;
}

pub(super) async fn invalidating_duplicates_and_absent_nodes_succeeds(cache: &Probe) {
    let absent = NodeId::new(9);
    cache.invalidate(absent).await;
    cache.mark_all(&[NODE, OTHER]).await;
    cache.invalidate_many(&[absent, NODE, NODE, absent, OTHER, NODE]).await;
    for node in [NODE, OTHER, absent] {
        cache.expect_miss(node, "after its invalidation").await;
    }
}

pub(super) async fn invalidating_five_nodes_spares_the_others(cache: &Probe) {
    // Unsorted, with others that lie between them, or begin with the same digits.
    invalidates_exactly(cache, &nodes([5, 1, 9, 3, 7]), &nodes([0, 2, 4, 6, 8, 10, 11, -1])).await;
}

pub(super) async fn invalidating_many_chunks_reaches_every_node(cache: &Probe) {
    // More than the engine's default page, and prime, so that the last chunk is a short one.
    const COUNT: i64 = 5_003;
    let targets = nodes((1..=COUNT).map(|index| index * 2));
    invalidates_exactly(cache, &targets, &nodes([0, 3, COUNT, COUNT * 2 + 2])).await;
}

pub(super) async fn invalidating_the_smallest_and_largest_ids_spares_the_others(cache: &Probe) {
    let others = nodes([i64::MIN + 1, -1, 0, i64::MAX - 1]);
    invalidates_exactly(cache, &nodes([i64::MIN, i64::MAX]), &others).await;
}
