//! Every call of the store and the registry, each with the number of rows that it is about.

use std::{
    cell::RefCell,
    time::{Duration, SystemTime},
};

use dispatch_cache_null::NullCache;
use dispatch_queries::{
    CountBy, Enrollment, Error, NewQuery, NodeId, NodeRegistry, PageRequest, PendingWork, Queries,
    QueryFilter, QueryId, QueryStore, ResultFilter, Revision, Scope, SqlStore, Target,
};
use dispatch_tests::{ScratchDatabase, eventually};
use futures_util::future::try_join_all;

use super::{bulk, gauge::Gauge};
use crate::store::steps::{HOUR, create, ids, no_rows, quiet_registry, unknown_key};

/// The targets of the tour's large query, when it is to leave the tables small.
pub(super) const SMALL: usize = 10;
pub(super) const LARGE: usize = 600;
const PAGE: usize = 5;

struct Tour<'a> {
    database: &'a ScratchDatabase,
    store: &'a SqlStore,
    registry: NodeRegistry,
    gauge: &'a dyn Gauge,
    size: usize,
    excesses: RefCell<Vec<String>>,
}

/// Returns the calls that did too much work.
pub(super) async fn tour(
    database: &ScratchDatabase,
    store: &SqlStore,
    gauge: &dyn Gauge,
    size: usize,
) -> Vec<String> {
    let registry = quiet_registry(store).await;
    let tour = Tour { database, store, registry, gauge, size, excesses: RefCell::default() };
    let nodes = tour.enrol().await;
    let queries = tour.ask_and_answer(&nodes).await;
    tour.overrun(nodes[2], queries).await;
    tour.list(nodes[1], queries).await;
    tour.as_a_team(nodes[1], queries).await;
    if size == LARGE {
        tour.read_among_clones().await;
    }
    tour.end(&nodes, queries).await;
    tour.excesses.into_inner()
}

fn page() -> PageRequest {
    PageRequest::new().limit(PAGE)
}

