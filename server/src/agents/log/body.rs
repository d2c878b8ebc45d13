//! The body of a request of logs, in which a bad or huge line costs only itself.

use std::mem;

use crate::{
    agents::splitter::{Container, Sink, Token, WORD_BYTES},
    http::{json, reply::Refusal},
    logs::LogType,
};

const RUN_BYTES: usize = 64 << 10;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Request {
    pub(super) node_key: Option<String>,
    pub(super) log_type: Option<LogType>,
    /// Each item of `data`, unparsed, with spaces for its line breaks and then one of its own.
    /// They are in runs, each of which ends with the line that takes it to [`RUN_BYTES`].
    pub(super) runs: Vec<Vec<u8>>,
    /// How many were left out.
    pub(super) too_long: u64,
}

/// What the value now arriving is.
#[derive(Clone, Copy, Debug, Default)]
enum Part {
    NodeKey,
    LogType,
    /// All of `data`, if it is not an array.
    Data,
    Line,
    #[default]
    Ignored,
}

#[derive(Debug, Default)]
pub(super) struct LogBody {
    request: Request,
    /// Of the request's runs, which do not yet include `run`.
    bytes: usize,
    run: Vec<u8>,
    line_limit: usize,
    part: Part,
    token: Token,
}

impl LogBody {
    pub(super) fn new(line_limit: usize) -> Self {
        Self { line_limit, ..Self::default() }
    }

    /// The bytes that [`take_runs`](Self::take_runs) would give.
    pub(super) fn in_whole_runs(&self) -> usize {
        self.bytes
    }

    pub(super) fn take_runs(&mut self) -> Vec<Vec<u8>> {
        self.bytes = 0;
        mem::take(&mut self.request.runs)
    }

    fn end_run(&mut self) {
        self.run.shrink_to_fit();
        self.bytes += self.run.len();
        self.request.runs.push(mem::take(&mut self.run));
    }
}

impl Sink for LogBody {
    type Output = Request;

    fn member(&mut self, name: &[u8]) -> Option<Container> {
        self.token.restart(WORD_BYTES);
        self.part = match json::string(name).as_deref() {
            Some("node_key") => Part::NodeKey,
            Some("log_type") => Part::LogType,
            Some("data") => Part::Data,
            _ => Part::Ignored,
        };
        matches!(self.part, Part::Data).then_some(Container::Array)
    }

    fn element(&mut self, _name: &[u8]) {
        self.token.restart(self.line_limit);
        self.part = Part::Line;
    }

    fn bytes(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        self.token.push(bytes);
        Ok(())
    }

    fn end(&mut self, _depth: usize) -> Result<(), Refusal> {
        let value = self.token.json();
        match self.part {
            Part::NodeKey => self.request.node_key = json::string(value).map(Into::into),
            Part::LogType => {
                let name = json::string(value).unwrap_or_default();
                self.request.log_type = LogType::ALL.into_iter().find(|kind| kind.name() == name);
            }
            // To pass over any other value would acknowledge lines that were not written.
            Part::Data if !matches!(value, b"null" | br#""""#) => return Err(Self::malformed()),
            Part::Line if !self.token.fits() => self.request.too_long += 1,
            Part::Line if !value.is_empty() => {
                let unbroken = |&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte };
                self.run.extend(value.iter().map(unbroken));
                self.run.push(b'\n');
                if self.run.len() >= RUN_BYTES {
                    self.end_run();
                }
            }
            Part::Data | Part::Line | Part::Ignored => {}
        }
        self.token.restart(0);
        Ok(())
    }

    fn held(&self) -> usize {
        self.bytes + self.run.len() + self.token.held()
    }

    fn finish(mut self) -> Result<Request, Refusal> {
        if !self.run.is_empty() {
            self.end_run();
        }
        Ok(self.request)
    }

    fn malformed() -> Refusal {
        Refusal::bad_request("the body is not a JSON object with an array in `data`")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agents::splitter::Splitter;

    fn split(body: &str, piece: usize) -> Option<Request> {
        let mut splitter = Splitter::new(LogBody::new(30));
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
            runs: vec![b"{\"a\":  [1, \"\\\"],\"]}\n7\n{bad}\n".to_vec()],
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
