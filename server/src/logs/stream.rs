//! A place for lines that cannot be cut back: a pipe, a socket, a device, or a file that we were
//! handed open.

use std::{
    collections::BTreeMap,
    fs::{File, Metadata},
    io::{self, ErrorKind, Seek, SeekFrom, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt},
    },
    path::Path,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use memchr::{memchr, memrchr};
use parking_lot::{Mutex, MutexGuard};
use rustix::{
    fs::{OFlags, fcntl_setfl},
    io::Errno,
};

/// A pipe takes so many bytes whole or not at all, even if the writer is killed.
const PIPE_BUF: usize = if cfg!(target_os = "linux") { 4_096 } else { 512 };

/// All of our threads that write to one place take turns, as the two logs must under `2>&1`.
static TAILS: Mutex<BTreeMap<FileId, Weak<Mutex<Tail>>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileId {
    device: u64,
    inode: u64,
}

impl From<&Metadata> for FileId {
    fn from(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

/// How the bytes so far end.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Tail {
    Whole,
    Torn,
    /// An earlier process may have been killed within a line.
    Unknown,
}

#[derive(Debug)]
pub(crate) struct Stream {
    out: File,
    id: FileId,
    is_file: bool,
    tail: Arc<Mutex<Tail>>,
}

impl Stream {
    /// Writes past any buffer of `open`'s.
    pub(crate) fn of(open: impl AsFd) -> io::Result<Self> {
        let out = File::from(open.as_fd().try_clone_to_owned()?);
        let metadata = out.metadata()?;
        let id = FileId::from(&metadata);
        let mut tails = TAILS.lock();
        tails.retain(|_, tail| tail.strong_count() > 0);
        let tail = tails.get(&id).and_then(Weak::upgrade);
        let tail = tail.unwrap_or_else(|| Arc::new(Mutex::new(tail_of(&out, &metadata))));
        tails.insert(id, Arc::downgrade(&tail));
        Ok(Self { out, id, is_file: metadata.is_file(), tail })
    }

    /// Fails, and does not wait, if it is a named pipe that has no reader.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
        let opened =
            File::options().append(true).custom_flags(flags.bits().cast_signed()).open(path);
        let out = opened.map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::NXIO) if path.metadata().is_ok_and(|it| it.file_type().is_fifo()) => {
                io::Error::new(ErrorKind::BrokenPipe, "nobody has the pipe open for reading")
            }
            _ => error,
        })?;
        fcntl_setfl(&out, OFlags::APPEND)?;
        Self::of(out)
    }

    pub(super) fn id(&self) -> FileId {
        self.id
    }

    /// Whether a write never has to wait for a reader.
    pub(crate) fn is_file(&self) -> bool {
        self.is_file
    }

    /// Writes whole lines, of which the first is sure to start a line, and syncs a file.
    pub(super) fn store(&self, parts: &[&[u8]]) -> io::Result<()> {
        for part in parts {
            self.write(part, |tail| tail != Tail::Whole)?;
        }
        if self.is_file { self.out.sync_data() } else { Ok(()) }
    }

    /// Writes whole lines that matter too little to put an empty line before, just in case.
    pub(crate) fn print(&self, lines: &[u8]) -> io::Result<()> {
        self.write(lines, |tail| tail == Tail::Torn)
    }

    fn write(&self, mut lines: &[u8], needs_break: fn(Tail) -> bool) -> io::Result<()> {
        while !lines.is_empty() {
            let length = if self.is_file { lines.len() } else { first_few(lines) };
            let mut tail = self.tail.lock();
            if self.is_file {
                // After `copytruncate`, a file opened with `>` would get a hole full of zeros.
                (&self.out).seek(SeekFrom::End(0))?;
            }
            if needs_break(*tail) {
                self.write_all(b"\n", &mut tail)?;
            }
            self.write_all(&lines[..length], &mut tail)?;
            MutexGuard::unlock_fair(tail);
            lines = &lines[length..];
        }
        Ok(())
    }

    fn write_all(&self, mut bytes: &[u8], tail: &mut Tail) -> io::Result<()> {
        while !bytes.is_empty() {
            match (&self.out).write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => {
                    *tail = if bytes[written - 1] == b'\n' { Tail::Whole } else { Tail::Torn };
                    bytes = &bytes[written..];
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // Some parents hand down a pipe in that mode, which is theirs too.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    thread::sleep(Duration::from_millis(2));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// The length of the lines that fit one atomic write, or else of the first.
fn first_few(lines: &[u8]) -> usize {
    let last_break = memrchr(b'\n', &lines[..lines.len().min(PIPE_BUF)]);
    last_break.or_else(|| memchr(b'\n', lines)).map_or(lines.len(), |at| at + 1)
}

fn tail_of(out: &File, metadata: &Metadata) -> Tail {
    if !metadata.is_file() {
        return if metadata.file_type().is_char_device() { Tail::Whole } else { Tail::Unknown };
    }
    let Some(last) = metadata.len().checked_sub(1) else { return Tail::Whole };
    // Ours is open only for writing.
    let readable = File::open(format!("/dev/fd/{}", out.as_raw_fd()));
    let mut byte = [0];
    match readable.and_then(|file| file.read_exact_at(&mut byte, last)) {
        Ok(()) if byte == *b"\n" => Tail::Whole,
        Ok(()) => Tail::Torn,
        Err(_) => Tail::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Read};

    use super::*;

    #[test]
    fn two_writers_of_a_pipe_cut_no_line_and_glue_none_to_a_torn_one() {
        let (mut reader, mut writer) = io::pipe().unwrap();
        writer.write_all(b"torn").unwrap();
        let [agents, own] = [(); 2].map(|()| Stream::of(&writer).unwrap());
        drop(writer);
        agents.store(&[b"first\n"]).unwrap();
        let long = "x".repeat(100_000) + "\n";
        thread::spawn(move || agents.store(&[long.as_bytes(); 20]).unwrap());
        thread::spawn(move || (0..2_000).for_each(|_| own.print(b"ours\n").unwrap()));

        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        let lines: Vec<_> = text.lines().collect();
        assert_eq!((&lines[..2], lines.len()), (&["torn", "first"][..], 2_022));
        assert!(lines[2..].iter().all(|line| *line == "ours" || line.len() == 100_000));
    }

    #[test]
    fn a_file_is_continued_on_a_new_line_and_may_be_emptied() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (before, after) in [("", "a\n"), ("x\n", "x\na\n"), ("x\nto", "x\nto\na\n")] {
            fs::write(&file, before).unwrap();
            Stream::of(file.as_file()).unwrap().store(&[b"a\n"]).unwrap();
            assert_eq!(fs::read_to_string(&file).unwrap(), after);
        }
    }

    #[test]
    fn an_atomic_write_ends_with_a_line() {
        let lines = ["a\n".repeat(PIPE_BUF), "b".repeat(PIPE_BUF) + "\nc\n"];
        assert_eq!(lines.map(|lines| first_few(lines.as_bytes())), [PIPE_BUF, PIPE_BUF + 1]);
    }
}