impl Tour<'_> {
    async fn check<T>(
        &self,
        name: &str,
        items: usize,
        call: impl Future<Output = Result<T, Error>>,
    ) -> T {
        self.gauge.reset();
        let value = call.await.unwrap_or_else(|error| panic!("{name}: {error}"));
        let excess = self.gauge.excess(items).map(|excess| format!("{name}: {excess}"));
        self.excesses.borrow_mut().extend(excess);
        value
    }

    /// Enrols a tenth of `size` nodes, and finds them again.
    async fn enrol(&self) -> Vec<NodeId> {
        let (registry, count) = (&self.registry, (self.size / 10).max(3));
        let name = QueryId::unique().to_string();
        let host = |number| format!("{name}-{number}");
        let enroll = |number| registry.enroll(Enrollment::new(host(number)).hostname(host(number)));
        self.check("enrol many", count, try_join_all((0..count).map(enroll))).await;
        // Each known node is looked for among the batch's rows, which are 64 at most.
        let enrolled = self
            .check("enrol again", count * count / 4, try_join_all((0..count).map(enroll)))
            .await;
        let rare = registry.enroll(Enrollment::new(host(0)).platform(&name));
        let node = self.check("enrol one", 1, rare).await.node();
        self.check("enrol a UUID", 1, registry.enroll(Enrollment::new(&name))).await;
        self.check("check a key", 1, registry.authenticate(&unknown_key())).await;
        try_join_all(enrolled.iter().map(|node| registry.authenticate(node.key()))).await.unwrap();
        // Each row is found, locked and then fetched again, all of which counts for one step.
        self.check("write last_seen", count * 3 / 2, registry.flush()).await;

        self.check("tag", 1, registry.tag(node, &name)).await;
        let renamed = format!(r#"{{"system_info": {{"hostname": "{name}.test"}}}}"#);
        registry.refresh_details(enrolled[2].node(), &renamed).unwrap();
        self.check("write details", 2, registry.flush()).await;
        self.check("find as of", 1, registry.find_as_of(&[(node, SystemTime::now())])).await;
        self.check("find", 1, registry.find(&[node])).await;
        self.check("list by name", 1, registry.nodes_named(&host(1), page())).await;
        let first = self.check("list nodes", PAGE, registry.nodes(page())).await;
        self.check("list more nodes", PAGE, registry.nodes(page().after(first.next()))).await;
        let any = Target::matching;
        self.check("resolve hosts", 2, registry.resolve(&any().hosts([host(0), host(1)]))).await;
        self.check("resolve a tag", 1, registry.resolve(&any().tags([&name]))).await;
        self.check("resolve a platform", 1, registry.resolve(&any().platforms([&name]))).await;
        let finer = any().all_tags([&name]).not_tags(["none"]).seen_within(HOUR);
        self.check("resolve a finer target", 2, registry.resolve(&finer)).await;
        self.check("holders of a tag", 1, registry.tag_holders(&[&name], None)).await;
        self.check("retag", 2, registry.retag(&[node], &["rare"], &["unused"])).await;
        self.check("mark as seen", 1, registry.mark_seen(node)).await;
        self.check("untag", 1, registry.untag(node, &name)).await;
        self.follow_keys().await;
        ids(&enrolled)
    }

    async fn follow_keys(&self) {
        let store = self.store;
        let follower =
            NodeRegistry::builder(store.clone()).max_staleness(Duration::from_millis(50));
        let _follower = follower.start().await.unwrap();
        let reads = async |count| {
            let goal = store.statements() + count;
            eventually("reads of the keys", async || store.statements() >= goal).await;
            Ok(())
        };
        // The first few load every key, a page at a time.
        reads(5).await.unwrap();
        self.check("follow the keys", PAGE, reads(2)).await;
    }

    /// Returns a large query and a small one, both still running.
    async fn ask_and_answer(&self, nodes: &[NodeId]) -> [QueryId; 2] {
        let (store, query, few) = (self.store, NewQuery::new("SELECT 1"), &nodes[..3]);
        let strangers = (2_000..).map(NodeId::new).take(self.size);
        let targets: Vec<_> = nodes.iter().copied().chain(strangers).collect();
        create(store, &few[..1]).await;
        let before_large = self.check("newest revision", 1, store.newest_revision()).await;
        let large = self.check("create large", targets.len(), store.create(&query, &targets)).await;
        let before_small = store.newest_revision().await.unwrap();
        let small = self.check("create small", 3, store.create(&query, few)).await;

        for after in [None, Some(NodeId::new(2_005))] {
            self.check("catch up", 2 * PAGE, store.pending_nodes(before_large, after, PAGE)).await;
            self.check("sweep", PAGE, store.pending_nodes(Revision::ZERO, after, PAGE)).await;
        }
        self.check("catch up a little", 3, store.pending_nodes(before_small, None, 5_000)).await;
        self.check("check in", 4, store.pending(few[0])).await;
        self.check("check in, idle", 1, store.pending(NodeId::new(-7))).await;
        let check_ins = try_join_all(nodes.iter().take(60).map(|&node| store.pending(node)));
        self.check("check in together", 120, check_ins).await;

        self.check("report", 1, store.report(few[0], large, no_rows())).await;
        let both = [large, small].map(|id| store.report(few[1], id, no_rows()));
        self.check("report on two queries", 2, try_join_all(both)).await;
        let half = &targets[3..][..self.size / 2];
        let reports = try_join_all(half.iter().map(|&node| store.report(node, large, no_rows())));
        self.check("report together", half.len(), reports).await;
        let more = [few[0], NodeId::new(-8)];
        self.check("add nodes", 2, store.add_nodes(large, &more)).await;
        if self.size == LARGE {
            let (id, node) = (bulk::wide_query(), few[1]);
            self.check("add to a wide query", 1, store.add_nodes(id, &[node])).await;
            self.check("report to a wide query", 1, store.report(node, id, no_rows())).await;
        }
        [large, small]
    }

    async fn overrun(&self, node: NodeId, [_, small]: [QueryId; 2]) {
        let engine = Queries::without_repair(NullCache, self.store.clone());
        let linked_and_not = [small, QueryId::unique()];
        self.check("record an overrun", 2, engine.record_overrun(node, &linked_and_not)).await;
        self.check("expire beside a recall", PAGE, self.store.expire()).await;
        self.check("forget an overrun", 2, engine.forget_overrun(node, &linked_and_not)).await;
        self.store.note_offer(node, &self.check("outline", 4, self.store.outline(node)).await);
        self.check("count offers", 4, self.store.flush_offers()).await;
        self.store.excuse(node);
        self.check("excuse a node", 4, self.store.flush_offers()).await;
    }

    /// A team of one node does little work, however large the query and the fleet.
    async fn as_a_team(&self, node: NodeId, [large, small]: [QueryId; 2]) {
        let tag = QueryId::unique().to_string();
        self.registry.tag(node, &tag).await.unwrap();
        let scope = Scope::tags([&tag]).unwrap();
        let store = self.store.within(&scope);
        let registry = self.registry.within(&scope);
        assert_eq!(self.check("a team's status", PAGE, store.status(large)).await.expected(), 1);
        self.check("a team's queries", PAGE, store.queries(page().limit(1))).await;
        self.check("a team's results", PAGE, store.results(small, page())).await;
        self.check("a team's unanswered", PAGE, store.unanswered(small, page())).await;
        self.check("a team's nodes", PAGE, registry.nodes(page())).await;
        self.check("a team's node", PAGE, registry.find(&[node])).await;
        self.check("a team's tags", PAGE, registry.tag_counts("", PAGE)).await;
        self.check("all of a team", PAGE, registry.resolve(&Target::all())).await;
        self.check("a tag outside a team", PAGE, registry.is_tag_used_outside(&tag)).await;
    }

    async fn list(&self, node: NodeId, [large, small]: [QueryId; 2]) {
        let store = self.store;
        self.check("status", 1, store.status(large)).await;
        let first = self.check("list queries", PAGE, store.queries(page())).await;
        self.check("list more queries", PAGE, store.queries(page().after(first.next()))).await;
        self.check("missing queries", 2, store.missing_queries(&[small, QueryId::unique()])).await;
        let search = QueryFilter::new().containing("select 1");
        self.check("search", PAGE, store.find_queries(&search, page().limit(1))).await;
        self.check("history", PAGE, store.node_history(node, page().limit(1))).await;
        self.check("count", PAGE, store.count_by(small, &CountBy::columns(["n"]))).await;
        let failed = store.filtered_results(small, ResultFilter::Failed, page());
        self.check("filtered results", PAGE, failed).await;
        let mut queries = vec![small];
        if self.size == LARGE {
            queries.extend([bulk::wide_query(), bulk::cancelled_query()]);
        }
        for id in queries {
            let first = self.check("results", PAGE, store.results(id, page())).await;
            self.check("more results", PAGE, store.results(id, page().after(first.next()))).await;
            let last = i64::MAX.to_string().parse().unwrap();
            let contested = self.registry.contested_among_results(id, None, last);
            // It looks at the nodes that `enrol` enrolled twice, and not at every result.
            self.check("contested among all results", PAGE + self.size / 10, contested).await;
            let first = self.check("unanswered", 2 * PAGE, store.unanswered(id, page())).await;
            let next = page().after(first.next());
            self.check("more unanswered", 2 * PAGE, store.unanswered(id, next)).await;
        }
    }

    /// A page must not pay for the contests of nodes that are not on it.
    async fn read_among_clones(&self) {
        let id = bulk::wide_query();
        let first = self.store.results(id, page()).await.unwrap();
        let up_to = first.next().unwrap();
        for (sign, add, undo) in bulk::SIGNS_OF_CLONES {
            self.database.execute(add).await;
            let contested = self.registry.contested_among_results(id, None, up_to);
            self.check(&format!("contested on a page, among {sign}"), PAGE, contested).await;
            self.database.execute(undo).await;
        }
    }

    async fn end(&self, nodes: &[NodeId], [large, small]: [QueryId; 2]) {
        let (store, targets) = (self.store, self.size + nodes.len());
        self.check("remove", 4, self.registry.remove(nodes[0])).await;
        self.check("expire nothing", PAGE, store.expire()).await;
        self.check("purge nothing", PAGE, store.purge(HOUR)).await;
        let age = async |id| {
            let age = format!("UPDATE dispatch_queries SET ends_at = 1 WHERE id = '{id}'");
            self.database.execute(&age).await;
        };
        for (size, id, items) in [("small", small, PAGE), ("large", large, targets)] {
            self.check(&format!("cancel {size}"), items, store.cancel(id)).await;
            age(id).await;
            assert_eq!(self.check(&format!("purge {size}"), items, store.purge(HOUR)).await, 1);
        }

        let unused = self.registry.enroll(Enrollment::new("unused")).await.unwrap().node();
        self.registry.remove(unused).await.unwrap();
        let age = format!("UPDATE dispatch_nodes SET removed_at = 1 WHERE id = {unused}");
        self.database.execute(&age).await;
        self.check("purge a node", PAGE, store.purge(HOUR)).await;
    }
}
