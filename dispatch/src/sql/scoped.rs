//! A store that is held to a [`Scope`].

use super::{
    SqlStore,
    database::Connection,
    operations::scoped::{Fewer, Share},
    status::no_such_query,
};
use crate::{Cursor, Error, NodeId, Page, QueryId, QueryState, QueryStatus, Scope};

/// A page of queries takes no more once so many nodes have been looked up for its counts.
const PAGE_LOOK_UPS: u64 = 200_000;

impl SqlStore {
    /// A handle on the same store, to which other nodes than the scope's do not exist.
    ///
    /// - It has the queries with a target in the scope, and those that were
    ///   [made within](crate::NewQuery::within) it. Any other is
    ///   [`NotFound`](crate::ErrorKind::NotFound).
    /// - Their counts, states, targets, results and counted values are those of the scope's nodes.
    ///   A page of queries may end early, where those are many.
    /// - Of a query that was made outside, it has no [`target`](QueryStatus::target), and cannot
    ///   cancel one that [reaches outside](QueryStatus::reaches_outside).
    ///
    /// Creating, delivering, reporting, expiring and purging take no notice of a scope. Choose a
    /// new query's nodes with `NodeRegistry::within`.
    #[must_use]
    pub fn within(&self, scope: &Scope) -> Self {
        Self { scope: scope.clone(), ..self.clone() }
    }
}

/// The nodes that are in a scope, as of one moment.
pub(crate) struct Members(Option<Vec<NodeId>>);

impl Members {
    pub(crate) const ALL: Self = Self(None);

    pub(crate) fn has(&self, node: NodeId) -> bool {
        self.0.as_ref().is_none_or(|nodes| nodes.binary_search(&node).is_ok())
    }

    /// In ascending order. There are none if the scope is every node.
    #[cfg(feature = "nodes")]
    pub(crate) fn listed(&self) -> &[NodeId] {
        self.0.as_deref().unwrap_or_default()
    }

    fn of(mut nodes: Vec<NodeId>) -> Self {
        nodes.sort_unstable();
        nodes.dedup();
        Self(Some(nodes))
    }
}

/// None of these costs a statement if the scope is every node.
impl Connection<'_> {
    pub(crate) async fn members(&mut self, scope: &Scope) -> Result<Members, Error> {
        let Some(tags) = scope.tag_list() else { return Ok(Members::ALL) };
        self.scope_members(tags).await.map(Members::of)
    }

    /// The same, for a caller that asks only about these nodes.
    pub(crate) async fn members_among(
        &mut self,
        scope: &Scope,
        nodes: impl IntoIterator<Item = NodeId>,
    ) -> Result<Members, Error> {
        let Some(tags) = scope.tag_list() else { return Ok(Members::ALL) };
        let nodes: Vec<_> = nodes.into_iter().collect();
        self.in_scope_among(tags, &nodes).await.map(Members::of)
    }

    /// Fails, as for one that does not exist, unless the scope has this query.
    pub(super) async fn check_visible(&mut self, scope: &Scope, id: QueryId) -> Result<(), Error> {
        let Some(tags) = scope.tag_list() else { return Ok(()) };
        if self.visible_query(tags, id).await? { Ok(()) } else { Err(no_such_query(id)) }
    }

    /// The queries as the scope has them.
    pub(super) async fn narrow(
        &mut self,
        scope: &Scope,
        page: Page<QueryStatus>,
    ) -> Result<Page<QueryStatus>, Error> {
        let Some(tags) = scope.tag_list() else { return Ok(page) };
        let members = self.scope_size(tags).await?;
        let mut items = Vec::new();
        let mut look_ups = 0;
        for mut query in page.items {
            if look_ups >= PAGE_LOOK_UPS {
                return Ok(Page { items, next: Some(Cursor(query.seq + 1)) });
            }
            look_ups += members.min(query.expected);
            let fewer = if query.expected <= members { Fewer::Targets } else { Fewer::Members };
            let share = self.share_of(tags, query.seq, fewer).await?;
            if !query.reruns.is_empty() {
                query.reruns = self.visible_reruns(tags, query.id).await?;
            }
            items.extend(narrowed(query, scope, &share));
        }
        Ok(Page { items, next: page.next })
    }
}

/// `None` if the scope does not have the query.
fn narrowed(whole: QueryStatus, scope: &Scope, share: &Share) -> Option<QueryStatus> {
    let Share { succeeded, failed, unanswered } = *share;
    let expected = succeeded + failed + unanswered;
    let is_own = scope.includes(&whole.made_within);
    if expected == 0 && !is_own {
        return None;
    }
    let can_complete = !whole.is_standing || whole.state == QueryState::Expired;
    let is_complete = can_complete && expected > 0 && unanswered == 0;
    Some(QueryStatus {
        state: if is_complete { QueryState::Completed } else { whole.state },
        reaches_outside: !is_own && (whole.is_standing || expected < whole.expected),
        target: whole.target.filter(|_| is_own),
        made_within: if is_own { whole.made_within } else { Scope::all() },
        expected,
        succeeded,
        failed,
        ..whole
    })
}
