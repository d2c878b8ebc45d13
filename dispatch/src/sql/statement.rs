//! Statements and rows in a form that every dialect can carry.
//!
//! A statement's text is a constant, and values reach it only as parameters. It may use:
//!
//! | | |
//! |---|---|
//! | `$1` | a single value |
//! | `column IN $1` | a list of values |
//! | `FROM $1` | a [`Table`], which is named `given` |
//! | `{now}` | the database's clock, in milliseconds since 1970 |
//! | `{lock}`, `{lock_free}` | lock the selected rows; or only those that are free, skipping the rest |

use std::{
    borrow::Cow,
    str::FromStr,
    time::{Duration, SystemTime},
};

use crate::{Error, NodeId, QueryId};

/// Makes a [`Statement`] from its text and its parameters.
macro_rules! sql {
    ($text:expr $(, $parameter:expr)* $(,)?) => {
        $crate::sql::statement::Statement {
            text: $text.into(),
            parameters: vec![$($parameter.into()),*],
        }
    };
}
pub(crate) use sql;

pub(crate) struct Statement {
    pub(crate) text: Cow<'static, str>,
    pub(crate) parameters: Vec<Parameter>,
}

pub(crate) enum Parameter {
    Value(Value),
    List(Column),
    Table(Table),
}

/// A parameter or a cell. A null keeps its type, which PostgreSQL needs to know.
pub(crate) enum Value {
    Int(i64),
    Text(Option<String>),
    Bytes(Vec<u8>),
}

pub(crate) enum Column {
    Ints(Vec<i64>),
    Texts(Vec<String>),
}

/// Named columns of equal length.
pub(crate) struct Table(pub(crate) Vec<(&'static str, Column)>);

macro_rules! conversions {
    ($target:ty: $($from:ty => |$value:ident| $converted:expr;)*) => {$(
        impl From<$from> for $target {
            fn from($value: $from) -> Self {
                $converted
            }
        }
    )*};
}

conversions! { Parameter:
    i64 => |int| Self::Value(Value::Int(int));
    usize => |count| i64::try_from(count).unwrap_or(i64::MAX).into();
    Duration => |time| i64::try_from(time.as_millis()).unwrap_or(i64::MAX).into();
    NodeId => |node| node.get().into();
    QueryId => |id| id.to_string().as_str().into();
    &str => |text| Some(text).into();
    Option<&str> => |text| Self::Value(Value::Text(text.map(str::to_owned)));
    Vec<i64> => |ints| Self::List(Column::Ints(ints));
    Vec<String> => |texts| Self::List(Column::Texts(texts));
    &[NodeId] => |nodes| Self::List(nodes.into());
    Table => |table| Self::Table(table);
}

conversions! { Column:
    &[NodeId] => |nodes| Self::Ints(nodes.iter().map(|node| node.get()).collect());
}

impl Table {
    /// A table whose one column is `node_id`.
    pub(crate) fn of_nodes(nodes: &[NodeId]) -> Self {
        Self(vec![("node_id", nodes.into())])
    }
}

/// One row of a reply. Each read takes the next cell.
pub(crate) struct Row(pub(super) std::vec::IntoIter<Option<Value>>);

impl Row {
    pub(crate) fn optional<T: FromValue>(&mut self) -> Result<Option<T>, Error> {
        let cell = self.0.next().ok_or_else(malformed)?;
        cell.map(|value| T::from_value(value).ok_or_else(malformed)).transpose()
    }

    pub(crate) fn get<T: FromValue>(&mut self) -> Result<T, Error> {
        self.optional()?.ok_or_else(malformed)
    }
}

pub(crate) fn malformed() -> Error {
    Error::database("a row is missing, or does not hold what the schema promises")
}

pub(crate) trait FromValue: Sized {
    fn from_value(value: Value) -> Option<Self>;
}

macro_rules! cells {
    ($($target:ty: $pattern:pat => $converted:expr;)*) => {$(
        impl FromValue for $target {
            fn from_value(value: Value) -> Option<Self> {
                if let $pattern = value { $converted } else { None }
            }
        }
    )*};
}

cells! {
    i64: Value::Int(int) => Some(int);
    u64: Value::Int(int) => int.try_into().ok();
    bool: Value::Int(flag) => Some(flag != 0);
    NodeId: Value::Int(id) => Some(NodeId::new(id));
    SystemTime: Value::Int(ms) => Self::UNIX_EPOCH.checked_add(Duration::from_millis(ms.try_into().ok()?));
    String: Value::Text(text) => text;
    QueryId: Value::Text(id) => Self::from_str(&id?).ok();
}
