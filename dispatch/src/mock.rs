use crate::{
    Error, NewQuery, NodeId, NodeIdType, Outcome, PendingQuery, PendingWork, QueryId, QueryStore,
    Reported, Revision, ScanWork, async_trait,
};

mockall::mock! {
    /// A [mockall](https://docs.rs/mockall) mock of [`QueryStore`] and [`PendingWork`].
    ///
    /// Give it to [`Queries::without_repair`](crate::Queries::without_repair), which makes no
    /// call in the background, where a failed expectation would go unseen.
    ///
    /// ```
    /// use dispatch_queries::{MockDispatchCache, MockQueryStore, NodeId, Queries};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), dispatch_queries::Error> {
    /// let mut cache = MockDispatchCache::new();
    /// cache.expect_has_no_pending_queries().returning(|_| Ok(true));
    /// let mut store = MockQueryStore::new();
    /// store.expect_pending().never();
    ///
    /// let queries = Queries::without_repair(cache, store);
    /// assert!(queries.node_queries(NodeId::new(7)).await?.is_empty());
    /// # Ok(()) }
    /// ```
    ///
    /// # What the engine calls
    ///
    /// | Your call | Calls to expect, in order |
    /// |---|---|
    /// | `node_queries`, with a marker | cache `has_no_pending_queries` |
    /// | `node_queries`, with no marker | the same, cache `lease`, store `pending`; if that is empty, cache `set_no_pending_queries` |
    /// | `node_queries`, with the cache down | the cache call that fails, store `pending`, and no more cache calls |
    /// | `wait_for_work` | those of `node_queries`, then store `pending` after each wake |
    /// | `create` | store `create`, cache `invalidate_many` |
    /// | `create_node_queries` | store `add_nodes`, cache `invalidate_many` |
    /// | `invalidate` | cache `invalidate_many`, once for each `page_size` nodes |
    /// | `report` | store `report` |
    ///
    /// The two creates pass on their nodes sorted and without duplicates, and reach neither mock
    /// with bad input. Once a call to `wait_for_work` has slept for 2 s, the engine also calls
    /// `newest_revision` and `pending_nodes` in the background. Test a longer wait on a
    /// `MemoryStore`, with tokio's time paused.
    ///
    /// # What a mock returns
    ///
    /// | Value | Make it with |
    /// |---|---|
    /// | a lease | `Lease::unique()` |
    /// | a pending query | `PendingQuery::new(QueryId::unique(), "SELECT 1")` |
    /// | a stored result | `Reported::Stored` |
    /// | a cache fault | `CacheError::new(CacheErrorKind::Unavailable, "connection refused")` |
    /// | a database fault | `Error::database("the disk is full")` |
    ///
    /// For what only `SqlStore` has, such as status and results, open one on `sqlite::memory:`.
    pub QueryStore {}

    #[async_trait]
    impl PendingWork for QueryStore {
        type Item = PendingQuery;

        async fn pending(&self, node: NodeId) -> Result<Vec<PendingQuery>, Error>;
        async fn newest_revision(&self) -> Result<Revision, Error>;
        async fn pending_nodes(
            &self,
            since: Revision,
            after_node: Option<NodeId>,
            limit: usize,
        ) -> Result<Vec<NodeId>, Error>;
    }

    #[async_trait]
    impl QueryStore for QueryStore {
        async fn create(&self, query: &NewQuery, nodes: &[NodeId]) -> Result<QueryId, Error>;
        async fn add_nodes(&self, query: QueryId, nodes: &[NodeId]) -> Result<usize, Error>;
        async fn report(
            &self,
            node: NodeId,
            query: QueryId,
            outcome: Outcome,
        ) -> Result<Reported, Error>;
    }
}

mockall::mock! {
    /// A [mockall](https://docs.rs/mockall) mock of [`ScanWork`], with your own ids and items.
    ///
    /// Give it to [`Queries::without_repair`](crate::Queries::without_repair), which makes no
    /// call in the background, where a failed expectation would go unseen.
    ///
    /// ```
    /// use dispatch_cache_moka::MokaCache;
    /// use dispatch_queries::{MockScanWork, Queries, Scanned};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), dispatch_queries::Error> {
    /// let mut store = MockScanWork::<u32, String>::new();
    /// store.expect_pending().once().returning(|_| Ok(Vec::new()));
    ///
    /// let queries = Queries::without_repair(MokaCache::new(), Scanned::new("jobs", store));
    /// assert!(queries.node_queries(7).await?.is_empty());
    /// assert!(queries.node_queries(7).await?.is_empty());
    /// # Ok(()) }
    /// ```
    pub ScanWork<Node: NodeIdType, Item: Send + Sync + 'static> {}

    #[async_trait]
    impl<Node: NodeIdType, Item: Send + Sync + 'static> ScanWork for ScanWork<Node, Item> {
        type Node = Node;
        type Item = Item;
        type Error = Error;

        async fn pending(&self, node: &Node) -> Result<Vec<Item>, Error>;
        async fn pending_nodes(&self) -> Result<Vec<Node>, Error>;
    }
}
