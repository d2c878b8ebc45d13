//! Waking a waiter on another instance. Repair is too rare here to do it in the channel's place.

use dispatch_cache_redis::{NodeId, RedisCache};
use dispatch_queries::{MemoryStore, NewQuery, Outcome, Queries, QueryStore, Wake, WakeChannel};
use dispatch_tests::{
    eventually,
    servers::{Redis, Sentinel, Transport},
};
use tokio::{
    sync::mpsc::{UnboundedReceiver, unbounded_channel},
    task::JoinHandle,
};

use super::{
    HOUR, NODE, assert_works, connect, documented_acl, is_marked, logged_in, patient,
    proxy::{Habits, Proxies},
    topology::{Topology, on_topologies},
    wait_until_writable,
};
use crate::log::Log;

const CHANNEL: &str = "osctrl:tls:query-dispatch:wake:0";

type Engine = Queries<RedisCache, MemoryStore>;

async fn engine(url: &str, store: &MemoryStore) -> Engine {
    let builder = Queries::builder(connect(url).await, store.clone());
    let builder = builder.cache_budget(HOUR).invalidation_timeout(HOUR);
    builder.max_staleness(HOUR).heal_within(HOUR).start().await.unwrap()
}

/// Returns once the waiter has found nothing.
async fn asleep(engine: &Engine) -> JoinHandle<()> {
    let waiting = engine.clone();
    let waiter = tokio::spawn(async move {
        let [query] = &waiting.wait_for_work(NODE, HOUR).await.unwrap()[..] else { panic!() };
        waiting.report(NODE, query.id(), Outcome::from_rows("[]").unwrap()).await.unwrap();
    });
    eventually("a marker", async || is_marked(engine.cache(), NODE).await).await;
    waiter
}

async fn expect_work(waiter: JoinHandle<()>) {
    eventually("the waiter to wake", async || waiter.is_finished()).await;
    waiter.await.unwrap();
}

async fn until_subscribed(servers: &[&Redis]) {
    let listeners =
        |server: &&Redis| server.run::<(String, usize)>(&format!("PUBSUB NUMSUB {CHANNEL}")).1;
    eventually("a subscription", async || servers.iter().map(listeners).sum::<usize>() == 1).await;
}

fn query() -> NewQuery {
    NewQuery::new("SELECT 1")
}

on_topologies!(a_create_wakes_another_instance_with_the_documented_acl: single, sentinel, cluster);

