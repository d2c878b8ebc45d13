use crate::{
    Error, NewQuery, NodeId, Outcome, PendingQuery, PendingWork, QueryId, QueryStore, Reported,
    Revision, async_trait,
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
