//! Asking for a list a page at a time.

use dispatch_queries::{Cursor, PageRequest};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{http::reply::Refusal, wire::List};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The `next` of the page before.
    #[param(pattern = "^(-?[0-9]{1,19})?$")]
    pub(super) after: Option<String>,
    /// The most items to return. 100 by default.
    #[param(minimum = 1, maximum = 1000)]
    pub(super) limit: Option<usize>,
}

impl Paging {
    pub(super) fn cursor(&self) -> Result<Option<Cursor>, Refusal> {
        let after = self.after.as_deref().filter(|after| !after.is_empty());
        let not_a_cursor = |_| Refusal::bad_request("after is not a cursor that a page gave");
        after.map(str::parse).transpose().map_err(not_a_cursor)
    }

    pub(super) fn request(&self) -> Result<PageRequest, Refusal> {
        let request = PageRequest::new().after(self.cursor()?);
        Ok(match self.limit {
            Some(limit) => request.limit(limit),
            None => request,
        })
    }

    /// For a list in the server's own tables, in which each item has a number.
    pub(super) fn by_number(&self) -> Result<Numbered, Refusal> {
        let after = self.after.as_deref().filter(|after| !after.is_empty()).map(str::parse);
        let not_a_cursor = |_| Refusal::bad_request("after is not a cursor that a page gave");
        match self.limit.unwrap_or(100) {
            limit @ 1..=1_000 => {
                Ok(Numbered { after: after.transpose().map_err(not_a_cursor)?, limit })
            }
            _ => Err(Refusal::bad_request("the limit must be from 1 to 1000")),
        }
    }
}

pub(super) struct Numbered {
    pub(super) after: Option<i64>,
    pub(super) limit: usize,
}

impl Numbered {
    /// One more than a page, which shows whether another follows.
    pub(super) fn to_fetch(&self) -> usize {
        self.limit + 1
    }

    /// Cuts what was fetched down to a page, and returns its `next`.
    pub(super) fn cut<T, K: ToString>(
        &self,
        items: &mut Vec<T>,
        key: impl Fn(&T) -> K,
    ) -> Option<String> {
        let has_more = items.len() > self.limit;
        items.truncate(self.limit);
        items.last().filter(|_| has_more).map(|last| key(last).to_string())
    }
}

pub(super) fn list<T>(items: Vec<T>, next: Option<Cursor>) -> axum::Json<List<T>> {
    axum::Json(List { items, next: next.map(|cursor| cursor.to_string()), unmatched: Vec::new() })
}
