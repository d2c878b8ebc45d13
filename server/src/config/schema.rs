//! What osquery expects at each place in a config.

use strsim::osa_distance;

use super::{
    options,
    values::{Kind, letters},
};

/// The name under which `packs` takes many packs at once.
pub(super) const MANY: &str = "*";

/// What a value is to osquery.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Place {
    Config,
    Packs,
    ManyPacks,
    Pack,
    PackFile,
    Queries,
    Query,
    Options,
    Decorators,
    DecoratorsByInterval,
    Tables,
    Table,
    Events,
    Prometheus,
    Yara,
    /// An object of values, under names of the user's choice.
    Named(Kind),
    /// An object of lists, under names of the user's choice.
    NamedLists(Kind),
    List(Kind),
    One(Kind),
    /// Under a key that osquery ignores, and that an extension may read.
    Unknown,
    /// Not checked, as in a note for people.
    Any,
}

type Fields = &'static [(&'static str, Place)];

/// What a config and a pack can both have.
const SECTIONS: Fields = &[
    ("auto_table_construction", Place::Tables),
    ("decorators", Place::Decorators),
    ("events", Place::Events),
    ("exclude_paths", Place::NamedLists(Kind::Text)),
    ("feature_vectors", Place::Any),
    ("file_accesses", Place::List(Kind::Text)),
    ("file_paths", Place::NamedLists(Kind::Text)),
    ("file_paths_query", Place::NamedLists(Kind::Sql)),
    ("kafka_topics", Place::NamedLists(Kind::Text)),
    ("logger", Place::Any),
    ("options", Place::Options),
    ("prometheus_targets", Place::Prometheus),
    ("views", Place::Named(Kind::Sql)),
    ("yara", Place::Yara),
];
const CONFIG: Fields = &[("schedule", Place::Queries), ("packs", Place::Packs)];
/// What keeps a pack or a query to some machines.
const RESTRICTIONS: Fields = &[
    ("platform", Place::One(Kind::Platform)),
    ("shard", Place::One(Kind::Shard)),
    ("version", Place::One(Kind::Version)),
];
const PACK: Fields = &[("queries", Place::Queries), ("discovery", Place::List(Kind::Sql))];
const QUERY: Fields = &[
    ("query", Place::One(Kind::Sql)),
    ("interval", Place::One(Kind::Interval)),
    ("snapshot", Place::One(Kind::Switch)),
    ("removed", Place::One(Kind::Switch)),
    ("denylist", Place::One(Kind::Switch)),
    ("startup_priority", Place::One(Kind::Count)),
];
/// osquery has no such switch, and would run what was meant to be off.
const NO_SWITCH: Fields =
    &[("enabled", Place::One(Kind::Only(true))), ("disabled", Place::One(Kind::Only(false)))];
const DECORATORS: Fields = &[
    ("load", Place::List(Kind::Sql)),
    ("always", Place::List(Kind::Sql)),
    ("interval", Place::DecoratorsByInterval),
];
const TABLE: Fields = &[
    ("query", Place::One(Kind::Sql)),
    ("path", Place::One(Kind::Text)),
    ("columns", Place::List(Kind::Text)),
    ("platform", Place::One(Kind::Platform)),
];
const EVENTS: Fields = &[
    ("enable_subscribers", Place::List(Kind::Text)),
    ("disable_subscribers", Place::List(Kind::Text)),
];
const PROMETHEUS: Fields =
    &[("urls", Place::List(Kind::Text)), ("timeout", Place::One(Kind::Count))];
const YARA: Fields = &[
    ("signatures", Place::NamedLists(Kind::Text)),
    ("file_paths", Place::NamedLists(Kind::Text)),
    ("signature_urls", Place::List(Kind::Text)),
];

/// What other servers and `--config_dump` put around a config.
const WRAPPERS: [&str; 5] = ["config", "overrides", "tls_plugin", "spec", "agent_options"];
/// What other tools call a field, and what osquery does.
const SYNONYMS: [(&str, &str); 8] = [
    ("sql", "query"),
    ("frequency", "interval"),
    ("os", "platform"),
    ("minversion", "version"),
    ("minosqueryversion", "version"),
    ("logging", "snapshot"),
    ("atc", "auto_table_construction"),
    ("autoconstructedtables", "auto_table_construction"),
];
const NOTES: [&str; 12] = [
    "author",
    "description",
    "id",
    "name",
    "note",
    "notes",
    "oncall",
    "purpose",
    "references",
    "tags",
    "title",
    "value",
];

impl Place {
    /// The place of a member's value, or why osquery would pass over its key.
    pub(super) fn of_member(self, key: &str) -> Result<Self, String> {
        match self {
            Self::Any => Ok(Self::Any),
            Self::Unknown if key == "query" || is_section(key) => {
                Err("osquery does not know the key around this, and would ignore all of it"
                    .to_owned())
            }
            Self::Unknown => Ok(Self::Unknown),
            Self::Packs if key == MANY => Ok(Self::ManyPacks),
            Self::Packs | Self::ManyPacks => Ok(Self::Pack),
            Self::Queries => check_query_name(key).map(|()| Self::Query),
            _ if is_comment(key) => Ok(Self::Any),
            Self::Options if is_section(key) => Err(misplaced(key)),
            Self::Options => Ok(options::kind_of(key)?.map_or(Self::Unknown, Self::of_option)),
            Self::Tables => Ok(Self::Table),
            Self::DecoratorsByInterval => match key.parse::<u64>() {
                Ok(seconds) if seconds > 0 && seconds % 60 == 0 => Ok(Self::List(Kind::Sql)),
                _ => Err("a decorator's interval must be seconds, and a multiple of 60".to_owned()),
            },
            Self::NamedLists(_) if matches!(key, "exclude_paths" | "file_accesses") => {
                Err(misplaced(key))
            }
            Self::NamedLists(kind) => Ok(Self::List(kind)),
            Self::Named(kind) => Ok(Self::One(kind)),
            _ => self.of_field(key),
        }
    }

