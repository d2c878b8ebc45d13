//! Finding the nodes that match a target now, and the values that match none.

use std::collections::{BTreeSet, HashMap};

use super::{List, Needs, Property, Target, no_targets};
use crate::{
    Error, NodeId, NodeRegistry, Scope, Selection, SharedName, Unmatched,
    names::is_placeholder,
    nodes::{
        hosts,
        nearest::{affordable, nearest},
        platform,
    },
    sql::{
        database::{Connection, Purpose},
        operations::nodes::Match,
        scoped::Members,
    },
};

impl NodeRegistry {
    /// The enrolled nodes that match a target now, in ascending order.
    ///
    /// It passes over a tag or platform that no node has, if another in its list matches, and any
    /// of [`not_tags`](Target::not_tags). For values that a person typed, use [`select`](Self::select), which names those.
    ///
    /// # Errors
    ///
    /// [`NoTargets`](crate::ErrorKind::NoTargets) if that is none, or a host is unknown, with the cause;
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a blank value, a list of over 100,000 or a
    /// time out of range; or a database failure.
    pub async fn resolve(&self, target: &Target) -> Result<Vec<NodeId>, Error> {
        let (nodes, findings) = self.look_up(target).await?;
        for (list, Finding { unmatched, .. }) in target.lists.iter().zip(&findings) {
            let needed = match (list.of, list.needs) {
                (Property::Host, _) | (_, Needs::All) => list.values.len(),
                (_, Needs::Any) => 1,
                (_, Needs::None) => 0,
            };
            if list.values.len() - unmatched.len() < needed {
                let name = list.of.name();
                return Err(no_targets(format!("no node has the {name} {}", quote(unmatched))));
            }
        }
        let nodes = match findings[..] {
            [] => some(nodes, "no node is enrolled")?,
            _ => some(nodes, "no node matches all of the lists at once")?,
        };
        let (seen, _) = self.part_by_sighting(target, nodes).await?;
        some(seen, "no node that matches has been seen within the time given")
    }

    /// The enrolled nodes that match a target now, and each of its values that matches none.
    ///
    /// To find the nearest to such a value, it reads every host name, tag or platform.
    ///
    /// # Errors
    ///
    /// [`NoTargets`](crate::ErrorKind::NoTargets) for an empty list, or for [`Target::matching`] with no
    /// list; and the other errors of [`resolve`](Self::resolve). To match no node is not one.
    pub async fn select(&self, target: &Target) -> Result<Selection, Error> {
        let (nodes, findings) = self.look_up(target).await?;
        let mut unmatched = Vec::new();
        let mut shared = Vec::new();
        for (list, (&List { of, .. }, found)) in target.lists.iter().zip(findings).enumerate() {
            shared.extend(found.shared);
            if found.unmatched.is_empty() {
                continue;
            }
            let mut connection = self.0.store.db.connection(Purpose::Read).await?;
            let existing = of.existing(&mut connection, self.scope()).await?;
            drop(connection);
            let suggest = move || of.suggest(list, found.unmatched, &existing);
            unmatched.extend(tokio::task::spawn_blocking(suggest).await.map_err(Error::database)?);
        }
        let (nodes, unseen) = self.part_by_sighting(target, nodes).await?;
        for name in &mut shared {
            name.nodes.retain(|node| nodes.binary_search(node).is_ok());
        }
        shared.retain(|name| name.nodes.len() > 1);
        Ok(Selection { nodes, unmatched, unseen, shared })
    }

    /// The nodes that were seen recently enough for the target, and the others.
    pub(in crate::nodes) async fn part_by_sighting(
        &self,
        target: &Target,
        mut nodes: Vec<NodeId>,
    ) -> Result<(Vec<NodeId>, Vec<NodeId>), Error> {
        let Some(time) = target.seen_within else { return Ok((nodes, Vec::new())) };
        let unseen = self.0.last_seen.unseen_among(&nodes, time).await?;
        nodes.retain(|node| unseen.binary_search(node).is_err());
        Ok((nodes, unseen))
    }

    /// The nodes that match every list, and what each list found.
    pub(super) async fn look_up(
        &self,
        target: &Target,
    ) -> Result<(Vec<NodeId>, Vec<Finding>), Error> {
        target.validate()?;
        let mut connection = self.0.store.db.connection(Purpose::Read).await?;
        let members = connection.members(self.scope()).await?;
        let mut findings = Vec::new();
        for list in &target.lists {
            findings.push(match list.needs {
                Needs::None => Finding::default(),
                Needs::Any | Needs::All => list.find(&mut connection, &members).await?,
            });
        }
        let mut nodes = match target.lists.iter().position(|list| list.needs != Needs::None) {
            Some(first) => findings[first].nodes.clone(),
            None => self.enrolled(&mut connection, 0, usize::MAX).await?,
        };
        // The lists would pass over one that has only just come into the scope.
        nodes.retain(|&node| members.has(node));
        for (list, found) in target.lists.iter().zip(&mut findings) {
            let is_wanted = list.needs != Needs::None;
            // Only now, or a node that enrolled meanwhile with one of these tags would get in.
            if !is_wanted {
                *found = list.find(&mut connection, &members).await?;
            }
            nodes.retain(|node| found.nodes.binary_search(node).is_ok() == is_wanted);
        }
        Ok((nodes, findings))
    }
}

