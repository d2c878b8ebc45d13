//! Remembering what was written of a request that was never acknowledged.
//!
//! Its agent sends the same lines again, perhaps with more after them. Without this, a request that
//! a slow shipper cannot take in time would have its start written for ever, and never its end.

use std::hash::{DefaultHasher, Hasher};

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Digest {
    length: usize,
    hash: u64,
}

impl Digest {
    fn of(lines: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(lines);
        Self { length: lines.len(), hash: hasher.finish() }
    }
}

/// Some whole lines. Each try at a request must cut its lines into runs at the same places.
#[derive(Debug)]
pub(crate) struct Run {
    /// Its place in its request, from 0.
    number: usize,
    lines: Vec<u8>,
    digest: Digest,
}

impl Run {
    pub(crate) fn new(number: usize, lines: Vec<u8>) -> Self {
        Self { number, digest: Digest::of(&lines), lines }
    }
}

/// The runs that are written, by their numbers. One try hands it on to the next.
#[derive(Debug, Default)]
pub(super) struct Progress(Mutex<Vec<Digest>>);

impl Progress {
    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// The lines of this run that no earlier try wrote.
    pub(super) fn unwritten<'a>(&self, run: &'a Run) -> &'a [u8] {
        let Some(written) = self.0.lock().get(run.number).copied() else { return &run.lines };
        match run.lines.split_at_checked(written.length) {
            Some((start, rest)) if Digest::of(start) == written => rest,
            _ => &run.lines,
        }
    }

    pub(super) fn record(&self, run: &Run) {
        let mut written = self.0.lock();
        match written.get_mut(run.number) {
            Some(digest) => *digest = run.digest,
            None => written.push(run.digest),
        }
    }
}
