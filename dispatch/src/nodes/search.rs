//! Finding the nodes that pass a filter, without reading the row of any that does not.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    directory::Directory,
    nearest::{affordable, nearest},
    platform,
};
use crate::{
    Error, ErrorKind, Node, NodeId, NodeRegistry, Page, PageRequest, Target, Unmatched,
    names::fold,
    sql::{database::Purpose, operations::sightings::Ages, scoped::Members},
    validate,
};

/// How many nodes one statement takes by their time alone.
const WALK: usize = 2_000;
const MAX_VALUES: usize = 1_000;

/// Which nodes to list. A node must pass each part that is given, so an empty filter passes all.
///
/// Letter case and spaces around a value do not matter. Unlike a [`Target`], this can match part
/// of a name, so it is for looking, and not for choosing who gets a query.
///
/// ```
/// use std::time::Duration;
/// use dispatch_queries::NodeFilter;
///
/// let week = Duration::from_secs(7 * 24 * 60 * 60);
/// let lost_laptops = NodeFilter::new().name_contains("mbp").platform("macos").unseen_for(week);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct NodeFilter {
    host: Option<String>,
    part_of_name: Option<String>,
    tags: BTreeSet<String>,
    platforms: BTreeSet<String>,
    seen_within: Option<Duration>,
    unseen_for: Option<Duration>,
}

impl NodeFilter {
    /// One that every enrolled node passes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only the nodes that this stands for in [`Target::hosts`].
    pub fn host(mut self, host: &str) -> Self {
        self.host = Some(fold(host));
        self
    }

    /// Only the nodes with this in any of their [names](Target::hosts). No character is a wildcard.
    /// It takes 6 characters to match in a UUID, or `db` would find one node in ten.
    pub fn name_contains(mut self, part: &str) -> Self {
        self.part_of_name = Some(fold(part));
        self
    }

    /// Only the nodes with this tag. Repeat it for any of several.
    pub fn tag(mut self, tag: &str) -> Self {
        self.tags.insert(fold(tag));
        self
    }

    /// Only the nodes on this platform, named as in [`Target::platforms`]. Repeat it for any of
    /// several.
    pub fn platform(mut self, platform: &str) -> Self {
        self.platforms.insert(fold(platform));
        self
    }

    /// Only the nodes that were seen within this time, by their stored times. It errs towards
    /// keeping one by as much as [`Target::seen_within`] does.
    pub fn seen_within(mut self, time: Duration) -> Self {
        self.seen_within = Some(time);
        self
    }

    /// Only the nodes that [`seen_within`](Self::seen_within) would leave out.
    pub fn unseen_for(mut self, time: Duration) -> Self {
        self.unseen_for = Some(time);
        self
    }

    fn validate(&self) -> Result<(), Error> {
        let kind = ErrorKind::InvalidInput;
        let names = self.host.iter().chain(&self.part_of_name);
        if names.chain(&self.tags).chain(&self.platforms).any(String::is_empty) {
            return Err(Error::new(kind, "the filter has a blank value"));
        }
        validate::range(kind, "the number of tags", self.tags.len(), 0..=MAX_VALUES)?;
        validate::range(kind, "the number of platforms", self.platforms.len(), 0..=MAX_VALUES)
    }

    /// The nodes that pass by name and platform, and the platforms that no node is on.
    fn look_in(&self, directory: &Directory, members: &Members) -> Candidates {
        let mut existing = BTreeMap::new();
        if !self.platforms.is_empty() {
            existing = directory.platforms(members);
            existing.remove("");
        }
        let mut platforms = Vec::new();
        let mut unmatched = Vec::new();
        for value in &self.platforms {
            let mut meant = vec![value.as_str()];
            meant.extend(platform::also_means(value));
            meant.retain(|platform| existing.contains_key(platform));
            if meant.is_empty() {
                let may_guess = unmatched.len() < affordable(existing.len());
                let guess = || nearest(platform::family(value), existing.keys().copied());
                let nearest = may_guess.then(guess).flatten().map(str::to_owned);
                unmatched.push(Unmatched { list: 0, value: value.clone(), nearest });
            }
            platforms.extend(meant);
        }

        let part = self.part_of_name.as_deref();
        let passing = directory.nodes().filter(|&(node, names)| {
            let is_on_platform = self.platforms.is_empty() || platforms.contains(&&*names.platform);
            is_on_platform
                && members.has(node)
                && part.is_none_or(|part| has_part(&names.all, part))
        });
        Candidates { nodes: passing.map(|(node, _)| node).collect(), unmatched }
    }
}

/// `names` has a NUL after each.
fn has_part(names: &str, part: &str) -> bool {
    const SHORTEST_IN_UUID: usize = 6;
    let is_uuid = |name: &str| uuid::Uuid::try_parse(name).is_ok();
    let has_it = |name: &str| name.contains(part) && !is_uuid(name);
    names.contains(part) && (part.len() >= SHORTEST_IN_UUID || names.split('\0').any(has_it))
}

/// The nodes that pass one part of a filter, by id, and those of its values that match none.
struct Candidates {
    nodes: Vec<NodeId>,
    unmatched: Vec<Unmatched>,
}

