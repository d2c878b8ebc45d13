//! Nil transparency: whatever happens, a cache changes no answer.

use std::iter;

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{ErrorKind, NodeId, Outcome, Queries};
use fastrand::Rng;

use super::rig::{CheckIn, Rig, check_in, create, on_every_backend_and_store};

on_every_backend_and_store!(random_histories_give_the_same_answers_as_no_cache);

const NODES_PER_HISTORY: i64 = 5;

async fn random_histories_give_the_same_answers_as_no_cache(rig: Rig) {
    let engines = [rig.engine().await, rig.engine().await];
    let uncached = Queries::without_repair(None::<MokaCache>, rig.database.store().await);
    let (mut hits, mut deliveries) = (0, 0);

    for seed in 0..4 {
        let mut rng = Rng::with_seed(seed as u64);
        let any_node = |rng: &mut Rng| NodeId::new(seed * 100 + rng.i64(0..NODES_PER_HISTORY));
        let mut queries = Vec::new();
        for step in 0..150 {
            let engine = &engines[rng.usize(..engines.len())];
            let count = rng.usize(1..=3);
            let nodes: Vec<_> = iter::repeat_with(|| any_node(&mut rng)).take(count).collect();
            let node = nodes[0];
            match (rng.u8(..20), rng.choice(queries.iter().copied())) {
                (0..2, _) => queries.push(create(engine, &nodes).await),
                (2..4, Some(query)) => match engine.create_node_queries(query, &nodes).await {
                    Ok(added) => assert!(added.invalidated()),
                    Err(error) => assert_eq!(error.kind(), ErrorKind::QueryEnded),
                },
                (4, Some(query)) => _ = engine.store().cancel(query).await.unwrap(),
                (5, _) => assert!(engine.invalidate(&nodes).await),
                _ => {
                    let answer = match check_in(engine, node).await {
                        CheckIn::Read(pending) => pending,
                        CheckIn::Hit => {
                            hits += 1;
                            Vec::new()
                        }
                    };
                    let expected = check_in(&uncached, node).await;
                    assert_eq!(CheckIn::Read(answer.clone()), expected, "seed {seed}, step {step}");
                    for query in answer.into_iter().filter(|_| rng.u8(..3) > 0) {
                        deliveries += 1;
                        engine.report(node, query, Outcome::from_error("no")).await.unwrap();
                    }
                }
            }
        }
    }
    assert!(deliveries > 50, "the histories delivered only {deliveries} queries");
    assert_eq!(hits > 50, rig.retains(), "the histories had {hits} hits");
}
