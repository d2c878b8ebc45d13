//! Asking for a list a page at a time.

use dispatch_queries::{Cursor, Error, PageRequest};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::shared::wire::List;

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
    pub(super) fn request(&self) -> Result<PageRequest, Error> {
        let after = self.after.as_deref().filter(|after| !after.is_empty());
        let request = PageRequest::new().after(after.map(str::parse).transpose()?);
        Ok(match self.limit {
            Some(limit) => request.limit(limit),
            None => request,
        })
    }
}

pub(super) fn list<T>(items: Vec<T>, next: Option<Cursor>) -> axum::Json<List<T>> {
    axum::Json(List { items, next: next.map(|cursor| cursor.to_string()), unmatched: Vec::new() })
}
