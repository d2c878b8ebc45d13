//! Reading JSON from machines that may send anything.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{self, Visitor},
};
use serde_json::Value;

use super::reply::Refusal;

pub(crate) const BOM: &[u8] = "\u{feff}".as_bytes();

/// The body from its opening brace. Serde would also fill a struct from an array, by position.
pub(crate) fn object(body: &[u8]) -> Result<&[u8], Refusal> {
    let body = body.strip_prefix(BOM).unwrap_or(body).trim_ascii_start();
    if body.starts_with(b"{") { Ok(body) } else { Err(Refusal::not_an_object()) }
}

/// Parses an agent's body. The parser's own message could quote a secret.
pub(crate) fn fields<'a, T: Deserialize<'a>>(body: &'a str) -> Result<T, Refusal> {
    serde_json::from_str(body).map_err(|_| Refusal::not_an_object())
}

/// The text of a JSON string, with U+FFFD for whatever is not Unicode. `None` for other values.
pub(crate) fn string(json: &[u8]) -> Option<Cow<'_, str>> {
    struct Lossy;
    impl<'de> Visitor<'de> for Lossy {
        type Value = Cow<'de, str>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_borrowed_bytes<E: de::Error>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
            Ok(String::from_utf8_lossy(bytes))
        }

        fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Self::Value, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned().into())
        }
    }
    serde_json::Deserializer::from_slice(json).deserialize_bytes(Lossy).ok()
}

/// The text of a string or of a number, since agents of different ages send either.
pub(crate) fn scalar(json: &[u8]) -> Cow<'_, str> {
    string(json).unwrap_or_else(|| String::from_utf8_lossy(json.trim_ascii()))
}

/// The members of an object, and none of any other value.
pub(crate) fn members(object: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    object.as_object_mut().into_iter().flatten()
}

/// Follows strings and brackets a byte at a time, so that JSON can be measured as it arrives.
#[derive(Debug, Default)]
pub(crate) struct Nesting {
    pub(crate) depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    /// Takes the next byte, and says whether it is a bracket, comma or colon outside any string.
    #[inline]
    pub(crate) fn step(&mut self, byte: u8) -> bool {
        if self.in_string {
            self.in_string = self.escaped || byte != b'"';
            self.escaped = !self.escaped && byte == b'\\';
            return false;
        }
        match byte {
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            b',' | b':' => {}
            _ => {
                self.in_string = byte == b'"';
                return false;
            }
        }
        true
    }

    /// Whether every byte up to the next quote or backslash can be passed over.
    pub(crate) fn is_in_plain_text(&self) -> bool {
        self.in_string && !self.escaped
    }

    pub(crate) fn deepest(json: &str) -> usize {
        let mut nesting = Self::default();
        let depths = json.bytes().filter_map(|byte| nesting.step(byte).then_some(nesting.depth));
        depths.max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_that_is_not_unicode_is_still_read() {
        assert_eq!(string(b" \"a\xffb\\u0000\" ").unwrap(), "a\u{fffd}b\0");
        assert!(string(br#""a\ud800b""#).unwrap().ends_with("\u{fffd}b"));
        assert_eq!(string(b"[97]"), None);
    }

    #[test]
    fn brackets_in_strings_are_not_nesting() {
        assert_eq!(Nesting::deepest(r#"[{"a\\": "[[\"[[", "b": [1]}]"#), 3);
    }
}
