use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use crate::{Error, ErrorKind};

/// What a node answered: rows, or an error.
///
/// ```
/// use dispatch_queries::Outcome;
///
/// let answer = Outcome::from_rows(r#"[{"days": "3", "hours": "7"}]"#)?;
/// assert!(answer.error().is_none());
///
/// let failure = Outcome::from_error("no such table: uptmie");
/// assert!(failure.rows().is_none());
/// # Ok::<(), dispatch_queries::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome(pub(crate) Answer);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Rows(String),
    Error(String),
}

impl Outcome {
    /// The most JSON that one result can hold: 32 MiB.
    pub const MAX_BYTES: usize = 32 << 20;
    const MAX_ERROR_BYTES: usize = 64 << 10;

    /// Rows, as the JSON text of an array of objects. The text is kept exactly, column order too.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidResult`] if it is anything else, or over [`MAX_BYTES`](Self::MAX_BYTES).
    pub fn from_rows(json: impl Into<String>) -> Result<Self, Error> {
        let json = json.into();
        let fault = if json.len() > Self::MAX_BYTES {
            format!("the rows are {} bytes long, and the limit is {}", json.len(), Self::MAX_BYTES)
        } else if let Err(error) = serde_json::from_str::<Vec<AnyObject>>(&json) {
            // The parser's own message would quote the input, at any length.
            let line = error.line();
            let column = error.column();
            format!("the rows are not a JSON array of objects (line {line}, column {column})")
        } else {
            return Ok(Self(Answer::Rows(json)));
        };
        Err(Error::new(ErrorKind::InvalidResult, fault))
    }

    /// A failure. A message longer than 64 KiB is cut there, and ends with `…`.
    pub fn from_error(message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > Self::MAX_ERROR_BYTES {
            message.truncate(message.floor_char_boundary(Self::MAX_ERROR_BYTES));
            message.push('…');
        }
        Self(Answer::Error(message))
    }

    /// The rows' JSON text, unless the query failed on the node.
    pub fn rows(&self) -> Option<&str> {
        match &self.0 {
            Answer::Rows(json) => Some(json),
            Answer::Error(_) => None,
        }
    }

    /// The node's message, if the query failed there.
    pub fn error(&self) -> Option<&str> {
        match &self.0 {
            Answer::Rows(_) => None,
            Answer::Error(message) => Some(message),
        }
    }
}

/// What became of a reported result. Either way, the node need not send it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reported {
    /// The result is committed.
    Stored,
    /// Nothing was stored: the query is unknown or has ended, or the node was not a target or
    /// has already answered.
    NotPending,
}

/// Checks that a JSON value is an object, and keeps none of it.
pub(crate) struct AnyObject;

impl<'de> Deserialize<'de> for AnyObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self)
    }
}

impl<'de> Visitor<'de> for AnyObject {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_map(map).map(|_| self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_kept_exactly() {
        for json in ["[]", "[{}]", r#" [{"z": "\u0000", "a": 1e999}, {"z": null}]"#] {
            assert_eq!(Outcome::from_rows(json).unwrap().rows(), Some(json));
        }
    }

    #[test]
    fn anything_but_an_array_of_objects_is_refused() {
        let too_long = format!("[{}]", " ".repeat(Outcome::MAX_BYTES));
        for json in ["", "{}", r#""""#, "[1]", "[[]]", "[{}] x", "[{\"a\": \"\0\"}]", &too_long] {
            assert_eq!(Outcome::from_rows(json).unwrap_err().kind(), ErrorKind::InvalidResult);
        }
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let cut = Outcome::from_error("€".repeat(30_000));
        assert_eq!(cut.error(), Some(&*format!("{}…", "€".repeat(21_845))));
    }
}
