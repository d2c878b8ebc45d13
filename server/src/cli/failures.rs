//! Why a query failed on its nodes, in a few lines however many they are.

use std::{cmp::Reverse, collections::HashMap};

use anyhow::Result;

use super::{api::Api, listing::host};
use crate::{
    output::{self, counted, text::printable},
    wire::{Only, QueryResult},
};

const MOST_SHOWN: usize = 5;
/// Errors that name a path or a process may all differ.
const MOST_HELD: usize = 1_000;
const LONGEST_REASON: usize = 300;

/// The errors of a query's results, each with the nodes that gave it.
#[derive(Default)]
pub(super) struct Failures {
    reasons: HashMap<String, Nodes>,
    total: u64,
}

struct Nodes {
    count: u64,
    first: String,
}

impl Failures {
    /// For a command that has not read the failures along with the rest.
    pub(super) async fn fetch(api: &Api, id: &str) -> Result<Self> {
        let mut failures = Self::default();
        let mut after = None;
        loop {
            let page = api.results(id, Some(Only::Failed), after.as_deref()).await?;
            failures.add(&page.items);
            after = page.next;
            if after.is_none() {
                return Ok(failures);
            }
        }
    }

    pub(super) fn add(&mut self, results: &[QueryResult]) {
        for result in results {
            let Some(error) = &result.error else { continue };
            self.total += 1;
            let reason = shortened(error);
            if let Some(nodes) = self.reasons.get_mut(&reason) {
                nodes.count += 1;
            } else if self.reasons.len() < MOST_HELD {
                let first = host(&result.hostname, &result.host_identifier).to_owned();
                self.reasons.insert(reason, Nodes { count: 1, first });
            }
        }
    }

    /// Gives the commonest reasons.
    pub(super) fn report(&self, id: &str) {
        let mut reasons: Vec<_> = self.reasons.iter().collect();
        reasons.sort_unstable_by_key(|&(reason, nodes)| (Reverse(nodes.count), reason));
        let mut left = self.total;
        for (reason, Nodes { count, first }) in reasons.into_iter().take(MOST_SHOWN) {
            let others = match count - 1 {
                0 => String::new(),
                others => format!(" and {}", counted(others, "other node")),
            };
            output::note(printable(&format!("Failed on {first}{others}: {reason}")));
            left -= count;
        }
        if left > 0 {
            output::note(format_args!(
                "{} failed for other reasons: qdispatch query results {} --only failed",
                counted(left, "node"),
                printable(id)
            ));
        }
    }
}

fn shortened(error: &str) -> String {
    let start = &error[..error.floor_char_boundary(LONGEST_REASON)];
    format!("{start}{}", if start.len() < error.len() { "…" } else { "" })
}
