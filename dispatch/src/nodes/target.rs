//! Choosing the nodes that a query goes to.

mod resolving;
mod standing;

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
pub(super) use standing::Fleet;

use super::platform;
use crate::{Error, ErrorKind, names::fold, validate};

const MAX_VALUES: usize = 100_000;

/// Which nodes a query is for.
///
/// A node must match every list that is given. Letter case and spaces around a value do not
/// matter. An empty list is an error, so that it cannot come to mean every node.
///
/// ```
/// use dispatch_queries::Target;
///
/// let linux_web_servers = Target::matching().tags(["web", "proxy"]).platforms(["linux"]);
/// let safe_to_ask = Target::all().not_tags(["fragile"]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Target {
    all: bool,
    lists: Vec<List>,
    seen_within: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct List {
    of: Property,
    needs: Needs,
    values: BTreeSet<String>,
}

/// How many of a list's values a node must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Needs {
    Any,
    All,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Property {
    Host,
    Tag,
    Platform,
}

impl Target {
    /// Every enrolled node. Any lists that are added narrow it.
    pub fn all() -> Self {
        Self { all: true, lists: Vec::new(), seen_within: None }
    }

    /// The nodes that match the lists to be added. With none, it is an error to resolve it.
    pub fn matching() -> Self {
        Self { all: false, lists: Vec::new(), seen_within: None }
    }

    /// Adds a list of hosts, of which a node must be one.
    ///
    /// A host is an identifier, a host name, or the computer name, serial number or UUID in a
    /// node's [details](crate::Enrollment::details), unless that is a placeholder such as
    /// `Default string`. It stands for every node that has it, and
    /// [`Selection::shared_names`](crate::Selection::shared_names) says where that is several.
    /// `id:17` is only ever that node.
    pub fn hosts(self, hosts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with(Property::Host, Needs::Any, hosts)
    }

    /// Adds a list of tags, of which a node must have at least one.
    pub fn tags(self, tags: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with(Property::Tag, Needs::Any, tags)
    }

    /// Adds a list of tags, of which a node must have every one.
    pub fn all_tags(self, tags: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with(Property::Tag, Needs::All, tags)
    }

    /// Adds a list of tags, of which a node must have none. With no other list, that is every
    /// enrolled node but those.
    pub fn not_tags(self, tags: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with(Property::Tag, Needs::None, tags)
    }

    /// Adds a list of platforms, of which a node must be on one.
    ///
    /// Common names also match osquery's: `macos`, `mac` and `osx` match `darwin`; `win` matches
    /// `windows`; and `posix` and `unix` match `linux`, `darwin` and `freebsd`.
    pub fn platforms(self, platforms: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with(Property::Platform, Needs::Any, platforms)
    }

    /// Leaves out the nodes that have not been seen for this long: from 1 ms to 365 days.
    ///
    /// Sightings are stored in batches, so this errs towards keeping a node: by twice
    /// [`last_seen_every`](crate::NodeRegistryBuilder::last_seen_every), which is 10 minutes by
    /// default. A node that is back from a long absence counts at once in the registry that saw
    /// it, and in the others within a tenth of that period.
    pub fn seen_within(mut self, time: Duration) -> Self {
        self.seen_within = Some(time);
        self
    }

    fn with(
        mut self,
        of: Property,
        needs: Needs,
        values: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        let values = values.into_iter().map(|value| fold(value.as_ref())).collect();
        self.lists.push(List { of, needs, values });
        self
    }

    fn validate(&self) -> Result<(), Error> {
        if self.lists.is_empty() && !self.all {
            return Err(no_targets("no host, tag or platform was given"));
        }
        self.lists.iter().try_for_each(List::validate)?;
        let time = |time| validate::duration(ErrorKind::InvalidInput, "seen_within", time);
        self.seen_within.map_or(Ok(()), time)
    }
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
}

impl List {
    fn validate(&self) -> Result<(), Error> {
        let kind = ErrorKind::InvalidInput;
        let name = self.of.name();
        if self.values.is_empty() {
            return Err(no_targets(format!("the list of {name}s is empty")));
        }
        if self.values.contains("") {
            return Err(Error::new(kind, format!("the list of {name}s has a blank value")));
        }
        validate::range(kind, &format!("the number of {name}s"), self.values.len(), 1..=MAX_VALUES)
    }
}

fn no_targets(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::NoTargets, cause.into())
}
