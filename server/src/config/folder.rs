//! Reading the folder.
//!
//! Files are found by listing it. No tag, and no name in a file, is ever made into a path.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, ErrorKind, Read},
    path::Path,
};

use anyhow::{Result, anyhow};

use crate::limits;

pub(super) const DEFAULT: &str = "default.json";
const TAGS: &str = "tags";
const PACKS: &str = "packs";

/// The bytes of each file, or why it cannot be read, by its path within the folder.
///
/// Snapshots are compared by content, since times and inodes can stay the same across a change.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Snapshot(BTreeMap<String, Result<Vec<u8>, String>>);

impl Snapshot {
    pub(super) fn take(folder: &Path) -> Self {
        let mut snapshot = Self::default();
        snapshot.add(DEFAULT.to_owned(), contents(&folder.join(DEFAULT)));
        for subfolder in [TAGS, PACKS] {
            if let Err(error) = snapshot.add_all(folder, subfolder) {
                snapshot.add(subfolder.to_owned(), Err(error));
            }
        }
        snapshot
    }

    fn add(&mut self, name: String, contents: io::Result<Vec<u8>>) {
        self.0.insert(name, contents.map_err(|error| error.to_string()));
    }

    fn add_all(&mut self, folder: &Path, subfolder: &str) -> io::Result<()> {
        let path = folder.join(subfolder);
        let entries = match fs::read_dir(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {
                return Ok(());
            }
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            // What editors keep beside a file.
            let is_scratch = name.starts_with(['.', '#']) || name.ends_with('~');
            let name = format!("{subfolder}/{name}");
            if !is_scratch && (subfolder == PACKS || tag_of(&name).is_some()) {
                self.add(name, contents(&entry.path()));
            }
        }
        Ok(())
    }

    pub(super) fn file(&self, name: &str) -> Result<&[u8]> {
        let contents = self.0.get(name).ok_or_else(|| anyhow!("{name}: there is no such file"))?;
        contents.as_deref().map_err(|cause| anyhow!("{name}: {cause}"))
    }

    /// Fails if a subfolder could not be listed, which must not pass for an empty one.
    pub(super) fn check_listed(&self) -> Result<()> {
        let mut unlisted = [TAGS, PACKS].into_iter().filter(|name| self.0.contains_key(*name));
        unlisted.try_for_each(|name| self.file(name).map(drop))
    }

    /// Each tag that has a file, and that file's name.
    pub(super) fn tags(&self) -> impl Iterator<Item = (String, &str)> {
        self.0.keys().filter_map(|name| Some((tag_of(name)?, &**name)))
    }

    /// The names of the files that a config may name as packs.
    pub(super) fn packs(&self) -> impl Iterator<Item = &str> {
        let is_pack = |name: &&str| name.split_once('/').is_some_and(|(top, _)| top == PACKS);
        self.0.keys().map(String::as_str).filter(is_pack)
    }

    pub(super) fn lacks_a_file_of(&self, earlier: &Self) -> bool {
        earlier.0.keys().any(|name| !self.0.contains_key(name))
    }

    #[cfg(test)]
    pub(super) fn of(files: &[(&str, &str)]) -> Self {
        Self(files.iter().map(|&(name, text)| (name.into(), Ok(text.into()))).collect())
    }
}

/// Tags are stored trimmed and in lower case.
fn tag_of(name: &str) -> Option<String> {
    let (tag, extension) = name.strip_prefix(TAGS)?.strip_prefix('/')?.rsplit_once('.')?;
    extension.eq_ignore_ascii_case("json").then(|| tag.trim().to_lowercase())
}

fn contents(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::new();
    let limit = limits::CONFIG_FILE_BYTES;
    if File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        return Err(io::Error::other(format!("it is over the limit of {limit} bytes")));
    }
    Ok(bytes)
}
