//! Finding the nodes that pass a filter, without reading the row of any that does not.

use std::{collections::BTreeSet, time::Duration};

use dispatch_queries::{
    Error, ErrorKind, NodeId, NodeRegistry, Target, defaults,
    extension::{Sql, Tables, registry, unless_missing},
};

use super::{Directory, directory::Entries, tags};
use crate::wire::{Field, Unmatched};

/// How many nodes one statement takes by their time alone.
const WALK: usize = 2_000;

/// A node must pass each part that is given, and have any value of a list. Texts are folded.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Filter {
    /// Part of the host name or of the identifier.
    pub(crate) search: Option<String>,
    pub(crate) tags: Vec<String>,
    pub(crate) platforms: Vec<String>,
    pub(crate) seen_within: Option<Duration>,
    pub(crate) unseen_for: Option<Duration>,
}

pub(crate) struct Search<'a> {
    pub(crate) directory: &'a Directory,
    pub(crate) registry: &'a NodeRegistry,
    pub(crate) tables: Tables,
    pub(crate) filter: &'a Filter,
}

impl Search<'_> {
    /// The first `limit` of the nodes that pass and that are `wanted`, by id; and each value of
    /// the filter that no node has.
    pub(crate) async fn run(
        &self,
        wanted: impl Fn(NodeId) -> bool,
        limit: usize,
    ) -> Result<(Vec<NodeId>, Vec<Unmatched>), Error> {
        let (mut nodes, mut unmatched) =
            self.by_name_and_platform(&*self.directory.current().await?);
        nodes.retain(|&node| wanted(node));
        if !self.filter.tags.is_empty() {
            let (tagged, unused) = tags::holders(&self.tables, &self.filter.tags).await?;
            nodes.retain(|node| tagged.binary_search(node).is_ok());
            unmatched.extend(self.unmatched_tags(&unused).await?);
        }
        if self.filter.seen_within.or(self.filter.unseen_for).is_some() {
            nodes = unless_missing(self.by_time(&nodes, limit).await)?.ok_or_else(no_index)?;
        }
        nodes.truncate(limit);
        Ok((nodes, unmatched))
    }

    fn by_name_and_platform(&self, entries: &Entries) -> (Vec<NodeId>, Vec<Unmatched>) {
        let Filter { search, platforms: values, .. } = self.filter;
        let (mut existing, mut platforms) = (BTreeSet::new(), Vec::new());
        if !values.is_empty() {
            existing.extend(entries.nodes.values().map(|entry| &*entry.platform));
            existing.remove("");
        }
        let mut unmatched = Vec::new();
        for value in values {
            let (is_meant, before) = (registry::means_platform(value), platforms.len());
            platforms.extend(existing.iter().copied().filter(|platform| is_meant(platform)));
            if platforms.len() == before {
                let nearest = registry::nearest_platform(value, existing.iter().copied());
                let (value, nearest) = (value.clone(), nearest.map(str::to_owned));
                unmatched.push(Unmatched { field: Field::Platforms, value, nearest });
            }
        }
        let passing = entries.nodes.iter().filter(|(_, entry)| {
            let is_in_a_name =
                |part| entry.hostname.contains(part) || entry.identifier.contains(part);
            (values.is_empty() || platforms.contains(&&*entry.platform))
                && search.as_deref().is_none_or(is_in_a_name)
        });
        (passing.map(|(&node, _)| node).collect(), unmatched)
    }

    async fn unmatched_tags(&self, unused: &[String]) -> Result<Vec<Unmatched>, Error> {
        if unused.is_empty() {
            return Ok(Vec::new());
        }
        let selection = self.registry.select(&Target::matching().tags(unused)).await?;
        let described = |tag: &dispatch_queries::Unmatched| Unmatched {
            field: Field::Tags,
            value: tag.value().to_owned(),
            nearest: tag.nearest().map(str::to_owned),
        };
        Ok(selection.unmatched().iter().map(described).collect())
    }

    /// At least the first `limit` of these nodes that were last seen in the filter's range.
    ///
    /// It walks the index while few of the fleet are in the range. Where many are, it is cheaper
    /// to look each of these up.
    async fn by_time(&self, nodes: &[NodeId], limit: usize) -> Result<Vec<NodeId>, Error> {
        macro_rules! in_range {
            ($postgres:literal, $sqlite:literal) => {
                Sql {
                    postgres: concat!(
                        "SELECT id FROM dispatch_nodes WHERE last_seen
                            BETWEEN (SELECT dispatch_now() - $1) AND (SELECT dispatch_now() - $2)
                        AND id ", $postgres, " ORDER BY id, last_seen LIMIT $4"
                    ),
                    sqlite: concat!(
                        "SELECT id FROM dispatch_nodes INDEXED BY dispatch_nodes_by_sighting
                        WHERE last_seen BETWEEN (SELECT now - $1 FROM dispatch_clock)
                            AND (SELECT now - $2 FROM dispatch_clock)
                        AND id ", $sqlite, " ORDER BY id LIMIT $4"
                    ),
                }
            };
        }
        // Further than any clock is wrong, in either direction.
        const FAR: i64 = 1 << 50;
        // As a target does, allow for how far `last_seen` can be behind.
        let millis = |time: Duration| (time + defaults::LAST_SEEN_EVERY * 2).as_millis() as i64;
        let oldest = self.filter.seen_within.map_or(FAR, millis);
        let newest = self.filter.unseen_for.map_or(-FAR, millis);

        let mut connection = self.tables.read().await?;
        let (mut found, mut rest) = (Vec::<NodeId>::new(), nodes);
        while let Some(&first) = rest.first().filter(|_| found.len() < limit) {
            let walk = in_range!(">= $3", ">= $3").bind(oldest).bind(newest).bind(first).bind(WALK);
            let walked: Vec<NodeId> = connection.all(walk, |row| row.get("id")).await?;
            found.extend(walked.iter().filter(|node| rest.binary_search(node).is_ok()));
            let settled = match walked.get(WALK - 1) {
                Some(last) => rest.partition_point(|node| node <= last),
                None => rest.len(),
            };
            rest = &rest[settled..];
            // A row of a walk costs about two look-ups.
            if settled < 2 * WALK {
                break;
            }
        }
        if found.len() < limit && !rest.is_empty() {
            let look_up = in_range!("= ANY($3)", "IN (SELECT value FROM json_each($3))");
            let look_up = look_up.bind(oldest).bind(newest).bind(rest).bind(limit - found.len());
            found.extend(connection.all(look_up, |row| row.get::<NodeId>("id")).await?);
        }
        Ok(found)
    }
}

fn no_index() -> Error {
    let cause = "there is no filter by time until `qdispatch migrate` has made its index";
    Error::new(ErrorKind::IncompatibleSchema, cause)
}
