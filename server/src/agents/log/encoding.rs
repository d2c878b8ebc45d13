//! Undoing a body's `Content-Encoding`, a little at a time.

use std::{io::Write, mem};

use axum::http::{HeaderMap, StatusCode, header::CONTENT_ENCODING};
use flate2::write::MultiGzDecoder;

use crate::http::reply::Refusal;

/// About what inflating takes: its window, its tables, and a step's output twice.
pub(super) const GZIP_BYTES: usize = 128 << 10;

pub(super) enum Decoder {
    Plain,
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
}

impl Decoder {
    pub(super) fn new(headers: &HeaderMap) -> Result<Self, Refusal> {
        let name = headers.get(CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase());
        match name.as_deref() {
            None | Some(b"identity") => Ok(Self::Plain),
            Some(b"gzip" | b"x-gzip") => Ok(Self::Gzip(MultiGzDecoder::new(Vec::new()).into())),
            Some(_) => {
                Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the encoding is not gzip"))
            }
        }
    }

    pub(super) fn expands(&self) -> bool {
        matches!(self, Self::Gzip(_))
    }

    pub(super) fn held(&self) -> usize {
        if self.expands() { GZIP_BYTES } else { 0 }
    }

    /// Takes bytes off the front of `piece`, and gives a few dozen KiB at most.
    pub(super) fn next<'a, 'p: 'a>(
        &'a mut self,
        piece: &mut &'p [u8],
    ) -> Result<&'a [u8], Refusal> {
        let Self::Gzip(gzip) = self else { return Ok(mem::take(piece)) };
        gzip.get_mut().clear();
        let taken = gzip.write(piece).ok().filter(|&taken| taken > 0).ok_or_else(not_gzip)?;
        *piece = &piece[taken..];
        Ok(gzip.get_ref())
    }

    /// The last bytes, once the checksum has been checked.
    pub(super) fn finish(self) -> Result<Vec<u8>, Refusal> {
        let Self::Gzip(mut gzip) = self else { return Ok(Vec::new()) };
        gzip.get_mut().clear();
        gzip.finish().map_err(|_| not_gzip())
    }
}

/// What gzip's last four bytes say that it expands to. It may not be true.
pub(super) fn stated_length(gzip: &[u8]) -> usize {
    gzip.last_chunk().map_or(0, |&bytes| u32::from_le_bytes(bytes) as usize)
}

fn not_gzip() -> Refusal {
    Refusal::bad_request("the body is not valid gzip")
}
