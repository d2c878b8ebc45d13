//! A slot changes hands while a create is invalidating its keys.

use std::time::Duration;

use dispatch_histories::checker::Fault;
use dispatch_queries::{DispatchCache, NodeId};
use dispatch_tests::{
    eventually,
    servers::{Cluster, Redis},
};
use futures_util::{StreamExt, future::join_all, stream};

use super::{Mode, PATIENCE, PREFIX, Scene, has_marker, in_both_modes};

in_both_modes!(a_slot_migrates_during_a_bulk_invalidation);

/// More than one command's worth.
const TARGETS: usize = 1_500;

fn redirects(server: &Redis) -> usize {
    server.statistic("errorstat_ASK:count=")
}

async fn a_slot_migrates_during_a_bulk_invalidation(mode: Mode) {
    let cluster = Cluster::start();
    let heir = cluster.add_server();
    let scene = Scene::start(mode, &cluster.url()).await;
    let nodes: Vec<_> = (0..TARGETS).map(|_| scene.workload.spare_node()).collect();

    // Storing these markers directly is quicker than checking in, and as true.
    let cache = mode.cache_at(&cluster.url()).timeout(PATIENCE).connect().await.unwrap();
    let mark = async |node: &NodeId| {
        let ttl = Duration::from_secs(3600);
        let lease = cache.lease(*node, ttl).await.unwrap();
        assert!(cache.set_no_pending_queries(*node, lease, ttl).await.unwrap());
    };
    join_all(nodes.iter().map(mark)).await;

    let migrate_and_create = async {
        let migration = cluster.start_migration(PREFIX, &heir);
        migration.move_keys(TARGETS / 2);
        scene.workload.progress().await;
        assert!(migration.source().run::<usize>("DBSIZE") >= TARGETS / 2);

        // The first deletes meet a half-moved slot, and the rest race the end of the migration.
        let before = redirects(migration.source());
        let (writer, targets) = (scene.instances[0].clone(), nodes.clone());
        let create = tokio::spawn(async move { writer.create(&targets).await });
        let under_way = async || redirects(migration.source()) >= before + TARGETS / 5;
        eventually("deletes to be redirected", under_way).await;
        migration.finish();
        create.await.unwrap().unwrap();
    };
    scene.workload.fault(Fault::Cache, migrate_and_create).await;

    // The checker judges each of these. Any that a marker may still hide is served again.
    let deliver = async |node: NodeId| {
        let served = async || !scene.instances[1].serve(node).await.unwrap().queries.is_empty();
        eventually("the query", served).await;
    };
    stream::iter(nodes).for_each_concurrent(100, deliver).await;
    assert!(has_marker(&heir, scene.workload.warm_node().await));
    scene.finish().await;
}
