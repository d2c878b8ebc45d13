//! Which nodes a request is for, and which of its values matched none.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Node;
use crate::output::text::excerpt;

/// Give `all`, or one or more lists. A node must match every list given. Letter case and spaces
/// around a value do not matter.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct Targets {
    /// Targets every node. Only `not_tags` and `seen_within` can go with it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) all: bool,
    /// Host names, computer names, serial numbers, UUIDs or identifiers, or `id:17` for just that
    /// node. Each must exist. A query warns of a name that several of its nodes have.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 1, max_items = 100000)]
    pub(crate) host_list: Option<Vec<String>>,
    /// Tags, of which a node must have at least one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 1, max_items = 100000)]
    pub(crate) tag_list: Option<Vec<String>>,
    /// Platforms: `linux`, `darwin` (or `macos`), `windows` or `freebsd`. `posix` is all but Windows.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 1, max_items = 100000)]
    pub(crate) platform_list: Option<Vec<String>>,
    /// Tags, of which a node must have every one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 1, max_items = 100000)]
    pub(crate) all_tags: Option<Vec<String>>,
    /// Tags, of which a node must have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 1, max_items = 100000)]
    pub(crate) not_tags: Option<Vec<String>>,
    /// Leaves out the nodes that have not been seen for so many seconds, and 10 minutes more
    /// because `last_seen` can be that far behind.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 31536000)]
    pub(crate) seen_within: Option<u64>,
}

impl Targets {
    /// The lists that were given.
    pub(crate) fn lists(&self) -> impl Iterator<Item = (Field, &[String])> {
        let lists =
            [&self.host_list, &self.tag_list, &self.platform_list, &self.all_tags, &self.not_tags];
        Field::ALL
            .into_iter()
            .zip(lists)
            .filter_map(|(field, list)| Some((field, list.as_deref()?)))
    }
}

/// A node as a message names it among its namesakes, with what to give for it alone.
pub(crate) fn exactly(id: i64, hostname: &str, identifier: &str) -> String {
    format!("id:{id} ({:?}, identifier {:?})", excerpt(hostname), excerpt(identifier))
}

/// A target to check.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CheckTargets {
    #[serde(flatten)]
    pub(crate) targets: Targets,
}

/// What a target matches now.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct CheckedTargets {
    /// How many nodes match.
    pub(crate) count: u64,
    /// The first 10 of them, by id.
    pub(crate) nodes: Vec<Node>,
    #[serde(flatten)]
    pub(crate) doubts: Doubts,
    /// Present if a query with this target would be refused: the cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) refused: Option<String>,
}

/// One of a target's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = TargetField)]
pub(crate) enum Field {
    #[serde(rename = "host_list")]
    Hosts,
    #[serde(rename = "tag_list")]
    Tags,
    #[serde(rename = "platform_list")]
    Platforms,
    #[serde(rename = "all_tags")]
    AllTags,
    #[serde(rename = "not_tags")]
    NotTags,
}

impl Field {
    pub(crate) const ALL: [Self; 5] =
        [Self::Hosts, Self::Tags, Self::Platforms, Self::AllTags, Self::NotTags];
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Why a request that succeeded may not do what was meant.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct Doubts {
    /// Each value of the target that no node has.
    #[serde(default)]
    #[schema(required)]
    pub(crate) unmatched: Vec<Unmatched>,
    /// How many nodes `seen_within` left out. A warning names the first.
    #[serde(default)]
    #[schema(required)]
    pub(crate) unseen: u64,
    /// Anything else, in words for a person.
    #[serde(default)]
    #[schema(required)]
    pub(crate) warnings: Vec<String>,
}

impl Doubts {
    /// How many unmatched values are stored with a query, and so sent with it each time.
    const MOST_KEPT: usize = 20;

    /// What to store with a query, if anything.
    pub(crate) fn worth_keeping(&self) -> Option<Self> {
        let shortened = |it: &Unmatched| Unmatched { value: it.excerpt().to_owned(), ..it.clone() };
        let unmatched = self.unmatched.iter().take(Self::MOST_KEPT).map(shortened).collect();
        let mut warnings = self.warnings.clone();
        if let more @ 1.. = self.unmatched.len().saturating_sub(Self::MOST_KEPT) {
            warnings.push(format!("{more} more of the target's values matched no node"));
        }
        let has_any = !self.unmatched.is_empty() || !warnings.is_empty();
        has_any.then_some(Self { unmatched, unseen: self.unseen, warnings })
    }
}

/// A value that no enrolled node has.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Unmatched {
    pub(crate) field: Field,
    /// Trimmed, and in lower case.
    pub(crate) value: String,
    /// The most similar value that a node has. Null if there is none, and in a long list for all
    /// but the first values.
    pub(crate) nearest: Option<String>,
}

impl Unmatched {
    /// How many a failure's `error` names. Its `unmatched` has them all.
    pub(crate) const MOST_IN_ERROR: usize = 10;

    fn excerpt(&self) -> &str {
        &self.value[..self.value.floor_char_boundary(256)]
    }

    /// Words to follow the value, if anything is near it.
    pub(crate) fn hint(&self) -> String {
        self.nearest.as_ref().map(|it| format!(" (the nearest is {it:?})")).unwrap_or_default()
    }
}

impl fmt::Display for Unmatched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = match self.field {
            Field::Hosts => "host",
            Field::Tags | Field::AllTags | Field::NotTags => "tag",
            Field::Platforms => "platform",
        };
        let value = self.excerpt();
        let effect = if self.field == Field::NotTags { ", so it leaves none out" } else { "" };
        write!(f, "no node has the {noun} {value:?}{}{effect}", self.hint())
    }
}
