//! What a log's path leads to, which can change while the server runs.

use std::{
    fs::Metadata,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use super::{
    file::LogFile,
    stream::{FileId, Stream},
    writer::Sink,
};

pub(super) struct Outlet {
    path: PathBuf,
    file: LogFile,
    /// Kept while a pipe's reader restarts, or the lines in the pipe would go with it.
    stream: Option<Stream>,
}

/// Our standard output or error, if it is this file. A socket cannot be opened by name.
fn standard_stream(metadata: &Metadata) -> Option<Stream> {
    let streams = [Stream::of(io::stdout()), Stream::of(io::stderr())];
    streams.into_iter().flatten().find(|stream| stream.id() == FileId::from(metadata))
}

impl Outlet {
    /// Fails if the path cannot be written, but not because a pipe's reader has yet to start.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let mut outlet = Self { path: path.to_owned(), file: LogFile::new(path), stream: None };
        match outlet.append(&[]) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error),
            _ => Ok(outlet),
        }
    }

    /// Whether this is something to write to, and not a folder or a file that stands in one's way.
    pub(super) fn is_at(path: &Path) -> bool {
        path.metadata().is_ok_and(|metadata| {
            let is_ours = path.starts_with("/dev") || standard_stream(&metadata).is_some();
            !metadata.is_dir() && (is_ours || !metadata.is_file())
        })
    }

    fn stream(&mut self) -> io::Result<Option<&Stream>> {
        let metadata = self.path.metadata().ok();
        if self.stream.as_ref().map(Stream::id) != metadata.as_ref().map(FileId::from) {
            self.stream = metadata.as_ref().and_then(standard_stream);
            let is_handed = self.path.starts_with("/dev/fd");
            if self.stream.is_none() && metadata.is_some_and(|it| is_handed || !it.is_file()) {
                self.stream = Some(Stream::open(&self.path)?);
            }
        }
        Ok(self.stream.as_ref())
    }
}

impl Sink for Outlet {
    fn has_reader(&mut self) -> bool {
        self.stream().is_ok_and(|stream| stream.is_some_and(|stream| !stream.is_file()))
    }

    fn append(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        match self.stream()? {
            Some(stream) => stream.store(parts),
            None => self.file.append(parts),
        }
    }
}

impl Sink for Stream {
    fn has_reader(&mut self) -> bool {
        !self.is_file()
    }

    fn append(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        self.store(parts)
    }
}
