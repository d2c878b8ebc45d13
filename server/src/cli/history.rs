//! `qdispatch node queries`.

use anyhow::Result;

use super::{
    api::Api,
    listing::{Item, Listing},
};
use crate::{output::Format, wire::NodeQuery};

pub(super) async fn print(api: &Api, node: i64, limit: usize, format: Format) -> Result<()> {
    let mut listing = Listing::of::<NodeQuery>(format);
    let print = |asked: NodeQuery| Ok(listing.push(&asked)?);
    api.each(&["nodes", &node.to_string(), "queries"], None, limit, print).await?;
    Ok(listing.finish()?)
}

impl Item for NodeQuery {
    const COLUMNS: &[&str] =
        &["id", "created_at", "token_name", "name", "outcome", "rows", "error", "query"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.query.id.clone(),
            self.query.created_at.clone(),
            self.query.token_name.clone().unwrap_or_default(),
            self.query.name.clone().unwrap_or_default(),
            self.outcome.to_string(),
            self.row_count.map(|rows| rows.to_string()).unwrap_or_default(),
            self.error.clone().unwrap_or_default(),
            self.query.query.clone(),
        ]
    }
}
