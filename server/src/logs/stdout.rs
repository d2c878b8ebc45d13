//! Standard output, as a place for lines.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
};

use super::Sink;

pub(super) struct Stdout {
    /// Not `io::Stdout`, which buffers, and takes a closed stream for one that works.
    out: File,
    is_file: bool,
    /// A write failed, perhaps within a line, and a stream cannot be cut back.
    is_torn: bool,
}

impl Stdout {
    pub(super) fn open() -> io::Result<Self> {
        let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        Ok(Self { is_file: out.metadata()?.is_file(), out, is_torn: false })
    }
}

impl Sink for Stdout {
    fn append(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        if self.is_torn {
            self.out.write_all(b"\n")?;
        }
        let written = parts.iter().try_for_each(|part| self.out.write_all(part));
        self.is_torn = written.is_err();
        written.and_then(|()| if self.is_file { self.out.sync_data() } else { Ok(()) })
    }
}
