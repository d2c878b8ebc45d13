//! Takes a request of logs apart as it arrives, so that a bad or huge line costs only itself.

use std::mem;

use crate::{
    http::{
        json::{self, Nesting},
        reply::Refusal,
    },
    logs::LogType,
};

/// The most JSON in a name, a node key or a type.
const WORD_BYTES: usize = 1_024;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Request {
    pub(super) node_key: Option<String>,
    pub(super) log_type: Option<LogType>,
    /// Each item of `data`, unparsed, with spaces for its line breaks and then one of its own.
    pub(super) lines: Vec<u8>,
    /// How many were left out.
    pub(super) too_long: u64,
}

/// What the bytes now arriving are.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Part {
    #[default]
    Before,
    Name,
    NodeKey,
    LogType,
    /// Up to the bracket that opens it, or all of it if it is not an array.
    Data,
    Line,
    Ignored,
    After,
}

#[derive(Debug, Default)]
pub(super) struct Splitter {
    request: Request,
    line_limit: usize,
    nesting: Nesting,
    part: Part,
    /// The part's bytes so far, while they are within its limit, and their count in any case.
    token: Vec<u8>,
    token_bytes: usize,
}

impl Splitter {
    pub(super) fn new(line_limit: usize) -> Self {
        Self { line_limit, ..Self::default() }
    }

    pub(super) fn held(&self) -> usize {
        self.whole_lines() + self.token.len()
    }

    /// The bytes that [`take_lines`](Self::take_lines) would give.
    pub(super) fn whole_lines(&self) -> usize {
        self.request.lines.len()
    }

    pub(super) fn take_lines(&mut self) -> Vec<u8> {
        mem::take(&mut self.request.lines)
    }

    pub(super) fn feed(&mut self, piece: &[u8]) -> Result<(), Refusal> {
        let mut from = 0;
        for (at, &byte) in piece.iter().enumerate() {
            let depth = self.nesting.depth;
            if self.nesting.step(byte) && self.ends_token(byte, depth) {
                self.append(&piece[from..at]);
                from = at + 1;
                self.advance(byte).ok_or_else(malformed)?;
            }
        }
        self.append(&piece[from..]);
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Request, Refusal> {
        let is_whole = self.part == Part::After && self.token_bytes == 0;
        is_whole.then_some(self.request).ok_or_else(malformed)
    }

    /// Whether punctuation met at `depth` is the request's own, and not part of a value.
    fn ends_token(&self, byte: u8, depth: usize) -> bool {
        match self.part {
            Part::Before | Part::Name | Part::Data | Part::After => true,
            Part::Line => depth == 2 && matches!(byte, b',' | b'}' | b']'),
            _ => depth == 1 && matches!(byte, b',' | b'}' | b']'),
        }
    }

    fn append(&mut self, bytes: &[u8]) {
        let bytes = if self.token_bytes == 0 { bytes.trim_ascii_start() } else { bytes };
        self.token_bytes += bytes.len();
        if self.token_bytes <= if self.part == Part::Line { self.line_limit } else { WORD_BYTES } {
            self.token.extend_from_slice(bytes);
        } else {
            self.token = Vec::new();
        }
    }

    /// Acts on the token that `byte` ends. `None` if the request is malformed.
    fn advance(&mut self, byte: u8) -> Option<()> {
        let token = self.token.trim_ascii_end();
        let is_empty = self.token_bytes == 0;
        match self.part {
            Part::NodeKey => self.request.node_key = json::string(token).map(Into::into),
            Part::LogType => {
                let name = json::string(token).unwrap_or_default();
                self.request.log_type = LogType::ALL.into_iter().find(|kind| kind.name() == name);
            }
            Part::Line if is_empty => {}
            Part::Line if self.token.is_empty() => self.request.too_long += 1,
            Part::Line => {
                let unbroken = |&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte };
                self.request.lines.extend(token.iter().map(unbroken));
                self.request.lines.push(b'\n');
            }
            _ => {}
        }
        self.part = match (self.part, byte) {
            (Part::Before, b'{') if is_empty || token == json::BOM => Part::Name,
            (Part::Name, b':') => match json::string(token).as_deref() {
                Some("node_key") => Part::NodeKey,
                Some("log_type") => Part::LogType,
                Some("data") => Part::Data,
                _ => Part::Ignored,
            },
            (Part::Data, b'[') if is_empty => Part::Line,
            (Part::Line, b',') => Part::Line,
            (Part::Line, b']') => Part::Ignored,
            (Part::Before | Part::After | Part::Line, _) => return None,
            (Part::Name, _) if !is_empty => return None,
            // To pass over any other value would acknowledge lines that were not written.
            (Part::Data, _) if !matches!(token, b"null" | br#""""#) => return None,
            (_, b',') => Part::Name,
            (_, b'}') => Part::After,
            _ => return None,
        };
        self.token_bytes = 0;
        self.token.clear();
        self.token.shrink_to(WORD_BYTES * 4);
        Some(())
    }
}

fn malformed() -> Refusal {
    Refusal::bad_request("the body is not a JSON object with an array in `data`")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(body: &str, piece: usize) -> Option<Request> {
        let mut splitter = Splitter::new(30);
        body.as_bytes().chunks(piece).try_for_each(|piece| splitter.feed(piece)).ok()?;
        splitter.finish().ok()
    }

    #[test]
    fn the_lines_are_the_same_however_the_body_is_ordered_or_cut() {
        let long = format!(r#"{{"a": "{}"}}"#, "],".repeat(20));
        let data = format!("\"data\" : [ {{\"a\":\r\n[1, \"\\\"],\"]}} , {long}, 7,{{bad}}\n]");
        let key = r#""node_key": "k""#;
        let kind = r#""log_type":"status""#;
        let other = r#""x":[{"data":[1]}]"#;
        let expected = Request {
            node_key: Some("k".into()),
            log_type: Some(LogType::Status),
            lines: b"{\"a\":  [1, \"\\\"],\"]}\n7\n{bad}\n".to_vec(),
            too_long: 1,
        };
        for members in [[&data, kind, other, key], [key, other, kind, &data]] {
            let body = format!("\u{feff}{{{}}}\n", members.join(","));
            for piece in 1..=body.len() {
                assert_eq!(split(&body, piece).as_ref(), Some(&expected), "{piece}");
            }
        }
    }

    #[test]
    fn a_body_that_may_hide_lines_is_refused() {
        for body in ["{}", r#"{"data":[]}"#, r#"{"data":null}"#, r#"{"data":""}"#] {
            assert_eq!(split(body, 4), Some(Request::default()), "{body}");
        }
        let data = [r#"{"a":1}"#, r#""text""#, "[{}", "[{}}", "1[{}]"];
        let bodies = data.map(|data| format!(r#"{{"data":{data}}}"#));
        for body in bodies.iter().map(String::as_str).chain(["", "[]", "{}{}", r#"{"data":[{}"#]) {
            assert_eq!(split(body, 4), None, "{body}");
        }
    }
}
