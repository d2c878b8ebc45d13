//! Which files an archive holds. The carver skips one that it cannot read, and sends an archive
//! that a full disk cut short as if it were whole. Only this shows either.
//!
//! An archive may be hostile, so nothing of it is held but one header at a time.

use std::{
    collections::HashMap,
    io::{self, BufRead, Read},
};

use ruzstd::decoding::StreamingDecoder;
use sha2::{Digest, Sha256};

use crate::wire::carves::Packing;

const RECORD: usize = 512;
const LONGEST_HEADER: u64 = 64 << 10;
const MOST_MEMBERS: usize = 1 << 20;
/// The agent copies the files into a temporary folder whose name starts so, and packs the copies.
const FOLDER: &str = "osquery_carve_";

type Key = [u8; 8];

/// A short hash of each whole member's path on the node.
#[derive(Default)]
pub(crate) struct Members(pub(super) Vec<u8>);

impl Members {
    /// Returns `None` if it does not start as a tar. What follows a cut or other damage is left out,
    /// and so is what unpacks past `most_bytes`.
    pub(super) fn of(mut archive: impl BufRead, most_bytes: u64) -> Option<Self> {
        let mut listing = Listing::default();
        match Packing::of(archive.fill_buf().ok()?) {
            Packing::Tar => _ = listing.read(archive),
            Packing::Zstd => {
                let mut decoder = StreamingDecoder::new(&mut archive).ok()?;
                _ = listing.read(decoder.by_ref().take(most_bytes));
                // The decoder holds back a window's worth, so after a cut it may give no header.
                let is_finished = decoder.into_frame_decoder().is_finished();
                listing.is_tar |= !is_finished && archive.fill_buf().is_ok_and(<[u8]>::is_empty);
            }
        }
        listing.is_tar.then(|| Self(listing.keys.concat()))
    }

    /// Those of `paths` that it lacks.
    pub(super) fn lacking<'a>(&self, paths: &[&'a str]) -> Vec<&'a str> {
        let (keys, _) = self.0.as_chunks::<8>();
        // So a name that the agent's locale spells in another way raises no false alarm.
        if keys.len() >= paths.len() {
            return Vec::new();
        }
        let mut unclaimed = HashMap::<Key, usize>::new();
        for &key in keys {
            *unclaimed.entry(key).or_default() += 1;
        }
        let mut claim = |path| {
            let count = unclaimed.get_mut(&key(path)).filter(|count| **count > 0);
            count.map(|count| *count -= 1).is_some()
        };
        // Before 5.5.0, a member has only its file's name.
        let file_name = |path: &'a str| path.rsplit(['/', '\\']).next().unwrap_or(path);
        paths.iter().copied().filter(|&path| !claim(path) && !claim(file_name(path))).collect()
    }
}

#[derive(Default)]
struct Listing {
    keys: Vec<Key>,
    is_tar: bool,
}

impl Listing {
    /// Returns `None` if it stopped before the tar's end.
    fn read(&mut self, mut tar: impl Read) -> Option<()> {
        let mut extension = Extension::default();
        while self.keys.len() < MOST_MEMBERS {
            let mut header = [0; RECORD];
            tar.read_exact(&mut header).ok()?;
            if header == [0; RECORD] {
                self.is_tar = true;
                return Some(());
            }
            let size = || u64::from_str_radix(text(&header[124..136]).trim(), 8).ok();
            self.is_tar |= header[257..].starts_with(b"ustar");
            let kind = header[156];
            if matches!(kind, b'x' | b'L') {
                let size = size().filter(|&size| size <= LONGEST_HEADER)? as usize;
                let mut data = vec![0; size.next_multiple_of(RECORD)];
                tar.read_exact(&mut data).ok()?;
                extension = match kind {
                    b'x' => Extension::of_pax(&data[..size])?,
                    _ => Extension { path: Some(text(&data)), size: None },
                };
                continue;
            }
            let padded = extension.size.take().or_else(size)?.checked_next_multiple_of(512)?;
            if io::copy(&mut tar.by_ref().take(padded), &mut io::sink()).ok()? < padded {
                return None;
            }
            let plain_name = || format!("{}/{}", text(&header[345..500]), text(&header[..100]));
            self.keys.push(key(on_node(&extension.path.take().unwrap_or_else(plain_name))));
        }
        None
    }
}

