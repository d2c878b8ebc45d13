//! Finding queries: by what they say, by what they repeat, and by whom they asked.

use std::{collections::HashMap, time::SystemTime};

use super::{
    SqlStore,
    database::{Connection, Purpose},
    listing::fitting,
    operations::records::{Conditions, Listed},
};
use crate::{
    Cursor, Error, ErrorKind, NewQuery, NodeId, Outcome, Page, PageRequest, QueryId, QueryStatus,
    validate,
};

/// Which queries to list. A query must pass each part that is given, so an empty filter passes all.
///
/// ```
/// let hunts = dispatch_queries::QueryFilter::new().containing("log4j");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct QueryFilter {
    part: Option<String>,
    rerun_of: Option<QueryId>,
}

impl QueryFilter {
    const MAX_PART_BYTES: usize = 1 << 10;

    /// One that every query passes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only the queries with this text, of up to 1,024 bytes, in their name or their SQL. Letter
    /// case and spaces around it do not matter, and no character is a wildcard.
    pub fn containing(mut self, text: &str) -> Self {
        self.part = Some(text.trim().to_owned());
        self
    }

    /// Only the queries that [repeat](NewQuery::rerun_of) this one.
    pub fn reruns_of(mut self, query: QueryId) -> Self {
        self.rerun_of = Some(query);
        self
    }
}

/// A query that a node was asked, and what came of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AskedQuery {
    query: QueryStatus,
    answer: Option<(SystemTime, Outcome)>,
}

impl AskedQuery {
    /// The query, and its progress on all of its nodes.
    pub fn query(&self) -> &QueryStatus {
        &self.query
    }

    /// When the node's answer was stored, if it has one.
    pub fn answered_at(&self) -> Option<SystemTime> {
        self.answer.as_ref().map(|&(time, _)| time)
    }

    /// What the node answered. Without an answer, the query's state says whether one can still come.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.answer.as_ref().map(|(_, outcome)| outcome)
    }
}

impl SqlStore {
    /// As [`queries`](Self::queries), but only those that pass a filter.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a text that is blank, too long or has a NUL,
    /// and those of [`queries`](Self::queries).
    pub async fn find_queries(
        &self,
        filter: &QueryFilter,
        request: PageRequest,
    ) -> Result<Page<QueryStatus>, Error> {
        if let Some(part) = &filter.part {
            validate::text(
                ErrorKind::InvalidInput,
                "the search",
                part,
                QueryFilter::MAX_PART_BYTES,
            )?;
        }
        let before = request.start().unwrap_or(i64::MAX);
        let to_fetch = request.items_to_fetch()?;
        let folded_part = filter.part.as_deref().map(lower_case);
        let rerun_of = filter.rerun_of.map(|id| id.to_string());
        let conditions = Conditions {
            rerun_of: rerun_of.as_deref(),
            folded_part: folded_part.as_deref(),
            tags: self.scope.tag_list().unwrap_or_default(),
        };
        let mut connection = self.db.connection(Purpose::Read).await?;
        let listed = connection.queries_passing(conditions, before, to_fetch).await?;
        let page = read_page(&mut connection, &listed, to_fetch - 1).await?;
        connection.narrow(&self.scope, page).await
    }

    /// A page of the queries that were for a node, newest first, each with what it answered. It ends
    /// early after 8 MiB.
    ///
    /// # Errors
    ///
    /// Those of [`queries`](Self::queries). A node that was never asked has an empty history.
    pub async fn node_history(
        &self,
        node: NodeId,
        request: PageRequest,
    ) -> Result<Page<AskedQuery>, Error> {
        let before = request.start().unwrap_or(i64::MAX);
        let to_fetch = request.items_to_fetch()?;
        let mut connection = self.db.connection(Purpose::Read).await?;
        if !connection.members_among(&self.scope, [node]).await?.has(node) {
            return Ok(Page { items: Vec::new(), next: None });
        }
        let listed = connection.queries_asked_of(node, before, to_fetch).await?;
        // The queries first: if one has ended, no answer can follow those that are read next.
        let page = read_page(&mut connection, &listed, to_fetch - 1).await?;
        let Page { items, next } = connection.narrow(&self.scope, page).await?;
        let mut answers = HashMap::new();
        for answer in connection.answers_of(node, items.iter().map(|it| it.seq).collect()).await? {
            answers.insert(answer.query, (answer.answered_at, answer.outcome));
        }
        let asked = |query: QueryStatus| AskedQuery { answer: answers.remove(&query.seq), query };
        Ok(Page { items: items.into_iter().map(asked).collect(), next })
    }
}

async fn read_page(
    connection: &mut Connection<'_>,
    listed: &[Listed],
    limit: usize,
) -> Result<Page<QueryStatus>, Error> {
    let taken = &listed[..fitting(listed.iter().map(|query| query.bytes), limit)];
    let next = taken.last().filter(|_| taken.len() < listed.len()).map(|last| Cursor(last.seq));
    let items = connection.queries_at(taken.iter().map(|query| query.seq).collect()).await?;
    Ok(Page { items, next })
}

/// What a search looks in, unless the database can fold that by itself.
pub(super) fn folded_text(query: &NewQuery) -> Option<String> {
    let name = query.name().unwrap_or_default();
    let is_ascii = name.is_ascii() && query.sql().is_ascii();
    (!is_ascii).then(|| lower_case(&format!("{name}\n{}", query.sql())))
}

/// A letter at a time, so that part of a text folds as it does within the whole.
fn lower_case(text: &str) -> String {
    let without_final_form = |letter| if letter == 'ς' { 'σ' } else { letter };
    text.chars().flat_map(char::to_lowercase).map(without_final_form).collect()
}