impl Candidates {
    /// Leaves only the nodes that are also candidates.
    fn narrow(self, nodes: &mut Vec<NodeId>) -> Vec<Unmatched> {
        nodes.retain(|node| self.nodes.binary_search(node).is_ok());
        self.unmatched
    }
}

/// A page of the nodes that pass a [`NodeFilter`], and each of its values that no node has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilteredNodes {
    page: Page<Node>,
    unmatched_hosts: Vec<Unmatched>,
    unmatched_tags: Vec<Unmatched>,
    unmatched_platforms: Vec<Unmatched>,
}

impl FilteredNodes {
    /// The nodes, by id.
    pub fn page(&self) -> &Page<Node> {
        &self.page
    }

    /// The filter's host, if no node has it.
    pub fn unmatched_hosts(&self) -> &[Unmatched] {
        &self.unmatched_hosts
    }

    /// The filter's tags that no node has.
    pub fn unmatched_tags(&self) -> &[Unmatched] {
        &self.unmatched_tags
    }

    /// The filter's platforms that no node is on.
    pub fn unmatched_platforms(&self) -> &[Unmatched] {
        &self.unmatched_platforms
    }
}

impl NodeRegistry {
    /// A page of the enrolled nodes that pass a filter now.
    ///
    /// From its first use the registry holds every node's names in memory. See
    /// [`preload_names`](crate::NodeRegistryBuilder::preload_names).
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a blank value, over 1,000 tags or platforms,
    /// or a limit out of range; or a database failure.
    pub async fn search(
        &self,
        filter: &NodeFilter,
        request: PageRequest,
    ) -> Result<FilteredNodes, Error> {
        filter.validate()?;
        let to_fetch = request.items_to_fetch()?;
        let members = self.members().await?;
        let mut follower = self.0.follower.lock().await;
        let Candidates { mut nodes, unmatched: unmatched_platforms } =
            filter.look_in(follower.directory().await?, &members);
        drop(follower);

        if let Some(after) = request.start() {
            nodes.retain(|node| node.get() > after);
        }
        let mut unmatched_hosts = Vec::new();
        if let Some(host) = &filter.host {
            unmatched_hosts = self.named(host).await?.narrow(&mut nodes);
        }
        let mut unmatched_tags = Vec::new();
        if !filter.tags.is_empty() {
            unmatched_tags = self.tagged(&filter.tags, &members).await?.narrow(&mut nodes);
        }
        if filter.seen_within.is_some() || filter.unseen_for.is_some() {
            nodes = self.first_by_age(filter, &nodes, to_fetch).await?;
        }

        let mut connection = self.0.store.db.connection(Purpose::Read).await?;
        let page = self.read_page(&mut connection, request.page(nodes, |node| node.get())).await?;
        Ok(FilteredNodes { page, unmatched_hosts, unmatched_tags, unmatched_platforms })
    }

    /// How many enrolled nodes are on each platform now. Those that named none are under `""`.
    ///
    /// It uses the names in memory, as [`search`](Self::search) does.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn platform_counts(&self) -> Result<BTreeMap<String, u64>, Error> {
        let members = self.members().await?;
        let mut follower = self.0.follower.lock().await;
        let counts = follower.directory().await?.platforms(&members);
        Ok(counts.into_iter().map(|(platform, nodes)| (platform.to_owned(), nodes)).collect())
    }

    async fn named(&self, host: &str) -> Result<Candidates, Error> {
        let selection = self.select(&Target::matching().hosts([host])).await?;
        Ok(Candidates { nodes: selection.nodes, unmatched: selection.unmatched })
    }

    async fn tagged(
        &self,
        tags: &BTreeSet<String>,
        members: &Members,
    ) -> Result<Candidates, Error> {
        let mut connection = self.0.store.db.connection(Purpose::Read).await?;
        let holders = connection.tag_holders(tags.iter().cloned().collect()).await?;
        drop(connection);

        let mut nodes = Vec::new();
        let mut unused = Vec::new();
        for (tag, holders) in holders.nodes {
            if !holders.iter().any(|&node| members.has(node)) {
                unused.push(tag);
            }
            nodes.extend(holders);
        }
        // The stable sort merges runs that are sorted already.
        nodes.sort();
        let mut unmatched = Vec::new();
        if !unused.is_empty() {
            unmatched = self.select(&Target::matching().tags(unused)).await?.unmatched;
        }
        Ok(Candidates { nodes, unmatched })
    }

    /// At least the first `limit` of these nodes that were last seen in the filter's range.
    ///
    /// It walks the index while few of the fleet are in the range. Where many are, it is cheaper
    /// to look each of these up.
    async fn first_by_age(
        &self,
        filter: &NodeFilter,
        nodes: &[NodeId],
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        let with_lag = |time: Duration| time.saturating_add(self.0.last_seen.greatest_lag());
        let ages = Ages::new(filter.seen_within.map(with_lag), filter.unseen_for.map(with_lag));
        let mut connection = self.0.store.db.connection(Purpose::Read).await?;
        let mut found = Vec::new();
        let mut rest = nodes;
        while found.len() < limit && !rest.is_empty() {
            let walked = connection.walk_by_age(ages, rest[0], WALK).await?;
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
            found.extend(connection.look_up_by_age(ages, rest, limit - found.len()).await?);
        }
        Ok(found)
    }
}
