//! Both builds on one PostgreSQL and one Redis, as in a rolling upgrade.

use std::{ops::Range, time::Duration};

use dispatch_tests::{ScratchDatabase, eventually, servers::Redis};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::load::{Load, assert_untroubled, hits, rows};
use crate::harness::{Agent, Server, send};

const MIGRATIONS: &str = "SELECT count(*) FROM dispatch_migrations";

#[tokio::test]
#[ignore = "needs the last release, PostgreSQL and Redis: run tests/packages"]
async fn a_rolling_upgrade_hides_no_query_and_loses_no_result() {
    upgrade(false).await;
}

#[tokio::test]
#[ignore = "needs the last release, PostgreSQL and Redis: run tests/packages"]
async fn so_does_one_that_turns_the_near_cache_on() {
    upgrade(true).await;
}

async fn upgrade(near_cache: bool) {
    let (database, redis) = (ScratchDatabase::postgres(), Redis::start());
    let cache = redis.url();
    // With repair this rare, only an invalidation can deliver a query.
    let flags = flags(&database, &cache, "1h");
    let new_flags = [&flags[..], if near_cache { &["--near-cache"] } else { &[] }].concat();
    let load = Load::default();
    let old = load.add(Server::start_released(&flags).await, false);
    let before = Lasting::create(&old.server, "before").await;

    let steps = async {
        load.stage().await;
        let released_migrations = database.number(MIGRATIONS).await;
        let new = load.add(Server::start(&new_flags).await, near_cache);
        assert!(database.number(MIGRATIONS).await > released_migrations);
        load.stage().await;
        assert_eq!(redis.statistic("tracking_clients:") > 0, near_cache);
        let during = Lasting::create(&new.server, "during").await;
        before.answer(0..4, &[&old.server, &new.server]).await;

        // The old build starts on the migrated tables, as it would to roll back.
        load.retire(old).await;
        let old = load.add(Server::start_released(&flags).await, false);
        load.stage().await;
        during.answer(0..4, &[&old.server, &new.server]).await;
        load.assert_nothing_lost(&old.server).await;

        load.retire(old).await;
        load.stage().await;
        for lasting in [before, during] {
            lasting.answer(4..Lasting::NODES, &[&new.server]).await;
            lasting.assert_completed(&new.server).await;
        }
        new
    };
    let new = load.during(steps).await;
    load.assert_nothing_lost(&new.server).await;
    assert_untroubled(&new.server).await;
}

#[tokio::test]
#[ignore = "needs the last release, PostgreSQL and Redis: run tests/packages"]
async fn each_build_believes_the_others_markers() {
    let (database, redis) = (ScratchDatabase::postgres(), Redis::start());
    let cache = redis.url();
    let flags = flags(&database, &cache, "1h");
    let (old, new) = (Server::start_released(&flags).await, Server::start(&flags).await);
    for (filler, reader) in [(&old, &new), (&new, &old)] {
        // A read that Redis is slow to answer is no hit, so it may take another node.
        let mut tries = 0;
        eventually("a node's first check-in on an instance to hit", async || {
            tries += 1;
            let agent = filler.enroll(&format!("{}-{tries}", filler.address())).await;
            until_it_hits(&agent, filler).await;
            let before = hits(reader).await;
            assert!(agent.offered(reader).await.is_empty());
            hits(reader).await > before
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs the last release, PostgreSQL and Redis: run tests/packages"]
async fn each_build_sees_within_max_staleness_what_the_other_did_not_tell_it() {
    for old_writes in [true, false] {
        let (database, redis) = (ScratchDatabase::postgres(), Redis::start());
        let cache = redis.url();
        // The writer has no cache, so every invalidation is lost, and only the reader repairs.
        let (deaf, caching) = (flags(&database, "none", "1s"), flags(&database, &cache, "1s"));
        let (writer, reader) = match old_writes {
            true => (Server::start_released(&deaf).await, Server::start(&caching).await),
            false => (Server::start(&deaf).await, Server::start_released(&caching).await),
        };
        let (asked, removed) = (writer.enroll("asked").await, writer.enroll("removed").await);
        until_it_hits(&removed, &reader).await;
        until_it_hits(&asked, &reader).await;

        let removal = writer.api(Method::DELETE, &writer.node_path("removed").await);
        assert_eq!(send(removal).await.0, 204);
        let id = writer.ask_all().await;
        // The bound itself. A slow machine only makes the check-ins later.
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(asked.offered(&reader).await, [&*id]);
        assert_eq!(removed.read(&reader).await, (200, json!({"node_invalid": true})));
    }
}

fn flags<'a>(database: &'a ScratchDatabase, cache: &'a str, staleness: &'a str) -> Vec<&'a str> {
    let stores = ["--database", database.url(), "--cache", cache];
    let bounds = ["--max-staleness", staleness, "--heal-within", "1h"];
    let secrets = ["--enroll-secret", "secret", "--api-token", "token"];
    [&["--plain-http"][..], &stores, &bounds, &secrets].concat()
}

async fn until_it_hits(agent: &Agent, server: &Server) {
    let before = hits(server).await;
    eventually("a hit", async || {
        assert!(agent.offered(server).await.is_empty());
        hits(server).await > before
    })
    .await;
}

/// A query that stays open while instances come and go, with nodes of its own.
struct Lasting {
    id: String,
    agents: Vec<Agent>,
}

impl Lasting {
    const NODES: usize = 6;

    async fn create(server: &Server, tag: &str) -> Self {
        let mut agents = Vec::new();
        for number in 0..Self::NODES {
            let host = format!("{tag}-{number}");
            agents.push(server.enroll(&host).await);
            server.tag(&host, tag).await;
        }
        Self { id: server.create(json!({"query": "SELECT 2", "tag_list": [tag]})).await, agents }
    }

    /// Has these nodes answer at once, each through all the servers, as if it had to retry.
    async fn answer(&self, nodes: Range<usize>, servers: &[&Server]) {
        let answer = async |node: usize| {
            let agent = &self.agents[node];
            for server in servers {
                assert_eq!(agent.offered(server).await, [&*self.id]);
            }
            join_all(servers.iter().map(|it| agent.answer(it, &self.id, json!([{"node": node}]))))
                .await;
        };
        join_all(nodes.map(answer)).await;
    }

    async fn assert_completed(&self, server: &Server) {
        let query = server.get(&format!("/queries/{}", self.id)).await;
        assert!(query["status"] == "completed" && query["succeeded"] == Self::NODES, "{query}");
        let mut stored = rows(server, &self.id).await;
        stored.sort_by_key(|rows| rows[0]["node"].as_u64());
        assert_eq!(stored, Vec::from_iter((0..Self::NODES).map(|node| json!([{"node": node}]))));
    }
}
