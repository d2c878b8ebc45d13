//! How a node column holds one part of an id: the values to ask it for, and the id that a value stands for.

use std::{borrow::Cow, ops::RangeInclusive};

use uuid::Uuid;

use crate::id::{Id, Kind};

/// A value on its way to or from the database.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Integer(i128),
    #[cfg_attr(not(feature = "sqlite"), expect(dead_code, reason = "the others give it as text"))]
    Real(f64),
    Text(String),
    Bytes(Vec<u8>),
}

/// What the node column can hold.
#[derive(Clone, Debug, PartialEq)]
#[allow(dead_code, reason = "no one database has them all")]
pub(crate) enum Storage {
    Integers(RangeInclusive<i128>),
    Uuids,
    Text {
        holds_nul: bool,
    },
    Bytes,
    /// As in SQLite, where each value has a type of its own.
    Anything,
}

/// The differences between two strings that the database overlooks, where they are simple.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Overlooks {
    pub(super) ascii_case: bool,
    pub(super) trailing_spaces: bool,
    /// Whether text that reads as a number is that number, so that `007` is `7`.
    pub(super) numerals: bool,
}

/// SQL that goes before and after an expression.
#[derive(Clone, Debug, Default)]
pub(crate) struct Around(pub(super) String, pub(super) String);

impl Around {
    pub(super) fn apply(&self, inner: &str) -> String {
        format!("{}{inner}{}", self.0, self.1)
    }
}

/// How a database's SQL deals with the type of a node column.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeSql {
    /// Makes a parameter comparable with the column, in a way that lets an index be used.
    pub(super) parameter: Around,
    /// Makes one of the column's values a [`Value`].
    pub(super) value: Around,
    /// Only for a collation whose rules are not simple enough to copy.
    pub(super) collation: Option<Collation>,
}

#[derive(Clone, Debug)]
pub(crate) struct Collation {
    /// Makes a text what the column would hold of it.
    pub(super) held: Around,
    /// Makes a text another that is the same exactly for those that are equal.
    pub(super) key: Around,
}

#[derive(Clone, Debug)]
pub(super) struct NodeColumn {
    /// As the `SELECT` returns it.
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) storage: Storage,
    pub(super) overlooks: Overlooks,
    pub(super) sql: NodeSql,
}

impl NodeColumn {
    pub(super) fn fits(&self) -> bool {
        matches!(
            (self.kind, &self.storage),
            (_, Storage::Anything)
                | (Kind::Integer { .. }, Storage::Integers(_))
                | (Kind::Uuid, Storage::Uuids)
                | (Kind::Uuid | Kind::Text, Storage::Text { .. } | Storage::Bytes)
        )
    }

