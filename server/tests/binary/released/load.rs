//! Queries that are created, read and answered without a pause, through whichever instances are
//! in service.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use dispatch_tests::eventually;
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Agent, Server};

/// Each is asked one query after another.
const NODES: usize = 4;
/// Twice what it takes to go every way through two instances.
const ROUNDS_PER_STAGE: usize = 32;
/// The load ends by itself, however long an instance takes to start.
const MOST_ROUNDS: usize = 5_000;
/// How late Fresh starts, on an instance with the near cache, for a writer without it.
const NEAR_CACHE_LAG: Duration = Duration::from_millis(10);

pub(super) struct Instance {
    pub(super) server: Server,
    pub(super) has_near_cache: bool,
}

#[derive(Default)]
pub(super) struct Load {
    in_service: RefCell<Vec<Rc<Instance>>>,
    begun: Cell<usize>,
    stopping: Cell<bool>,
    /// Each query whose result was acknowledged, and its round.
    answered: RefCell<Vec<(String, usize)>>,
}

impl Load {
    pub(super) fn add(&self, server: Server, has_near_cache: bool) -> Rc<Instance> {
        let instance = Rc::new(Instance { server, has_near_cache });
        self.in_service.borrow_mut().push(Rc::clone(&instance));
        instance
    }

    /// Takes an instance out of service as a load balancer would, and then stops it.
    pub(super) async fn retire(&self, instance: Rc<Instance>) {
        self.in_service.borrow_mut().retain(|other| !Rc::ptr_eq(other, &instance));
        eventually("its rounds to end", async || Rc::strong_count(&instance) == 1).await;
        let mut server = Rc::into_inner(instance).unwrap().server;
        assert_untroubled(&server).await;
        server.signal(Signal::SIGTERM);
        assert!(server.exit_status().await.success());
    }

    /// Keeps up the load for as long as `steps` takes.
    pub(super) async fn during<T>(&self, steps: impl Future<Output = T>) -> T {
        let steps = async {
            let outcome = steps.await;
            self.stopping.set(true);
            outcome
        };
        tokio::join!(steps, join_all((0..NODES).map(|node| self.keep_asking(node)))).0
    }

    /// Waits until queries have gone every way through the instances now in service.
    pub(super) async fn stage(&self) {
        let enough = self.begun.get() + ROUNDS_PER_STAGE;
        eventually("a stage's rounds", async || {
            self.answered.borrow().iter().filter(|(_, round)| *round < enough).count() == enough
        })
        .await;
    }

    /// Checks that this instance has every result that any has acknowledged.
    pub(super) async fn assert_nothing_lost(&self, server: &Server) {
        let answered = self.answered.borrow().clone();
        for (id, round) in &answered {
            assert_eq!(rows(server, id).await, [answer(*round)], "round {round}");
        }
        println!("{} results are all there", answered.len());
    }

    async fn keep_asking(&self, node: usize) {
        let host = format!("busy-{node}");
        let first = Rc::clone(&self.in_service.borrow()[0]);
        let agent = first.server.enroll(&host).await;
        drop(first);
        while !self.stopping.get() {
            let round = self.begun.replace(self.begun.get() + 1);
            assert!(round < MOST_ROUNDS, "the steps outlasted the load");
            let id = self.ask(&agent, &host, round).await;
            self.answered.borrow_mut().push((id, round));
        }
    }

    /// One query's life. The bits of `round` choose its way.
    async fn ask(&self, agent: &Agent, host: &str, round: usize) -> String {
        let instances = self.in_service.borrow().clone();
        let [creator, reader, writer] =
            [0, 1, 2].map(|bit| &instances[(round >> bit) % instances.len()]);
        let check_in_everywhere =
            async || join_all(instances.iter().map(|it| agent.offered(&it.server))).await.concat();

        // Either a marker is there for the create to delete, or fills race with it.
        if (round >> 3).is_multiple_of(2) {
            for _ in 0..3 {
                assert!(check_in_everywhere().await.is_empty(), "offered again in round {round}");
            }
        }
        let create_and_read = async {
            let id = creator.server.create(json!({"query": "SELECT 1", "host_list": [host]})).await;
            if reader.has_near_cache && !creator.has_near_cache {
                // The bound itself. A slow machine only makes the check-in later.
                tokio::time::sleep(NEAR_CACHE_LAG).await;
            }
            assert_eq!(agent.offered(&reader.server).await, [&*id], "hidden in round {round}");
            id
        };
        let (id, _) = tokio::join!(create_and_read, check_in_everywhere());
        // No fill that lost the race has left a marker.
        assert_eq!(agent.offered(&reader.server).await, [&*id], "hidden late in round {round}");

        agent.answer(&writer.server, &id, answer(round)).await;
        assert_eq!(rows(&creator.server, &id).await, [answer(round)], "round {round}");
        id
    }
}

fn answer(round: usize) -> Value {
    json!([{"round": round.to_string()}])
}

/// The rows of each of a query's results.
pub(super) async fn rows(server: &Server, id: &str) -> Vec<Value> {
    let results = server.list(&format!("/queries/{id}/results")).await;
    results.into_iter().map(|mut result| result["rows"].take()).collect()
}

pub(super) async fn hits(server: &Server) -> f64 {
    server.metric(r#"dispatch_check_ins_total{outcome="hit"}"#).await
}

/// An instance that never believed a marker would pass every other check.
pub(super) async fn assert_untroubled(server: &Server) {
    assert!(hits(server).await > 0.0);
    assert!(!server.log().contains(r#""level":"ERROR""#));
}
