//! Writing files so that no reader, and no crash, sees half of one.

use std::{
    fs::{DirBuilder, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// Who may read a file.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Readers {
    Owner = 0o600,
    Anyone = 0o644,
}

/// Makes a folder that only its owner can enter. One that exists stays as it is.
pub(crate) fn private_folder(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot make the folder {}", path.display()))
}

/// Writes a file unless it exists, and says whether it did. Of processes that race, one wins.
pub(crate) fn create(path: &Path, readers: Readers, contents: &[u8]) -> Result<bool> {
    if path.exists() {
        return Ok(false);
    }
    let created = draft(path, readers, contents).and_then(|file| Ok(file.persist_noclobber(path)?));
    match created {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        created => created.map(|_| true).with_context(|| cannot_write(path)),
    }
}

/// Writes a file, in place of any that exists.
pub(crate) fn replace(path: &Path, readers: Readers, contents: &[u8]) -> Result<()> {
    let replaced = draft(path, readers, contents).and_then(|file| Ok(file.persist(path)?));
    replaced.map(drop).with_context(|| cannot_write(path))
}

fn draft(path: &Path, readers: Readers, contents: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(path.with_file_name("."))?;
    file.write_all(contents)?;
    file.as_file().set_permissions(Permissions::from_mode(readers as u32))?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
