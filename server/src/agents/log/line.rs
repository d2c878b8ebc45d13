//! One line, as it is stored: the agent's own text, with the node's id as a last field.

use std::{borrow::Cow, collections::HashSet, fmt::Write, ops::Range};

use dispatch_queries::NodeId;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{
    http::json::{self, Nesting},
    limits,
    logs::LogType,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Stored,
    /// It is kept as text, in the field `unparsed`.
    Unparsed,
    /// It is dropped.
    TooLong,
}

/// Put before the name of an agent's field that could be taken for one of ours.
const PREFIX: &str = "agent_";

pub(super) struct Stamp<'a> {
    /// What takes the place of a line's closing brace.
    ending: String,
    key: &'a str,
    /// The names of the fields that are the server's.
    ours: &'static [&'static str],
}

impl<'a> Stamp<'a> {
    pub(super) fn new(node: NodeId, key: &'a str, log_type: Option<LogType>) -> Self {
        let mut ending = format!(r#""node_id":{node}"#);
        if let Some(log_type) = log_type {
            _ = write!(ending, r#","log_type":"{}""#, log_type.name());
        }
        let ours: &[&str] = match log_type {
            Some(_) => &["node_id", "unparsed", "log_type"],
            None => &["node_id", "unparsed"],
        };
        Self { ending: ending + "}\n", key, ours }
    }

    /// Appends a line, which has no line break within it, unless it comes to over `limit` bytes.
    pub(super) fn write(&self, line: &[u8], limit: usize, out: &mut Vec<u8>) -> Fate {
        let mut line = String::from_utf8_lossy(line.trim_ascii());
        if line.contains(self.key) {
            line = line.replace(self.key, "(the node key)").into();
        }
        let is_object = line.starts_with('{') && serde_json::from_str::<IgnoredAny>(&line).is_ok();
        let (object, fate) = match is_object.then(|| names(&line)).flatten() {
            Some(names) => (self.without_our_names(&line, &names), Fate::Stored),
            None => (Cow::from(json!({ "unparsed": line }).to_string()), Fate::Unparsed),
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

    /// A top-level decoration can have any name. It must neither forge a field nor hide behind one.
    fn without_our_names<'l>(&self, line: &'l str, names: &[Range<usize>]) -> Cow<'l, str> {
        let name_at = |place: &Range<usize>| {
            let quoted = line[place.clone()].trim_ascii();
            if quoted.contains('\\') {
                return json::string(quoted.as_bytes()).unwrap_or_default();
            }
            Cow::from(quoted.trim_matches('"'))
        };
        let is_ours = |place: &&Range<usize>| self.ours.contains(&&*name_at(place));
        let mut clashes = names.iter().filter(is_ours).peekable();
        if clashes.peek().is_none() {
            return line.into();
        }
        let taken: HashSet<_> = names.iter().map(name_at).collect();
        let free_names: Vec<_> = self.ours.iter().map(|ours| free_name(ours, &taken)).collect();
        let mut renamed = String::new();
        let mut copied = 0;
        for place in clashes {
            let which = self.ours.iter().position(|&ours| ours == name_at(place)).unwrap_or(0);
            _ = write!(renamed, r#"{}"{}""#, &line[copied..place.start], free_names[which]);
            copied = place.end;
        }
        (renamed + &line[copied..]).into()
    }
}

fn free_name(name: &str, taken: &HashSet<Cow<'_, str>>) -> String {
    let mut free = format!("{PREFIX}{name}");
    let mut number = 1;
    while taken.contains(&*free) {
        number += 1;
        free = format!("{PREFIX}{name}_{number}");
    }
    free
}

/// Where the names of a valid object's own fields are, unless it is nested too deep.
fn names(object: &str) -> Option<Vec<Range<usize>>> {
    let mut nesting = Nesting::default();
    let mut names = Vec::with_capacity(16);
    let mut start = 0;
    for (at, byte) in object.bytes().enumerate() {
        if !nesting.step(byte) {
            continue;
        }
        match (nesting.depth, byte) {
            (1, b':') => names.push(start..at),
            (1, _) => start = at + 1,
            (depth, _) if depth > limits::NESTING => return None,
            _ => {}
        }
    }
    Some(names)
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
    fn a_decoration_stays_readable_and_forges_nothing() {
        for (sent, expected) in [
            (r#"{"log_type":"x","a":[{"b":1}]}"#, r#"{"log_type":"x","a":[{"b":1}],"#),
            (r#"{"a":{}, "node\u005fid" :"1"}"#, r#"{"a":{},"agent_node_id":"1","#),
            (r#"{"unparsed":"x"}"#, r#"{"agent_unparsed":"x","#),
            (r#"{"node_id":1,"agent_node_id":2}"#, r#"{"agent_node_id_2":1,"agent_node_id":2,"#),
        ] {
            let expected = format!("{expected}\"node_id\":7}}\n");
            assert_eq!(stored(sent.as_bytes()), (Fate::Stored, expected));
        }
        let mut out = Vec::new();
        let mixed = Stamp::new(NodeId::new(7), "7.key", Some(LogType::Status));
        mixed.write(br#"{"log_type":"x"}"#, 100, &mut out);
        assert_eq!(out, b"{\"agent_log_type\":\"x\",\"node_id\":7,\"log_type\":\"status\"}\n");
    }

    #[test]
    fn anything_else_is_kept_as_text() {
        let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(32), "]".repeat(32));
        for sent in ["1", "[]", r#""text""#, "{nonsense}", "{} {}", &deep] {
            let (fate, line) = stored(sent.as_bytes());
            let line: Value = serde_json::from_str(&line).unwrap();
            assert_eq!((fate, line), (Fate::Unparsed, json!({"unparsed": sent, "node_id": 7})));
        }
        assert_eq!(stored(&[1; 50]), (Fate::TooLong, String::new()));
    }
}
