//! Takes a JSON object apart as it arrives, so that no body need be held whole.
//!
//! It follows only strings and brackets, and hands each value to a [`Sink`] unparsed. So a value
//! that is huge, or not even valid JSON, costs only itself.

use memchr::memchr2;

use crate::http::{
    json::{self, Nesting},
    reply::Refusal,
};

/// The most JSON in a name, or in a short value such as a node key.
pub(super) const WORD_BYTES: usize = 1_024;

/// Takes the values of one kind of body.
///
/// A value comes as [`member`](Self::member) or [`element`](Self::element), any number of
/// [`bytes`](Self::bytes), and [`end`](Self::end). A member that is split gives its elements in
/// place of its own bytes and end.
pub(super) trait Sink {
    type Output;

    /// A member of the body begins. `name` is JSON, and empty if it is past [`WORD_BYTES`].
    /// Returns the kind of value to split further. Any other kind comes whole.
    fn member(&mut self, name: &[u8]) -> Option<Container>;

    /// An element of a split member begins. Those of an array have an empty name.
    fn element(&mut self, _name: &[u8]) {}

    /// More of the value, which starts at its first byte that is not white space.
    fn bytes(&mut self, bytes: &[u8]) -> Result<(), Refusal>;

    /// The value has ended, and its brackets were nested `depth` deep.
    fn end(&mut self, depth: usize) -> Result<(), Refusal>;

    /// So many more bytes of the body have been split, values or not.
    fn progress(&mut self, _bytes: usize) -> Result<(), Refusal> {
        Ok(())
    }

    /// About how much memory it holds.
    fn held(&self) -> usize;

    /// The body has ended, and was one whole object.
    fn finish(self) -> Result<Self::Output, Refusal>;

    /// What to say of a body that is not.
    fn malformed() -> Refusal {
        Refusal::not_an_object()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Container {
    Object,
    Array,
}

/// A name or a value, which is kept only while it is within a limit.
#[derive(Debug, Default)]
pub(super) struct Token {
    kept: Vec<u8>,
    length: usize,
    limit: usize,
}

impl Token {
    /// Empties it for the next value. A small buffer is used again.
    pub(super) fn restart(&mut self, limit: usize) {
        self.kept.clear();
        self.kept.shrink_to(4 * WORD_BYTES);
        self.length = 0;
        self.limit = limit;
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.length += bytes.len();
        if self.fits() {
            self.kept.extend_from_slice(bytes);
        } else {
            self.kept = Vec::new();
        }
    }

    /// The bytes that have come, kept or not.
    pub(super) fn length(&self) -> usize {
        self.length
    }

    pub(super) fn fits(&self) -> bool {
        self.length <= self.limit
    }

    pub(super) fn held(&self) -> usize {
        self.kept.len()
    }

    /// Empty if it did not fit.
    pub(super) fn json(&self) -> &[u8] {
        self.kept.trim_ascii_end()
    }

    /// The same as [`json`](Self::json), without a copy.
    pub(super) fn into_json(mut self) -> Vec<u8> {
        self.kept.truncate(self.json().len());
        self.kept
    }
}

/// What the bytes now arriving are.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    BeforeBody,
    Name,
    Value,
    /// Between a split member's closing bracket and the next comma.
    AfterElements,
    AfterBody,
}

#[derive(Debug)]
pub(super) struct Splitter<S> {
    sink: S,
    nesting: Nesting,
    place: Place,
    /// Whether the place has had nothing but white space.
    is_blank: bool,
    /// A name, or what stands before the body.
    word: Token,
    /// The kind of value that the sink wants split, for the member at hand.
    to_split: Option<Container>,
    /// The kind of the member that is being split.
    inside: Option<Container>,
    /// How deep the value's brackets have been nested.
    value_depth: usize,
}

impl<S: Sink> Splitter<S> {
    pub(super) fn new(sink: S) -> Self {
        Self {
            sink,
            nesting: Nesting::default(),
            place: Place::BeforeBody,
            is_blank: true,
            word: Token { limit: WORD_BYTES, ..Token::default() },
            to_split: None,
            inside: None,
            value_depth: 0,
        }
    }

