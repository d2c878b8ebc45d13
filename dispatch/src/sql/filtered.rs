//! Picking results in the database, so that a few among many make one page.

use super::{SqlStore, database::Purpose, listing::fitting, status::no_such_query};
use crate::{Cursor, Error, Page, PageRequest, QueryId, QueryResult};

/// Which of a query's results to list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ResultFilter {
    /// Those that have at least one row.
    WithRows,
    /// Those that are errors.
    Failed,
}

/// A page of the results that pass a [`ResultFilter`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilteredResults {
    pub(super) page: Page<QueryResult>,
    read_to: Cursor,
}

impl FilteredResults {
    /// The results. Even a page that is not the last may have none.
    pub fn page(&self) -> &Page<QueryResult> {
        &self.page
    }

    /// Up to here, every result is on the page or was passed over. Asking for those after it
    /// follows a running query without looking at any twice.
    pub fn read_to(&self) -> Cursor {
        self.read_to
    }
}

impl SqlStore {
    /// As [`results`](Self::results), with the same cursors, but only those that pass a filter.
    ///
    /// # Errors
    ///
    /// Those of [`results`](Self::results).
    pub async fn filtered_results(
        &self,
        id: QueryId,
        filter: ResultFilter,
        request: PageRequest,
    ) -> Result<FilteredResults, Error> {
        self.picked_results(id, Some(filter), request).await
    }

    /// A store that is held to no scope must give a filter.
    pub(super) async fn picked_results(
        &self,
        id: QueryId,
        filter: Option<ResultFilter>,
        request: PageRequest,
    ) -> Result<FilteredResults, Error> {
        let after = request.start().unwrap_or(0);
        let to_fetch = request.items_to_fetch()?;
        let mut connection = self.db.connection(Purpose::Read).await?;
        let query = connection.query_progress(id).await?.ok_or_else(|| no_such_query(id))?;
        connection.check_visible(&self.scope, id).await?;

        let is_failure = filter == Some(ResultFilter::Failed);
        let candidates = match self.scope.tag_list() {
            Some(tags) => {
                connection.candidates_in_scope(tags, &query, filter, after, to_fetch).await?
            }
            None => connection.result_candidates(&query, is_failure, after, to_fetch).await?,
        };
        let sizes = candidates.iter().map(|candidate| candidate.bytes);
        let taken = &candidates[..fitting(sizes, to_fetch - 1)];
        let next = match taken.last() {
            Some(last) if taken.len() < candidates.len() => Some(Cursor(last.ordinal)),
            _ => None,
        };

        let ordinals = taken.iter().map(|candidate| candidate.ordinal).collect();
        let mut items = connection.results_at(query.seq, ordinals).await?;
        if filter == Some(ResultFilter::WithRows) {
            items.retain(|result| result.outcome().rows().is_some_and(|rows| rows.contains('{')));
        }
        // A purge may have begun to delete the results, and what is left must not pass for all.
        connection.query_seq(id).await?.ok_or_else(|| no_such_query(id))?;

        let read_to = next.unwrap_or(Cursor(query.answered.max(after)));
        Ok(FilteredResults { page: Page { items, next }, read_to })
    }
}
