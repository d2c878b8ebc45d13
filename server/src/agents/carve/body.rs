//! The body of a block, whose `data` is decoded as it arrives, so that only its bytes are held.

use axum::http::StatusCode;
use memchr::memchr2;

use crate::{
    agents::splitter::{Container, Sink},
    carves::{BLOCK_BYTES, Decoder},
    http::{json, reply::Refusal},
    limits,
};

#[derive(Default)]
pub(super) struct BlockBody {
    /// The body's members, each followed by a comma, with an empty string for its `data`.
    members: Vec<u8>,
    place: Place,
    data: Decoder,
    /// How much of the body has come, and how much of that is the data's text.
    body_bytes: usize,
    data_bytes: usize,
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

pub(super) struct SplitBlock {
    /// The body, with an empty string for its `data`. It may yet prove not to be JSON.
    pub(super) envelope: Vec<u8>,
    pub(super) pieces: Vec<Vec<u8>>,
}

fn not_base64() -> Refusal {
    Refusal::bad_request("data is not base64")
}

fn too_large(cause: String) -> Refusal {
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause)
}

impl BlockBody {
    fn decode(&mut self, text: &[u8]) -> Result<(), Refusal> {
        self.data_bytes += text.len();
        self.data.push(text).ok_or_else(not_base64)
    }
}

impl Sink for BlockBody {
    type Output = SplitBlock;

    fn member(&mut self, name: &[u8]) -> Option<Container> {
        self.members.extend_from_slice(name);
        self.members.push(b':');
        let is_data = json::string(name).is_some_and(|name| name == "data");
        self.place = if is_data { Place::BeforeData } else { Place::Envelope };
        None
    }

    fn bytes(&mut self, mut bytes: &[u8]) -> Result<(), Refusal> {
        while let Some(&first) = bytes.first() {
            let mut taken = 1;
            match (self.place, first) {
                (Place::BeforeData, b'"') => self.place = Place::Data,
                (Place::Data, b'"') => {
                    self.members.extend_from_slice(br#""""#);
                    self.place = Place::Envelope;
                }
                (Place::Data, b'\\') => {
                    self.data_bytes += 1;
                    self.place = Place::Escape;
                }
                (Place::Data, _) => {
                    taken = memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len());
                    self.decode(&bytes[..taken])?;
                }
                (Place::Escape, b'/') => {
                    self.decode(b"/")?;
                    self.place = Place::Data;
                }
                (Place::Escape, _) => return Err(not_base64()),
                (Place::BeforeData | Place::Envelope, _) => {
                    taken = bytes.len();
                    self.members.extend_from_slice(bytes);
                    self.place = Place::Envelope;
                }
            }
            bytes = &bytes[taken..];
        }
        Ok(())
    }

    fn end(&mut self, _depth: usize) -> Result<(), Refusal> {
        self.members.push(b',');
        Ok(())
    }

    fn progress(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.body_bytes += bytes;
        if self.body_bytes - self.data_bytes > limits::READ_BYTES {
            let limit = limits::READ_BYTES;
            Err(too_large(format!("the body has over {limit} bytes beside its data")))
        } else if self.data.decoded() > BLOCK_BYTES {
            Err(too_large(format!("the block is over the limit of {BLOCK_BYTES} bytes")))
        } else {
            Ok(())
        }
    }

    fn held(&self) -> usize {
        self.members.len() + self.data.held()
    }

    fn finish(self) -> Result<SplitBlock, Refusal> {
        let members = self.members.strip_suffix(b",").unwrap_or_default();
        let envelope = [b"{", members, b"}"].concat();
        let pieces = self.data.finish().ok_or_else(not_base64)?;
        Ok(SplitBlock { envelope, pieces })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::agents::splitter::Splitter;

    fn split(body: &str, step: usize) -> Option<(Value, Vec<u8>)> {
        let mut splitter = Splitter::new(BlockBody::default());
        body.as_bytes().chunks(step).try_for_each(|bytes| splitter.feed(bytes)).ok()?;
        let SplitBlock { envelope, pieces } = splitter.finish().ok()?;
        Some((serde_json::from_slice(&envelope).unwrap(), pieces.concat()))
    }

    #[test]
    fn only_the_bodys_own_data_is_taken_out_wherever_the_body_is_cut() {
        let body = r#"{"a": {"data": "x"}, "b": "\"data\":", "data" : "YWI\/YQ==", "c": "data"}"#;
        for step in 1..=body.len() {
            let envelope = json!({"a": {"data": "x"}, "b": "\"data\":", "data": "", "c": "data"});
            assert_eq!(split(body, step), Some((envelope, b"ab?a".to_vec())), "{step}");
        }
    }

    #[test]
    fn what_is_not_base64_or_is_too_long_is_refused() {
        for data in [r"YWI\n", r#"YWI\""#, "YQ", "é"] {
            assert_eq!(split(&format!(r#"{{"data": "{data}"}}"#), 3), None, "{data}");
        }
        let padded = |bytes: usize| format!(r#"{{"data":"YQ=="}}{}"#, " ".repeat(bytes - 11));
        assert!(split(&padded(limits::READ_BYTES), 1_000).is_some());
        assert_eq!(split(&padded(limits::READ_BYTES + 1), 1_000), None);
    }
}