    pub(super) fn sink(&mut self) -> &mut S {
        &mut self.sink
    }

    /// About how much memory it holds.
    pub(super) fn held(&self) -> usize {
        self.sink.held() + self.word.held()
    }

    pub(super) fn feed(&mut self, piece: &[u8]) -> Result<(), Refusal> {
        let mut from = 0;
        let mut at = 0;
        while at < piece.len() {
            // Most of a body is text, in which only these two bytes matter.
            if self.nesting.is_in_plain_text() {
                let Some(plain) = memchr2(b'"', b'\\', &piece[at..]) else { break };
                at += plain;
            }
            let byte = piece[at];
            let depth = self.nesting.depth;
            if self.nesting.step(byte) {
                if depth <= self.own_depth() {
                    self.text(&piece[from..at])?;
                    from = if self.punctuation(byte)? { at + 1 } else { at };
                }
                let nested = self.nesting.depth.saturating_sub(self.own_depth());
                self.value_depth = self.value_depth.max(nested);
            }
            at += 1;
        }
        self.text(&piece[from..])?;
        self.sink.progress(piece.len())
    }

    pub(super) fn finish(self) -> Result<S::Output, Refusal> {
        if self.place != Place::AfterBody || !self.is_blank {
            return Err(S::malformed());
        }
        self.sink.finish()
    }

    /// Punctuation that is any deeper belongs to a value.
    fn own_depth(&self) -> usize {
        if self.inside.is_some() { 2 } else { 1 }
    }

    fn text(&mut self, mut bytes: &[u8]) -> Result<(), Refusal> {
        if self.is_blank {
            bytes = bytes.trim_ascii_start();
            self.is_blank = bytes.is_empty();
        }
        match self.place {
            Place::BeforeBody | Place::Name => self.word.push(bytes),
            Place::Value => self.sink.bytes(bytes)?,
            Place::AfterElements | Place::AfterBody => {}
        }
        Ok(())
    }

    /// Acts on a bracket, comma or colon. Returns `false` if it is part of a value.
    fn punctuation(&mut self, byte: u8) -> Result<bool, Refusal> {
        let opens = |kind| self.is_blank && self.to_split == Some(kind);
        self.place = match (self.place, byte) {
            (Place::BeforeBody, b'{') if self.is_blank || self.word.json() == json::BOM => {
                Place::Name
            }
            (Place::Name, b':') => self.begin_named_value(),
            (Place::Value, b'{') if opens(Container::Object) => self.split(Container::Object),
            (Place::Value, b'[') if opens(Container::Array) => self.split(Container::Array),
            (Place::Value | Place::AfterElements, b'{' | b'[' | b':') => return Ok(false),
            (Place::Value, _) => {
                self.sink.end(self.value_depth)?;
                self.after_value(byte)?
            }
            (Place::AfterElements, _) => self.after_value(byte)?,
            (Place::Name, _) if self.is_blank => self.after_value(byte)?,
            _ => return Err(S::malformed()),
        };
        self.is_blank = true;
        self.word.restart(WORD_BYTES);
        self.value_depth = 0;
        Ok(true)
    }

    fn begin_named_value(&mut self) -> Place {
        match self.inside {
            Some(_) => self.sink.element(self.word.json()),
            None => self.to_split = self.sink.member(self.word.json()),
        }
        Place::Value
    }

    fn split(&mut self, kind: Container) -> Place {
        self.to_split = None;
        self.inside = Some(kind);
        self.begin_next()
    }

    fn begin_next(&mut self) -> Place {
        if self.inside == Some(Container::Array) {
            self.sink.element(b"");
            return Place::Value;
        }
        Place::Name
    }

    fn after_value(&mut self, byte: u8) -> Result<Place, Refusal> {
        match (self.inside, byte) {
            (_, b',') => Ok(self.begin_next()),
            (None, b'}') => Ok(Place::AfterBody),
            (Some(Container::Object), b'}') | (Some(Container::Array), b']') => {
                self.inside = None;
                Ok(Place::AfterElements)
            }
            _ => Err(S::malformed()),
        }
    }
}
