//! One log file, which holds only whole lines.
//!
//! It is opened by name and locked for each group. So it can be renamed or emptied at any time
//! with no signal, and instances can share it.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::Sink;

pub(super) struct LogFile {
    path: PathBuf,
    /// The inode whose name is known to be on the disk.
    named: Option<u64>,
}

impl LogFile {
    /// Makes the file, or mends what a crash left of it.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let mut file = Self { path: path.to_owned(), named: None };
        file.append(&[])?;
        Ok(file)
    }

    fn append_with(
        &mut self,
        bytes: u64,
        write: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        let file =
            File::options().read(true).append(true).create(true).mode(0o640).open(&self.path)?;
        file.lock()?;
        let start = keep_whole_lines(&file, u64::MAX)?;
        let inode = file.metadata()?.ino();
        // A new file can be given the inode of one that was deleted.
        if start == 0 || self.named != Some(inode) {
            File::open(self.path.with_file_name("."))?.sync_all()?;
            self.named = Some(inode);
        }
        reserve(&file, start, bytes)?;
        if let Err(error) = write(&file).and_then(|()| file.sync_data()) {
            // Agents send these again. If this fails too, the next group cuts off the torn line.
            _ = keep_whole_lines(&file, start);
            return Err(error);
        }
        if file.metadata()?.nlink() == 0 {
            return Err(io::Error::other("the file was deleted during the write"));
        }
        Ok(())
    }
}

impl Sink for LogFile {
    fn append(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        let bytes = parts.iter().map(|part| part.len() as u64).sum();
        self.append_with(bytes, |mut file| parts.iter().try_for_each(|part| file.write_all(part)))
    }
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
        let mut log = LogFile::open(&path).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"one\n");

        let half = |mut file: &File| file.write_all(b"two\nthr").and(Err(io::Error::other("full")));
        assert!(log.append_with(10, half).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"one\n");

        let emptied = |file: &File| file.set_len(0).and(Err(io::Error::other("full")));
        assert!(log.append_with(10, emptied).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"");

        assert!(log.append_with(10, |_| fs::remove_file(&path)).is_err());
        log.append(&[b"two\n", b"three\n"]).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"two\nthree\n");
    }
}
