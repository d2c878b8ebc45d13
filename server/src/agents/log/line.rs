//! One line, as it is stored: the agent's own text, with the node's id as a last field.

use std::{borrow::Cow, fmt::Write};

use dispatch_queries::NodeId;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::json;

use crate::{http::json::Nesting, limits, logs::LogType};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Stored,
    /// It is kept as text, in the field `unparsed`.
    Unparsed,
    /// It is dropped.
    TooLong,
}

/// Parses from any object that has none of the fields that we add, and so cannot forge one.
#[derive(Deserialize)]
struct Unstamped {
    #[serde(default, rename = "node_id", alias = "log_type", deserialize_with = "refuse")]
    _ours: (),
}

fn refuse<'de, D: Deserializer<'de>>(_: D) -> Result<(), D::Error> {
    Err(Error::custom("a field of the server's"))
}

pub(super) struct Stamp<'a> {
    /// What takes the place of a line's closing brace.
    ending: String,
    key: &'a str,
}

impl<'a> Stamp<'a> {
    pub(super) fn new(node: NodeId, key: &'a str, log_type: Option<LogType>) -> Self {
        let mut ending = format!(r#""node_id":{node}"#);
        if let Some(log_type) = log_type {
            _ = write!(ending, r#","log_type":"{}""#, log_type.name());
        }
        Self { ending: ending + "}\n", key }
    }

    /// Appends a line, which has no line break within it, unless it comes to over `limit` bytes.
    pub(super) fn write(&self, line: &[u8], limit: usize, out: &mut Vec<u8>) -> Fate {
        let mut line = String::from_utf8_lossy(line.trim_ascii());
        if line.contains(self.key) {
            line = line.replace(self.key, "(the node key)").into();
        }
        let is_plain = line.starts_with('{')
            && serde_json::from_str::<Unstamped>(&line).is_ok()
            && Nesting::deepest(&line) <= limits::NESTING;
        let (object, fate) = if is_plain {
            (line, Fate::Stored)
        } else {
            (Cow::from(json!({ "unparsed": line }).to_string()), Fate::Unparsed)
        };
        if object.len() > limit {
            return Fate::TooLong;
        }
        let open = object[..object.len() - 1].trim_ascii_end();
        out.extend_from_slice(open.as_bytes());
        if open != "{" {
            out.push(b',');
        }
        out.extend_from_slice(self.ending.as_bytes());
        fate
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn stored(line: &[u8]) -> (Fate, String) {
        let mut out = Vec::new();
        let fate = Stamp::new(NodeId::new(7), "7.key", None).write(line, 100, &mut out);
        (fate, String::from_utf8(out).unwrap())
    }

    #[test]
    fn an_object_keeps_its_own_text() {
        for (sent, expected) in [
            (
                &br#"{"b": 1.10, "a":"\u00e9\n", "a":1e400}"#[..],
                r#"{"b": 1.10, "a":"\u00e9\n", "a":1e400,"#,
            ),
            (b"{ }", "{"),
            (b"{\"a\":\"x\xffy\"}", "{\"a\":\"x\u{fffd}y\","),
            (br#"{"columns":{"node_id":"1"}}"#, r#"{"columns":{"node_id":"1"},"#),
            (br#"{"message":"sent 7.key"}"#, r#"{"message":"sent (the node key)","#),
        ] {
            assert_eq!(stored(sent), (Fate::Stored, format!("{expected}\"node_id\":7}}\n")));
        }
    }

    #[test]
    fn anything_else_is_kept_as_text() {
        let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(32), "]".repeat(32));
        let forged = [r#"{"node_id":1}"#, r#"{"node\u005fid":null}"#, r#"{"log_type":"status"}"#];
        for sent in ["1", "[]", r#""text""#, "{nonsense}", "{} {}", &deep].into_iter().chain(forged)
        {
            let (fate, line) = stored(sent.as_bytes());
            let line: Value = serde_json::from_str(&line).unwrap();
            assert_eq!((fate, line), (Fate::Unparsed, json!({"unparsed": sent, "node_id": 7})));
        }
        assert_eq!(stored(&[1; 50]), (Fate::TooLong, String::new()));
    }
}