/// What a header says of the member after it.
#[derive(Default)]
struct Extension {
    path: Option<String>,
    size: Option<u64>,
}

impl Extension {
    /// Each record is `LENGTH NAME=VALUE\n`.
    fn of_pax(mut records: &[u8]) -> Option<Self> {
        let mut extension = Self::default();
        while !records.is_empty() {
            let space = records.iter().position(|&byte| byte == b' ')?;
            let length = text(&records[..space]).parse().ok()?;
            let record = records.split_off(..length)?.get(space + 1..)?.strip_suffix(b"\n")?;
            if let Some(path) = record.strip_prefix(b"path=") {
                extension.path = Some(text(path));
            } else if let Some(size) = record.strip_prefix(b"size=") {
                extension.size = text(size).parse().ok();
            }
        }
        Some(extension)
    }
}

fn text(field: &[u8]) -> String {
    String::from_utf8_lossy(field.split(|&byte| byte == 0).next().unwrap_or(field)).into_owned()
}

/// A member's name without the temporary folder.
fn on_node(name: &str) -> &str {
    let in_folder = name.split_once(FOLDER).and_then(|(_, rest)| rest.split_once(['/', '\\']));
    in_folder.map_or(name, |(_, path)| path)
}

/// The same however the path is punctuated: the agent drops a drive's colon, and may turn slashes.
fn key(path: &str) -> Key {
    let mut hash = Sha256::new();
    for part in path.split(['/', '\\']).filter(|part| !part.is_empty()) {
        hash.update(part.replace(':', ""));
        hash.update("/");
    }
    *hash.finalize().first_chunk().expect("a hash has 32 bytes")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(name: &str, kind: u8, data: &[u8]) -> Vec<u8> {
        let mut entry = vec![0; RECORD];
        entry[..name.len()].copy_from_slice(name.as_bytes());
        entry[124..135].copy_from_slice(format!("{:011o}", data.len()).as_bytes());
        entry[156] = kind;
        entry.extend(data);
        entry.resize(entry.len().next_multiple_of(RECORD), 0);
        entry
    }

    fn members(entries: &[Vec<u8>]) -> Option<Members> {
        Members::of(&[entries.concat(), vec![0; 2 * RECORD]].concat()[..], u64::MAX)
    }

    #[test]
    fn a_file_is_found_under_each_name_that_an_agent_gives_it() {
        let members = members(&[
            entry("/tmp/osquery_carve_g/etc/a", b'0', &[0; 513]),
            entry("pax", b'x', b"35 path=/t/osquery_carve_g/etc/b\nc\n"),
            entry("cut short", b'0', b""),
            entry("C:/Temp/osquery_carve_g/C/Users/d", b'0', b"d"),
            entry("/tmp/osquery_carve_g/twin", b'0', b"old"),
        ]);
        let paths = ["/etc/a", "/etc/b\nc", r"C:\Users\d", "/x/twin", "/y/twin", "/usr/a"];
        assert_eq!(members.unwrap().lacking(&paths), ["/y/twin", "/usr/a"]);
    }

    #[test]
    fn what_is_no_tar_has_no_members() {
        for entries in [
            vec![vec![7; 2_000]],
            vec![entry("pax", b'x', &[b' '; 70_000])],
            vec![entry("pax", b'x', b"0 path=a\n")],
            vec![entry("pax", b'x', b"99 path=a\n")],
            vec![entry("pax", b'x', b"29 size=18446744073709551615\n"), entry("a", b'0', b"")],
        ] {
            assert!(members(&entries).is_none());
        }
    }
}