async fn a_create_wakes_another_instance_with_the_documented_acl(topology: Topology) {
    let servers = topology.start(Transport::Plain, documented_acl("dispatch"));
    let (url, store) = (logged_in(&servers.url(), "dispatch:PASSWORD"), MemoryStore::new());
    let (writer, reader) = (engine(&url, &store).await, engine(&url, &store).await);

    // The second is too many to name, and the third shows that the first was not luck.
    for count in [8, 6_000, 8] {
        let waiter = asleep(&reader).await;
        until_subscribed(&servers.primaries()).await;
        writer.create(query(), &(0..count).map(NodeId::new).collect::<Vec<_>>()).await.unwrap();
        expect_work(waiter).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn wakes_go_on_after_lost_connections_and_one_that_was_missed_is_made_up() {
    let (redis, store) = (Redis::start(), MemoryStore::new());
    let (writer, reader) = (engine(&redis.url(), &store).await, engine(&redis.url(), &store).await);

    let waiter = asleep(&reader).await;
    until_subscribed(&[&redis]).await;
    writer.create(query(), &[NODE]).await.unwrap();
    expect_work(waiter).await;

    // Nothing is published for this one.
    let waiter = asleep(&reader).await;
    store.create(&query(), &[NODE]).await.unwrap();
    redis.run::<()>("CLIENT KILL TYPE pubsub");
    expect_work(waiter).await;

    // The publisher alone loses its connection, and finds out only when it has a wake to send.
    let waiter = asleep(&reader).await;
    let clients: String = redis.run("CLIENT LIST");
    let publisher = clients.lines().find(|client| client.contains("cmd=p")).unwrap();
    redis.run::<()>(&format!("CLIENT KILL ID {}", &publisher.split(' ').next().unwrap()[3..]));
    writer.create(query(), &[NODE]).await.unwrap();
    expect_work(waiter).await;

    redis.restart();
    wait_until_writable(writer.cache()).await;
    wait_until_writable(reader.cache()).await;
    let waiter = asleep(&reader).await;
    until_subscribed(&[&redis]).await;
    writer.create(query(), &[NODE]).await.unwrap();
    expect_work(waiter).await;
}

/// What a listener hears, and its task.
fn listen(cache: &RedisCache) -> (UnboundedReceiver<Wake>, JoinHandle<()>) {
    let (cache, (heard, wakes)) = (cache.clone(), unbounded_channel());
    (wakes, tokio::spawn(async move { cache.listen(&|wake| _ = heard.send(wake)).await }))
}

async fn next(wakes: &mut UnboundedReceiver<Wake>) -> Wake {
    eventually("a wake", async || !wakes.is_empty()).await;
    wakes.try_recv().unwrap()
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn both_ends_follow_a_failover() {
    let sentinel = Sentinel::start();
    let cache = connect(&sentinel.url()).await;
    let (mut wakes, _listener) = listen(&cache);
    assert_eq!(next(&mut wakes).await, Wake::Any);
    cache.send(&[NODE]);
    assert_eq!(next(&mut wakes).await, Wake::Nodes(vec![NODE]));

    sentinel.fail_over();
    sentinel.primary().kill();
    until_subscribed(&[sentinel.replica()]).await;
    cache.send(&[NODE]);
    while next(&mut wakes).await != Wake::Nodes(vec![NODE]) {}
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn another_prefix_or_database_is_not_heard_and_nothing_outlives_the_cache() {
    let redis = Redis::start();
    let cache = connect(&redis.url()).await;
    let (mut wakes, listener) = listen(&cache);
    assert_eq!(next(&mut wakes).await, Wake::Any);

    let others = [
        patient(&redis.url()).prefix("other").connect().await.unwrap(),
        connect(&format!("{}/1", redis.url())).await,
    ];
    others.iter().for_each(|other| other.send(&[NodeId::new(1)]));
    eventually("both to publish", async || redis.statistic("cmdstat_publish:calls=") == 2).await;
    cache.send(&[NODE]);
    assert_eq!(next(&mut wakes).await, Wake::Nodes(vec![NODE]));

    listener.abort();
    drop((cache, others));
    eventually("only the test's connection", async || redis.statistic("connected_clients:") == 1)
        .await;
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn without_pub_sub_one_warning_is_logged_and_the_cache_works() {
    let log = Log::capture();
    let redis = Redis::start_with("user keys on >PASSWORD ~* resetchannels +@all");
    let intercept = |words: &[String]| {
        matches!(&*words[0], "PUBLISH" | "SUBSCRIBE").then_some("-ERR unknown command\r\n")
    };
    let proxies = Proxies::start(&[&redis], Habits { intercept, ..Habits::default() });

    let mut listeners = Vec::new();
    for url in [logged_in(&redis.url(), "keys:PASSWORD"), proxies.in_place_of(&redis.url())] {
        let cache = connect(&url).await;
        cache.send(&[NODE]);
        listeners.push((listen(&cache), cache));
    }
    let warned = async || ["NOPERM", "unknown command"].iter().all(|why| log.text().contains(why));
    eventually("both warnings", warned).await;
    for (_, cache) in &listeners {
        assert_works(cache).await;
    }

    redis.run::<()>("ACL SETUSER keys allchannels");
    assert_eq!(next(&mut listeners[0].0.0).await, Wake::Any);
    log.expect(&["WARN Redis's pub/sub cannot be used"; 2]);
}
