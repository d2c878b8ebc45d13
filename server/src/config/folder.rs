//! Reading the folder, and finding the files in it that would never reach an agent.
//!
//! Files are found by listing it. No tag, and no name in a file, is ever made into a path.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, ErrorKind, Read},
    path::Path,
};

use anyhow::{Result, anyhow, bail};
use dispatch_queries::normalize_tag;

use super::schema::is_section;
use crate::{limits, output::text::printable, text_file::Text};

pub(super) const DEFAULT: &str = "default.json";
const TAGS: &str = "tags";
const PACKS: &str = "packs";
/// How many folders deep files are looked for. It also ends a loop of links.
const DEPTH: usize = 3;

const CONFIG_EXTENSIONS: [&str; 7] = ["json", "jsonc", "json5", "conf", "config", "yaml", "yml"];
/// Notes, what a file manager leaves, and copies that are set aside.
const IDLE_EXTENSIONS: [&str; 13] = [
    "md", "rst", "db", "ini", "bak", "orig", "rej", "old", "swp", "tmp", "disabled", "example",
    "sample",
];

/// The bytes of each file, or why it cannot be read, by its path within the folder.
///
/// Snapshots are compared by content, since times and inodes can stay the same across a change.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Snapshot {
    files: BTreeMap<String, Result<Vec<u8>, String>>,
    /// What is wrong with each stray file, and each folder that must not pass for an empty one.
    faults: BTreeMap<String, String>,
}

impl Snapshot {
    pub(super) fn take(folder: &Path) -> Self {
        let mut snapshot = Self::default();
        snapshot.add(folder, DEFAULT);
        for subfolder in [TAGS, PACKS] {
            let is_absent = fs::symlink_metadata(folder.join(subfolder))
                .is_err_and(|error| error.kind() == ErrorKind::NotFound);
            if !is_absent {
                snapshot.add_all(folder, subfolder);
            }
        }
        snapshot.find_strays(folder, "");
        snapshot
    }

    fn add(&mut self, folder: &Path, name: &str) {
        let contents = contents(&folder.join(name)).map_err(|error| error.to_string());
        self.files.insert(name.to_owned(), contents);
    }

    fn add_all(&mut self, folder: &Path, subfolder: &str) {
        let names = match list(folder, subfolder) {
            Ok(names) => names,
            Err(error) => return self.fault(subfolder, error.to_string()),
        };
        for name in names {
            if is_subfolder(folder, &name) {
                self.add_all(folder, &name);
            } else if name.starts_with(PACKS) {
                self.add(folder, &name);
            } else if !is_idle(&name) {
                match tag_of(&name) {
                    Ok(_) => self.add(folder, &name),
                    Err(cause) => self.fault(&name, cause.to_string()),
                }
            }
        }
    }

    /// A repository has other files too, so outside `tags/` only a config is out of place.
    fn find_strays(&mut self, folder: &Path, subfolder: &str) {
        for name in list(folder, subfolder).unwrap_or_default() {
            if [DEFAULT, TAGS, PACKS].contains(&&*name) || name.starts_with('_') {
                continue;
            }
            if is_subfolder(folder, &name) {
                self.find_strays(folder, &name);
            } else if looks_like_a_config(folder, &name) && !self.links_to(folder, &name) {
                let cause = "only default.json, tags/ and packs/ are read, so no agent would get \
                    this: move it there, or start its path with _ to set it aside";
                self.fault(&name, cause.to_owned());
            }
        }
    }

    fn links_to(&self, folder: &Path, name: &str) -> bool {
        let target = |name: &str| folder.join(name).canonicalize().ok();
        let wanted = target(name);
        self.files.keys().any(|file| target(file) == wanted)
    }

    fn fault(&mut self, name: &str, cause: String) {
        self.faults.insert(name.to_owned(), cause);
    }

    pub(super) fn file(&self, name: &str) -> Result<&[u8]> {
        let contents =
            self.files.get(name).ok_or_else(|| anyhow!("{name}: there is no such file"))?;
        contents.as_deref().map_err(|cause| anyhow!("{name}: {cause}"))
    }

    pub(super) fn check_layout(&self) -> Result<()> {
        match self.faults.first_key_value() {
            Some((name, cause)) => bail!("{}: {cause}", printable(name)),
            None => Ok(()),
        }
    }

    /// Each tag that has a file, and that file's name.
    pub(super) fn tags(&self) -> impl Iterator<Item = (String, &str)> {
        self.files.keys().filter_map(|name| Some((tag_of(name).ok()?, &**name)))
    }

    /// The names of the files that a config may name as packs.
    pub(super) fn packs(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str).filter(|name| name.starts_with(PACKS))
    }

    /// The same, less notes and the like.
    pub(super) fn likely_packs(&self) -> impl Iterator<Item = &str> {
        self.packs().filter(|name| !is_idle(name))
    }

    pub(super) fn lacks_a_file_of(&self, earlier: &Self) -> bool {
        earlier.files.keys().any(|name| !self.files.contains_key(name))
    }

    #[cfg(test)]
    pub(super) fn of(files: &[(&str, impl AsRef<[u8]>)]) -> Self {
        let files = files.iter().map(|(name, text)| ((*name).into(), Ok(text.as_ref().into())));
        Self { files: files.collect(), faults: BTreeMap::new() }
    }
}

/// The paths, from `folder`, of what is in one of its subfolders.
fn list(folder: &Path, subfolder: &str) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder.join(subfolder))? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        // What editors, git and Kubernetes keep beside a file.
        if !name.starts_with('.') && !name.ends_with(['~', '#']) {
            names.push(if subfolder.is_empty() { name } else { format!("{subfolder}/{name}") });
        }
    }
    Ok(names)
}

fn is_subfolder(folder: &Path, name: &str) -> bool {
    name.matches('/').count() < DEPTH && folder.join(name).is_dir()
}

fn extension(name: &str) -> String {
    Path::new(name).extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn is_idle(name: &str) -> bool {
    let stem = Path::new(name).file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_note =
        matches!(&*stem, "readme" | "license" | "codeowners") && extension(name) != "json";
    is_note || IDLE_EXTENSIONS.contains(&&*extension(name))
}

/// The tag as it is stored, or why the file is no tag's.
fn tag_of(name: &str) -> Result<String> {
    let file = name.strip_prefix("tags/").filter(|file| !file.contains('/'));
    let tag = file.and_then(|file| file.rsplit_once('.')).map(|(tag, _)| tag);
    match tag {
        // Windows hides an extension, so people type another.
        Some(tag) if extension(name) == "json" && extension(tag) != "json" => {
            Ok(normalize_tag(tag)?)
        }
        _ => bail!("only tags/TAG.json is read, so no agent would get this: rename or move it"),
    }
}

/// Whether one of osquery's sections opens in it, in JSON or in YAML.
fn looks_like_a_config(folder: &Path, name: &str) -> bool {
    if !CONFIG_EXTENSIONS.contains(&&*extension(name)) {
        return false;
    }
    let text = Text::decode(&contents(&folder.join(name)).unwrap_or_default());
    let pieces: Vec<_> = text.as_str().split(':').collect();
    pieces.windows(2).any(|around| {
        let before = around[0].trim_end();
        let key = before.trim_end_matches('"').rsplit(['"', ' ', '\n']).next().unwrap_or_default();
        if before.ends_with('"') {
            is_section(key) && around[1].trim_start().starts_with('{')
        } else {
            // Other programs' YAML has such keys as `options` and `schedule`.
            matches!(key, "query" | "packs" | "decorators" | "file_paths" | "agent_options")
        }
    })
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
