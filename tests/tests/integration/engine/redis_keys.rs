//! What the engine leaves in Redis is in osctrl's format, which others read and delete.

use dispatch_cache_redis::RedisCache;
use dispatch_queries::{NodeId, Queries, SqlStore};
use dispatch_tests::{ScratchDatabase, servers::Redis};

use super::rig::{
    CheckIn::{Hit, Read},
    HOUR, check_in, create, patient,
};

#[tokio::test]
#[ignore = "needs Redis and PostgreSQL: run tests/run"]
async fn keys_have_their_exact_text_and_a_ttl() {
    for database in [ScratchDatabase::sqlite(), ScratchDatabase::postgres()] {
        check_keys(database.store().await).await;
    }
}

async fn check_keys(store: SqlStore) {
    let redis = Redis::start();
    let cache = RedisCache::builder(redis.url()).timeout(HOUR).connect().await.unwrap();
    let engine = patient(Queries::builder(cache, store)).start().await.unwrap();
    let keys = || {
        let mut keys: Vec<String> = redis.run("KEYS *");
        keys.sort();
        keys
    };

    let nodes = [i64::MIN, 7, i64::MAX].map(NodeId::new);
    let expected = [
        "osctrl:tls:query-dispatch:-9223372036854775808",
        "osctrl:tls:query-dispatch:7",
        "osctrl:tls:query-dispatch:9223372036854775807",
    ];
    for node in nodes {
        check_in(&engine, node).await;
    }
    assert_eq!(keys(), expected);
    for key in expected {
        assert_eq!(redis.run::<String>(&format!("GET {key}")), "1");
        assert!((11..=24).contains(&(redis.run::<i64>(&format!("TTL {key}")) / 3600)));
    }

    let (node, key) = (nodes[1], expected[1]);
    assert_eq!(check_in(&engine, node).await, Hit);
    for command in [format!("DEL {key}"), format!("SET {key} 11")] {
        redis.run::<()>(&command);
        assert_eq!(check_in(&engine, node).await, Read(vec![]), "after {command}");
        assert_eq!(check_in(&engine, node).await, Hit);
    }

    let query = create(&engine, &nodes).await;
    assert!(keys().is_empty());

    // A check-in that finds work leaves only its lease, which is no marker and expires too.
    assert_eq!(check_in(&engine, node).await, Read(vec![query]));
    assert_eq!(keys(), [key]);
    assert_ne!(redis.run::<Vec<u8>>(&format!("GET {key}")), b"1");
    assert!(redis.run::<i64>(&format!("TTL {key}")) > 0);
}