    /// One spelling for all that differ only in what the database overlooks.
    pub(super) fn normal<'a>(&self, id: Id<'a>) -> Id<'a> {
        let Id::Text(mut text) = id else { return id };
        if self.overlooks.numerals
            && let Some(number) = as_number(&text)
        {
            text = number.into();
        }
        if self.overlooks.trailing_spaces && text.ends_with(' ') {
            text = text.trim_end_matches(' ').to_owned().into();
        }
        if self.overlooks.ascii_case {
            text.to_mut().make_ascii_lowercase();
        }
        Id::Text(text)
    }

    /// The values under which the column may hold a [normal](Self::normal) id. There are none for
    /// an id that it cannot hold, which would fail the read for the nodes that are merged with it.
    pub(super) fn values(&self, id: &Id<'_>) -> Vec<Value> {
        let as_text = |id: &dyn ToString| Value::Text(id.to_string());
        let uuid_texts = |uuid: &Uuid| {
            let lower = [uuid.hyphenated().to_string(), uuid.simple().to_string()];
            lower.into_iter().flat_map(|text| [text.to_ascii_uppercase(), text]).map(Value::Text)
        };
        match (id, &self.storage) {
            (Id::Integer(integer), Storage::Integers(range)) if !range.contains(integer) => vec![],
            (Id::Integer(integer), Storage::Anything) => {
                let number = i64::try_from(*integer).is_ok().then_some(Value::Integer(*integer));
                number.into_iter().chain([as_text(integer)]).collect()
            }
            (Id::Integer(integer), _) => vec![Value::Integer(*integer)],

            (Id::Uuid(uuid), Storage::Text { .. }) => uuid_texts(uuid).collect(),
            (Id::Uuid(uuid), Storage::Bytes) => vec![Value::Bytes(uuid.as_bytes().into())],
            (Id::Uuid(uuid), Storage::Anything) => {
                uuid_texts(uuid).chain([Value::Bytes(uuid.as_bytes().into())]).collect()
            }
            (Id::Uuid(uuid), _) => vec![as_text(uuid)],

            (Id::Text(text), Storage::Text { holds_nul: false }) if text.contains('\0') => vec![],
            (Id::Text(text), Storage::Bytes) => vec![Value::Bytes(text.as_bytes().into())],
            (Id::Text(text), Storage::Anything) => {
                let number = text.parse::<i64>().ok().filter(|number| number.to_string() == *text);
                let others = [Value::Bytes(text.as_bytes().into()), as_text(text)];
                let number = number.map(|number| Value::Integer(number.into()));
                number.into_iter().chain(others).collect()
            }
            (Id::Text(text), _) => vec![as_text(text)],
        }
    }

    /// The normal id that a value of the column stands for, if it is one of our kind at all.
    pub(super) fn id<'a>(&self, value: &'a Value) -> Option<Id<'a>> {
        let text: Cow<'a, str> = match value {
            Value::Bytes(bytes) if self.kind == Kind::Uuid => {
                return Uuid::from_slice(bytes).ok().map(Id::Uuid);
            }
            Value::Bytes(bytes) => str::from_utf8(bytes).ok()?.into(),
            Value::Integer(integer) => integer.to_string().into(),
            Value::Real(real) => real_as_text(*real).into(),
            Value::Text(text) => text.into(),
        };
        match self.kind {
            Kind::Integer { min, max } => {
                // A decimal column may add a fraction of zeros.
                let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
                let integer = whole.parse().ok().filter(|integer| (min..=max).contains(integer))?;
                fraction.bytes().all(|digit| digit == b'0').then_some(Id::Integer(integer))
            }
            Kind::Uuid => Uuid::try_parse(text.trim_end_matches(' ')).ok().map(Id::Uuid),
            Kind::Text => Some(self.normal(Id::Text(text))),
        }
    }

    /// Whether the check-in of `id`, which `value` stands for, asks for that value.
    pub(super) fn is_asked_for(&self, id: &Id<'_>, value: &Value) -> bool {
        match (id, value, &self.storage) {
            (Id::Uuid(_), Value::Text(text), _) => {
                let has = |case: fn(&u8) -> bool| text.as_bytes().iter().any(case);
                matches!(text.len(), 32 | 36)
                    && !(has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase))
            }
            (Id::Integer(_) | Id::Text(_), Value::Bytes(_), Storage::Anything)
            | (Id::Integer(_), Value::Text(_), Storage::Anything) => {
                self.values(id).contains(value)
            }
            _ => true,
        }
    }
}

/// The number that SQLite makes of this text, in a column of numeric affinity.
fn as_number(text: &str) -> Option<String> {
    let text = text.trim_ascii();
    if !text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte)) {
        return None;
    }
    let integer = text.parse::<i64>().map(|integer| integer.to_string());
    integer.or_else(|_| text.parse().map(real_as_text)).ok()
}

fn real_as_text(real: f64) -> String {
    if real.fract() == 0.0 && real.abs() < i64::MAX as f64 {
        (real as i64).to_string()
    } else {
        format!("{real:e}").replace("inf", "9e999")
    }
}
