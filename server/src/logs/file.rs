//! One log file, which holds only whole lines.
//!
//! It is opened by name and locked for each group. So it can be renamed or emptied at any time
//! with no signal, and instances can share it.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

/// An instance that keeps the lock for longer is taken to be frozen.
const LOCK_TIME: Duration = Duration::from_secs(3);

pub(super) struct LogFile {
    path: PathBuf,
    /// The inode whose name is known to be on the disk.
    named: Option<u64>,
    /// How long to wait for the lock: not at all, while another process is keeping it.
    patience: Duration,
}

impl LogFile {
    pub(super) fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), named: None, patience: LOCK_TIME }
    }

    /// Makes the file and its folder if they are missing, and first mends what a crash left of it.
    pub(super) fn append(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        let bytes = parts.iter().map(|part| part.len() as u64).sum();
        self.append_with(bytes, |file| parts.iter().try_for_each(|part| file.write_all(part)))
    }

    fn append_with(
        &mut self,
        bytes: u64,
        write: impl FnOnce(&mut Counted<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        make_folder(&self.path.with_file_name(""))?;
        let file =
            File::options().read(true).append(true).create(true).mode(0o640).open(&self.path)?;
        // Appending is safe without the lock. Cutting is not.
        let is_locked = self.lock(&file)?;
        let start =
            if is_locked { keep_whole_lines(&file, u64::MAX)? } else { end_last_line(&file)? };
        let inode = file.metadata()?.ino();
        // A new file can be given the inode of one that was deleted.
        if start == 0 || self.named != Some(inode) {
            File::open(self.path.with_file_name("."))?.sync_all()?;
            self.named = Some(inode);
        }
        reserve(&file, start, bytes)?;
        let mut counted = Counted { file: &file, written: 0 };
        if let Err(error) = write(&mut counted).and_then(|()| file.sync_data()) {
            // Agents send these again. If they stay, the next group cuts off the torn line.
            let has_only_ours = file.metadata().is_ok_and(|it| it.len() == start + counted.written);
            if is_locked && has_only_ours {
                _ = keep_whole_lines(&file, start);
            }
            return Err(error);
        }
        if file.metadata()?.nlink() == 0 {
            return Err(io::Error::other("the file was deleted during the write"));
        }
        Ok(())
    }

    /// Says whether it got the lock.
    fn lock(&mut self, file: &File) -> io::Result<bool> {
        let deadline = Instant::now() + self.patience;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if Instant::now() >= deadline => {
                    self.patience = Duration::ZERO;
                    return Ok(false);
                }
                Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(1)),
            }
        }
        self.patience = LOCK_TIME;
        Ok(true)
    }
}

pub(super) fn make_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o750).create(folder)
}

struct Counted<'a> {
    file: &'a File,
    written: u64,
}

impl Write for Counted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|&written| self.written += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Ends a line that is torn, and returns the file's length.
fn end_last_line(mut file: &File) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let mut last = [b'\n'];
    file.read_at(&mut last, length.saturating_sub(1))?;
    if last == *b"\n" { Ok(length) } else { file.write_all(b"\n").map(|()| length + 1) }
}

/// Cuts the file after the last line that ends within `most` bytes, and returns its length.
fn keep_whole_lines(file: &File, most: u64) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let mut buffer = [0; 4_096];
    let mut end = length.min(most);
    while end > 0 {
        let from = end.saturating_sub(buffer.len() as u64);
        let read = file.read_at(&mut buffer[..(end - from) as usize], from)?;
        if read as u64 != end - from {
            // It is being emptied. Cutting it now could make it longer.
            return Err(io::Error::other("the file shrank during the write"));
        }
        end = from;
        if let Some(last) = buffer[..read].iter().rposition(|&byte| byte == b'\n') {
            end += last as u64 + 1;
            break;
        }
    }
    if end < length {
        tracing::warn!(bytes = length - end, "cut an unfinished write off an agents' log");
        file.set_len(end)?;
    }
    Ok(end)
}

/// Fails on a full disk before any byte shows. A shipper that saw the file shrink, after a write
/// that had to be undone, would send all of it again.
#[cfg(target_os = "linux")]
fn reserve(file: &File, start: u64, bytes: u64) -> io::Result<()> {
    use rustix::{
        fs::{FallocateFlags, fallocate},
        io::Errno,
    };
    match fallocate(file, FallocateFlags::KEEP_SIZE, start, bytes) {
        Err(full @ (Errno::NOSPC | Errno::DQUOT)) => Err(full.into()),
        // Not every file system can do it, and the write will find any other fault.
        _ => Ok(()),
    }
}

#[cfg(not(target_os = "linux"))]
fn reserve(_: &File, _: u64, _: u64) -> io::Result<()> {
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_write_that_fails_or_is_cut_short_leaves_no_trace() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        fs::write(&path, format!("one\n{}", "torn".repeat(3_000))).unwrap();
        let mut log = LogFile::new(&path);
        log.append(&[]).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"one\n");

        let half =
            |file: &mut Counted| file.write_all(b"two\nthr").and(Err(io::Error::other("full")));
        assert!(log.append_with(10, half).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"one\n");

        let emptied =
            |counted: &mut Counted| counted.file.set_len(0).and(Err(io::Error::other("full")));
        assert!(log.append_with(10, emptied).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"");

        assert!(log.append_with(10, |_| fs::remove_file(&path)).is_err());
        log.append(&[b"two\n", b"three\n"]).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"two\nthree\n");

        fs::remove_dir_all(&folder).unwrap();
        log.append(&[b"four\n"]).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"four\n");
    }

    #[test]
    fn an_instance_that_froze_with_the_lock_holds_up_no_other() {
        let frozen = tempfile::NamedTempFile::new().unwrap();
        frozen.as_file().lock().unwrap();
        fs::write(&frozen, "torn").unwrap();
        let mut log = LogFile { patience: Duration::from_millis(1), ..LogFile::new(frozen.path()) };
        log.append(&[b"one\n"]).unwrap();
        assert_eq!(fs::read(&frozen).unwrap(), b"torn\none\n");
    }
}
