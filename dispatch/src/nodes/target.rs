//! Choosing the nodes that a query goes to.

use std::collections::{BTreeSet, HashSet};

use super::{
    fold, names,
    nearest::{affordable, nearest},
    platform,
};
use crate::{
    Error, ErrorKind, NodeId, NodeRegistry, Selection, Unmatched,
    sql::{
        database::{Connection, Purpose},
        operations::nodes::Match,
    },
    validate,
};

const MAX_VALUES: usize = 100_000;

/// Which nodes a query is for.
///
/// A node must match every list that is given, and any value in a list. Letter case and spaces
/// around a value do not matter. Only [`all`](Self::all) ever means every node.
///
/// ```
/// use dispatch_queries::Target;
///
/// let linux_web_servers = Target::matching().tags(["web", "proxy"]).platforms(["linux"]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Target {
    all: bool,
    lists: Vec<List>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct List {
    of: Property,
    values: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Property {
    Host,
    Tag,
    Platform,
}

impl Target {
    /// Every enrolled node. Any lists that are added narrow it.
    pub fn all() -> Self {
        Self { all: true, lists: Vec::new() }
    }

    /// The nodes that match the lists to be added. With none, it is an error to resolve it.
    pub fn matching() -> Self {
        Self { all: false, lists: Vec::new() }
    }

    /// Adds a list of identifiers or host names.
    pub fn hosts(self, hosts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with(Property::Host, hosts)
    }

    /// Adds a list of tags.
    pub fn tags(self, tags: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with(Property::Tag, tags)
    }

    /// Adds a list of platforms.
    ///
    /// Common names also match osquery's: `macos`, `mac` and `osx` match `darwin`; `win` matches
    /// `windows`; and `posix` and `unix` match `linux`, `darwin` and `freebsd`.
    pub fn platforms(self, platforms: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with(Property::Platform, platforms)
    }

    fn with(mut self, of: Property, values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let values = values.into_iter().map(|value| fold(value.as_ref())).collect();
        self.lists.push(List { of, values });
        self
    }
}

impl NodeRegistry {
    /// The enrolled nodes that match a target now, in ascending order.
    ///
    /// It passes over a tag or platform that no node has, if another in its list matches. For
    /// values that a person typed, use [`select`](Self::select), which names those.
    ///
    /// # Errors
    ///
    /// [`NoTargets`](ErrorKind::NoTargets) if that is none, or a host is unknown, with the cause;
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a blank value or a list of over 100,000; or
    /// a database failure.
    pub async fn resolve(&self, target: &Target) -> Result<Vec<NodeId>, Error> {
        let (nodes, findings) = self.look_up(target).await?;
        for (list, Finding { unmatched, .. }) in target.lists.iter().zip(&findings) {
            let needed = if list.of == Property::Host { list.values.len() } else { 1 };
            if list.values.len() - unmatched.len() < needed {
                let name = list.of.name();
                return Err(no_targets(format!("no node has the {name} {}", quote(unmatched))));
            }
        }
        match findings[..] {
            [] => some(nodes, "no node is enrolled"),
            _ => some(nodes, "no node matches all of the lists at once"),
        }
    }

    /// The enrolled nodes that match a target now, and each of its values that matches none.
    ///
    /// To find the nearest to such a value, it reads every host name, tag or platform.
    ///
    /// # Errors
    ///
    /// [`NoTargets`](ErrorKind::NoTargets) for an empty list, or for [`Target::matching`] with no
    /// list; and the other errors of [`resolve`](Self::resolve). To match no node is not one.
    pub async fn select(&self, target: &Target) -> Result<Selection, Error> {
        let (nodes, findings) = self.look_up(target).await?;
        let mut unmatched = Vec::new();
        for (list, (&List { of, .. }, found)) in target.lists.iter().zip(findings).enumerate() {
            if found.unmatched.is_empty() {
                continue;
            }
            let existing =
                of.existing(&mut self.0.store.db.connection(Purpose::Read).await?).await?;
            let suggest = move || of.suggest(list, found.unmatched, &existing);
            unmatched.extend(tokio::task::spawn_blocking(suggest).await.map_err(Error::database)?);
        }
        Ok(Selection { nodes, unmatched })
    }

    /// The nodes that match every list, and what each list found.
    async fn look_up(&self, target: &Target) -> Result<(Vec<NodeId>, Vec<Finding>), Error> {
        if target.lists.is_empty() && !target.all {
            return Err(no_targets("no host, tag or platform was given"));
        }
        target.lists.iter().try_for_each(List::validate)?;
        let mut connection = self.0.store.db.connection(Purpose::Read).await?;
        let mut findings = Vec::new();
        for list in &target.lists {
            findings.push(list.find(&mut connection).await?);
        }
        let Some((first, others)) = findings.split_first() else {
            return Ok((connection.enrolled_nodes(0, usize::MAX).await?, findings));
        };
        let in_others = |node: &_| others.iter().all(|it| it.nodes.binary_search(node).is_ok());
        Ok((first.nodes.iter().copied().filter(in_others).collect(), findings))
    }
}

/// What one list matches.
struct Finding {
    /// Those that have any of its values, in ascending order.
    nodes: Vec<NodeId>,
    unmatched: BTreeSet<String>,
}

impl Property {
    fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Tag => "tag",
            Self::Platform => "platform",
        }
    }

    /// What a node may have, to match this value.
    fn spellings(self, value: &str) -> impl Iterator<Item = &str> {
        // The first line of a file may bring its byte order mark.
        let unmarked = value.strip_prefix('\u{feff}').filter(|rest| !rest.is_empty());
        let others = match self {
            Self::Platform => platform::also_means(unmarked.unwrap_or(value)),
            Self::Host | Self::Tag => &[],
        };
        [value].into_iter().chain(unmarked).chain(others.iter().copied())
    }

    async fn existing(self, connection: &mut Connection<'_>) -> Result<Vec<Match>, Error> {
        match self {
            Self::Host => names::every_name(connection).await,
            Self::Tag => connection.every_tag().await,
            Self::Platform => connection.every_platform().await,
        }
    }

    fn suggest(self, list: usize, values: BTreeSet<String>, existing: &[Match]) -> Vec<Unmatched> {
        let nearest = |value: &str| nearest(value, existing.iter().map(|it| &*it.value));
        let name_of = |id: i64| existing.iter().find(|it| it.node.get() == id).map(|it| &*it.value);
        let meant = |value: &str| match self {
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
    async fn find(&self, connection: &mut Connection<'_>) -> Result<Finding, Error> {
        let spellings = self.values.iter().flat_map(|value| self.of.spellings(value));
        let spellings = spellings.map(str::to_owned).collect();
        let matches = match self.of {
            Property::Host => names::nodes_named(connection, spellings).await?,
            Property::Tag => connection.nodes_with_tags(spellings).await?,
            Property::Platform => connection.nodes_with_platforms(spellings).await?,
        };
        let (mut nodes, found): (Vec<_>, HashSet<_>) =
            matches.into_iter().map(|matched| (matched.node, matched.value)).unzip();
        nodes.sort_unstable();
        nodes.dedup();
        let is_unmatched = |value: &&String| !self.of.spellings(value).any(|it| found.contains(it));
        Ok(Finding { nodes, unmatched: self.values.iter().filter(is_unmatched).cloned().collect() })
    }

    fn validate(&self) -> Result<(), Error> {
        let (kind, name) = (ErrorKind::InvalidInput, self.of.name());
        if self.values.is_empty() {
            return Err(no_targets(format!("the list of {name}s is empty")));
        }
        if self.values.contains("") {
            return Err(Error::new(kind, format!("the list of {name}s has a blank value")));
        }
        validate::range(kind, &format!("the number of {name}s"), self.values.len(), 1..=MAX_VALUES)
    }
}

fn some(nodes: Vec<NodeId>, cause_of_none: &str) -> Result<Vec<NodeId>, Error> {
    if nodes.is_empty() { Err(no_targets(cause_of_none)) } else { Ok(nodes) }
}

fn no_targets(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::NoTargets, cause.into())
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
