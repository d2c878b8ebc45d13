//! Turning a block's base64 into the pieces that are stored, a part at a time.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::statements::pieces;

const PIECE_TEXT: usize = pieces::LARGEST / 3 * 4;

#[derive(Default)]
pub(crate) struct Decoder {
    pieces: Vec<Vec<u8>>,
    /// What is too little for a piece so far.
    text: Vec<u8>,
}

impl Decoder {
    /// Returns `None` if the text is not base64.
    pub(crate) fn push(&mut self, mut text: &[u8]) -> Option<()> {
        while let Some(part) = text.split_off(..PIECE_TEXT - self.text.len()) {
            self.text.extend_from_slice(part);
            self.end_piece()?;
        }
        self.text.extend_from_slice(text);
        Some(())
    }

    fn end_piece(&mut self) -> Option<()> {
        self.pieces.push(BASE64_STANDARD.decode(&self.text).ok()?);
        self.text.clear();
        Some(())
    }

    pub(crate) fn decoded(&self) -> usize {
        self.pieces.iter().map(Vec::len).sum()
    }

    pub(crate) fn held(&self) -> usize {
        self.decoded() + self.text.len()
    }

    pub(crate) fn finish(mut self) -> Option<Vec<Vec<u8>>> {
        if !self.text.is_empty() {
            self.end_piece()?;
        }
        Some(self.pieces)
    }
}