    /// What must stand here, for a message.
    pub(super) fn expected(self) -> &'static str {
        match self {
            Self::List(_) => "a list, in [ ] even if it has one item",
            Self::One(_) => "one value, and not a list or an object",
            _ => "an object",
        }
    }

    fn of_option(kind: Kind) -> Self {
        if kind == Kind::Custom { Self::Any } else { Self::One(kind) }
    }

    fn fields(self) -> impl Iterator<Item = (&'static str, Self)> {
        let groups: &[Fields] = match self {
            Self::Config => &[CONFIG, SECTIONS],
            Self::Pack | Self::PackFile => &[PACK, RESTRICTIONS, NO_SWITCH, SECTIONS],
            Self::Query => &[QUERY, RESTRICTIONS, NO_SWITCH],
            Self::Decorators => &[DECORATORS],
            Self::Table => &[TABLE],
            Self::Events => &[EVENTS],
            Self::Prometheus => &[PROMETHEUS],
            Self::Yara => &[YARA],
            _ => &[],
        };
        groups.iter().flat_map(|fields| fields.iter().copied())
    }

    fn of_field(self, key: &str) -> Result<Self, String> {
        if let Some((_, place)) = self.fields().find(|(name, _)| *name == key) {
            return Ok(place);
        }
        let is_top = matches!(self, Self::Config | Self::Pack | Self::PackFile);
        let spelling = letters(key);
        let is_near = |name: &&str| {
            osa_distance(&spelling, &letters(name)) <= 1 || SYNONYMS.contains(&(&spelling, name))
        };
        let cause = match (self, key) {
            _ if is_note(key) => return Ok(Self::Any),
            // Published configs have these as labels.
            (Self::Config, "platform" | "version") => return Ok(Self::Unknown),
            (Self::Config, "error" | "node_invalid") => {
                "an agent would take this key for a refusal".to_owned()
            }
            (Self::Config, "queries") => {
                "only a pack has `queries`: call it `schedule`, or move it to packs/".to_owned()
            }
            (Self::Config, "command_line_flags") => {
                "agents take these only from their flags file".to_owned()
            }
            _ if is_top && WRAPPERS.contains(&key) => {
                "this is a wrapper, from another server or a dump, and agents would ignore all \
                that is in it: keep only the config inside, and make a tag's file of any override"
                    .to_owned()
            }
            _ if is_top && options::is_known(key) => "this belongs in `options`".to_owned(),
            _ if home_of(key).is_some() => misplaced(key),
            _ => match self.fields().map(|(name, _)| name).find(is_near) {
                Some(name) => format!("osquery would not know this key: it is spelt `{name}`"),
                None if home_of(&key.to_lowercase()).is_some() => misplaced(&key.to_lowercase()),
                // Their keys are few, and no extension reads them.
                None if matches!(self, Self::Decorators | Self::Events | Self::Yara) => {
                    let names: Vec<_> = self.fields().map(|(name, _)| name).collect();
                    format!("osquery would not know this key: it reads {}", names.join(", "))
                }
                None => return Ok(Self::Unknown),
            },
        };
        Err(cause)
    }
}

/// Whether a key can stand at the top of a config or a pack, and holds more than one value.
pub(super) fn is_section(key: &str) -> bool {
    key == "queries" || Place::Config.fields().any(|(name, _)| name == key)
}

/// Whether a field is only for people to read.
pub(super) fn is_note(key: &str) -> bool {
    is_comment(key) || key.starts_with(['_', '#', '$']) || NOTES.contains(&key)
}

/// JSON has no comments, so people use keys such as `//` and `_comment`.
fn is_comment(key: &str) -> bool {
    key.starts_with("//") || matches!(&*letters(key), "" | "comment" | "comments")
}

fn home_of(key: &str) -> Option<&'static str> {
    let homes = [
        (CONFIG, "only at the top of a config"),
        (SECTIONS, "at the top of a config or a pack"),
        (PACK, "only in a pack"),
        (RESTRICTIONS, "in a pack or a scheduled query"),
        (QUERY, "in each scheduled query"),
        (DECORATORS, "only in `decorators`"),
        (EVENTS, "only in `events`"),
        (YARA, "only in `yara`"),
    ];
    let has_it = |(fields, _): &(Fields, _)| fields.iter().any(|(name, _)| *name == key);
    homes.into_iter().find(has_it).map(|(_, home)| home)
}

fn misplaced(key: &str) -> String {
    format!(
        "osquery would ignore this key here: it belongs {}",
        home_of(key).unwrap_or("elsewhere")
    )
}

/// From 5.19.0, agents keep these names for their own records.
fn check_query_name(name: &str) -> Result<(), String> {
    if let Some(end) = ["counter", "epoch"].iter().find(|end| name.ends_with(**end)) {
        return Err(format!("agents drop a query whose name ends in `{end}`: rename it"));
    }
    match ["query.", "cache.", "config_views."].iter().find(|start| name.starts_with(**start)) {
        Some(start) => {
            Err(format!("agents drop a query whose name starts with `{start}`: rename it"))
        }
        None => Ok(()),
    }
}