/// What one list matches.
#[derive(Default)]
pub(super) struct Finding {
    /// Those that have any of its values, or all if it needs all, in ascending order.
    pub(super) nodes: Vec<NodeId>,
    unmatched: BTreeSet<String>,
    shared: Vec<SharedName>,
}

impl Property {
    /// The values that the scope's nodes have.
    async fn existing(
        self,
        connection: &mut Connection<'_>,
        scope: &Scope,
    ) -> Result<Vec<Match>, Error> {
        let members = connection.members(scope).await?;
        let mut existing = match (self, scope.tag_list()) {
            (Self::Host, _) => every_name(connection).await?,
            (Self::Tag, None) => connection.every_tag().await?,
            (Self::Tag, Some(_)) => connection.tags_of(members.listed()).await?,
            (Self::Platform, None) => connection.every_platform().await?,
            (Self::Platform, Some(_)) => {
                let platforms = connection.every_platform().await?.into_iter();
                connection.nodes_with_platforms(platforms.map(|it| it.value).collect()).await?
            }
        };
        existing.retain(|it| members.has(it.node));
        if self != Self::Host && !scope.is_all() {
            existing.sort_unstable_by(|a, b| a.value.cmp(&b.value));
            existing.dedup_by(|a, b| a.value == b.value);
        }
        Ok(existing)
    }

    fn suggest(self, list: usize, values: BTreeSet<String>, existing: &[Match]) -> Vec<Unmatched> {
        let nearest = |value: &str| nearest(value, existing.iter().map(|it| &*it.value));
        let name_of = |id: i64| existing.iter().find(|it| it.node.get() == id).map(|it| &*it.value);
        let meant = |value: &str| match self {
            // Whatever is near an id is another machine.
            Self::Host if hosts::id_in(value).is_some() => None,
            Self::Host => value.parse().ok().and_then(name_of).or_else(|| nearest(value)),
            Self::Tag => nearest(value),
            Self::Platform => nearest(platform::family(value)),
        };
        let described = |(place, value): (usize, String)| {
            let nearest = (place < affordable(existing.len())).then(|| meant(&value)).flatten();
            Unmatched { list, nearest: nearest.map(str::to_owned), value }
        };
        values.into_iter().enumerate().map(described).collect()
    }
}

impl List {
    pub(super) async fn find(
        &self,
        connection: &mut Connection<'_>,
        members: &Members,
    ) -> Result<Finding, Error> {
        let spellings = self.values.iter().flat_map(|value| self.of.spellings(value));
        let spellings = spellings.map(str::to_owned).collect();
        let matches = match self.of {
            Property::Host => hosts::find(connection, spellings).await?,
            Property::Tag => connection.nodes_with_tags(spellings).await?,
            Property::Platform => connection.nodes_with_platforms(spellings).await?,
        };
        let mut found = HashMap::<String, Vec<NodeId>>::new();
        for Match { node, value } in matches.into_iter().filter(|it| members.has(it.node)) {
            found.entry(value).or_default().push(node);
        }
        // Each node comes once for each of the values that it has.
        let mut holders = Vec::new();
        let mut unmatched = BTreeSet::new();
        let mut shared = Vec::new();
        for value in &self.values {
            let nodes = self.of.spellings(value).filter_map(|it| found.get(it)).flatten();
            let nodes: BTreeSet<NodeId> = nodes.copied().collect();
            if nodes.is_empty() {
                unmatched.insert(value.clone());
            } else if self.of == Property::Host && nodes.len() > 1 {
                let nodes = nodes.iter().copied().collect();
                shared.push(SharedName { value: value.clone(), nodes });
            }
            holders.extend(nodes);
        }
        holders.sort_unstable();
        let needed = if self.needs == Needs::All { self.values.len() } else { 1 };
        let nodes = holders.chunk_by(NodeId::eq).filter(|same| same.len() >= needed);
        Ok(Finding { nodes: nodes.map(|same| same[0]).collect(), unmatched, shared })
    }
}

/// The host names of all enrolled nodes and then their other names, in folded form.
async fn every_name(connection: &mut Connection<'_>) -> Result<Vec<Match>, Error> {
    let mut names = Vec::new();
    let mut others = Vec::new();
    for (node, [hostname, rest @ ..]) in connection.every_name().await? {
        if !is_placeholder(&hostname) {
            names.push(Match { node, value: hostname });
        }
        let rest = rest.into_iter().filter(|name| !name.is_empty());
        others.extend(rest.map(|value| Match { node, value }));
    }
    names.extend(others);
    Ok(names)
}

fn some(nodes: Vec<NodeId>, cause_of_none: &str) -> Result<Vec<NodeId>, Error> {
    if nodes.is_empty() { Err(no_targets(cause_of_none)) } else { Ok(nodes) }
}

/// Names enough of the values to act on, escaped and in bounded space.
fn quote(values: &BTreeSet<String>) -> String {
    const SHOWN: usize = 10;
    let quote = |value: &String| format!("{:?}", &value[..value.floor_char_boundary(256)]);
    let mut quoted: Vec<_> = values.iter().take(SHOWN).map(quote).collect();
    if values.len() > SHOWN {
        quoted.push(format!("{} others", values.len() - SHOWN));
    }
    quoted.join(" or ")
}
