//! Taking a block's `data` out of its body as that arrives, so that only its bytes are held.

use axum::http::StatusCode;

use crate::{
    carves::{BLOCK_BYTES, Decoder},
    http::{json::Nesting, reply::Refusal},
    limits,
};

#[derive(Default)]
pub(super) struct Splitter {
    /// The body, with an empty string for its `data`.
    envelope: Vec<u8>,
    nesting: Nesting,
    /// Where in the envelope the latest name or value began.
    word_start: usize,
    place: Place,
    data: Decoder,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Envelope,
    BeforeData,
    Data,
    /// After a backslash in the data. Some writers of JSON put one before each slash.
    Escape,
}

fn not_base64() -> Refusal {
    Refusal::bad_request("data is not base64")
}

fn too_large(cause: String) -> Refusal {
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause)
}

impl Splitter {
    pub(super) fn feed(&mut self, mut bytes: &[u8]) -> Result<(), Refusal> {
        loop {
            if self.place == Place::Data {
                let end = bytes.iter().position(|byte| matches!(byte, b'"' | b'\\'));
                let text;
                (text, bytes) = bytes.split_at(end.unwrap_or(bytes.len()));
                self.data.push(text).ok_or_else(not_base64)?;
            }
            let Some(&byte) = bytes.split_off_first() else { break };
            self.place = match (self.place, byte) {
                (Place::Data, b'\\') => Place::Escape,
                (Place::Escape, b'/') => {
                    self.data.push(b"/").ok_or_else(not_base64)?;
                    Place::Data
                }
                (Place::Escape, _) => return Err(not_base64()),
                _ => self.keep(byte),
            };
        }
        if self.envelope.len() > limits::READ_BYTES {
            let limit = limits::READ_BYTES;
            Err(too_large(format!("the body has over {limit} bytes beside its data")))
        } else if self.data.decoded() > BLOCK_BYTES {
            Err(too_large(format!("the block is over the limit of {BLOCK_BYTES} bytes")))
        } else {
            Ok(())
        }
    }

    /// Adds a byte to the envelope, and returns the place after it.
    fn keep(&mut self, byte: u8) -> Place {
        let word = self.word_start..self.envelope.len();
        self.envelope.push(byte);
        if self.nesting.step(byte) {
            self.word_start = self.envelope.len();
            let is_name = byte == b':' && self.nesting.depth == 1;
            if is_name && self.envelope[word].trim_ascii() == br#""data""# {
                return Place::BeforeData;
            }
        }
        match self.place {
            Place::BeforeData if byte == b'"' => Place::Data,
            Place::BeforeData if byte.is_ascii_whitespace() => Place::BeforeData,
            _ => Place::Envelope,
        }
    }

    pub(super) fn held(&self) -> usize {
        self.envelope.len() + self.data.held()
    }

    /// The envelope, which may yet prove not to be JSON, and the data's bytes in pieces.
    pub(super) fn finish(self) -> Result<(Vec<u8>, Vec<Vec<u8>>), Refusal> {
        Ok((self.envelope, self.data.finish().ok_or_else(not_base64)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(body: &str, step: usize) -> Option<(String, Vec<u8>)> {
        let mut splitter = Splitter::default();
        body.as_bytes().chunks(step).try_for_each(|bytes| splitter.feed(bytes)).ok()?;
        let (envelope, pieces) = splitter.finish().ok()?;
        Some((String::from_utf8(envelope).unwrap(), pieces.concat()))
    }

    #[test]
    fn only_the_bodys_own_data_is_taken_out_wherever_the_body_is_cut() {
        let body = r#"{"a": {"data": "x"}, "b": "\"data\":", "data" : "YWI\/YQ==", "c": "data"}"#;
        for step in 1..=body.len() {
            let envelope = body.replace(r"YWI\/YQ==", "");
            assert_eq!(split(body, step), Some((envelope, b"ab?a".to_vec())), "{step}");
        }
    }

    #[test]
    fn what_is_not_base64_or_is_too_long_is_refused() {
        for data in [r"YWI\n", r#"YWI\""#, "YQ", "é"] {
            assert_eq!(split(&format!(r#"{{"data": "{data}"}}"#), 3), None, "{data}");
        }
        assert_eq!(split(&" ".repeat(limits::READ_BYTES + 1), 1_000), None);
    }
}
