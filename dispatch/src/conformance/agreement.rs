//! A scan and a check-in must mean the same by "pending".

use fastrand::Rng;

use super::{Probe, Subject};
use crate::{Revision, defaults};

const NODES: i64 = 3;
const STEPS: usize = 150;

/// Walks a few nodes through many histories, so that a condition which only one of the two reads
/// has is met: on work that was read or advanced, say, or on a node that has finished work before.
pub(super) async fn a_scan_lists_every_node_that_a_check_in_finds_work_for(
    store: &Probe<impl Subject>,
) {
    let mut rng = Rng::with_seed(0);
    for _ in 0..STEPS {
        let node = rng.i64(0..NODES);
        let seen = store.newest().await;
        let before = store.items(node).await;
        let step = match rng.u8(0..5) {
            0 | 1 => {
                store.advance(node).await;
                "`advance`"
            }
            2 | 3 if before > 0 => {
                store.finish_one(node).await;
                "`finish`"
            }
            _ => {
                store.create([node]).await;
                "`create`"
            }
        };

        // The scans come first, since a check-in may claim what it reads.
        let swept = store.scan(Revision::ZERO, None, defaults::PAGE_SIZE).await;
        let caught_up = store.scan(seen, None, defaults::PAGE_SIZE).await;
        for other in 0..NODES {
            let has_work = store.items(other).await > 0;
            assert!(
                !has_work || swept.contains(&other),
                "a scan disagrees with `pending` after {step}: it skipped node {other}"
            );
            assert!(
                !(has_work && other == node && before == 0) || caught_up.contains(&node),
                "work became pending with no new revision after {step}: node {node}"
            );
        }
    }
}
