//! The paths that a carve may ask for.

use dispatch_queries::{Error, ErrorKind};

use super::limits;

/// The files that a carve asks for.
#[derive(Debug)]
pub(crate) struct Wanted {
    pub(super) path: String,
    pub(super) is_glob: bool,
}

/// A part of a glob that has a wildcard.
pub(super) struct Wildcard {
    /// As SQLite's `GLOB` takes it.
    pub(super) pattern: String,
    /// The parts that follow, up to the next with a wildcard, each after a slash.
    pub(super) rest: String,
}

const WILDCARDS: [char; 2] = ['*', '%'];

impl Wanted {
    /// Refuses a path for which osqueryd would fetch other files, or wrongly find none.
    pub(crate) fn new(path: &str, is_glob: bool) -> Result<Self, Error> {
        // The carver drops white space around a path too.
        let path = path.trim_start_matches('\u{feff}').trim();
        let is_unix = path.starts_with('/');
        let separators: &[char] = if is_unix { &['/'] } else { &['/', '\\'] };
        let has_drive =
            matches!(path.as_bytes(), [b'A'..=b'Z' | b'a'..=b'z', b':', b'\\' | b'/', ..]);
        let wildcard_parts = path.split(separators).filter(|part| part.contains(WILDCARDS)).count();
        let fault = if path.len() > limits::PATH_BYTES {
            &format!("is over the limit of {} bytes", limits::PATH_BYTES)
        } else if !(is_unix || has_drive || path.starts_with(r"\\")) {
            r"must be a full one, such as /etc/hosts or C:\Windows\win.ini"
        } else if path.contains('\0') {
            "contains a NUL character"
        } else if path.contains(',') {
            "contains a comma, which osquery takes for the start of another path"
        } else if path.split(separators).any(|part| part == "..") {
            // The carver appends the path to its temporary folder, and writes a copy there.
            "contains `..`"
        } else if path.ends_with(separators) {
            "names a folder: for the files in it, add * and ask for a glob"
        } else if is_glob
            && (path.contains(['?', '[', ']', '{', '}']) || is_unix && path.contains('\\'))
        {
            r"is a glob, in which osquery cannot match ? [ ] { } or an escape: write * in their place"
        } else if is_glob && wildcard_parts > limits::WILDCARD_PARTS {
            &format!("has wildcards in more than {} of its parts", limits::WILDCARD_PARTS)
        } else {
            return Ok(Self { path: path.to_owned(), is_glob });
        };
        Err(Error::new(ErrorKind::InvalidInput, format!("the path {fault}")))
    }

    /// Why it may not fetch what was meant.
    pub(crate) fn warning(&self) -> Option<&'static str> {
        let is_wild = !self.is_glob && self.path.contains(WILDCARDS);
        is_wild.then_some("* and % are wildcards only in a glob, and this is none")
    }

    pub(super) fn is_recursive(&self) -> bool {
        self.is_glob && self.path.replace('%', "*").ends_with("**")
    }

    /// A Unix path as what comes before its first wildcard, and the rest.
    pub(super) fn steps(&self) -> (String, Vec<Wildcard>) {
        let mut start = String::new();
        let mut wildcards: Vec<Wildcard> = Vec::new();
        for part in self.path.split('/').filter(|part| !part.is_empty()) {
            if self.is_glob && part.contains(WILDCARDS) {
                wildcards.push(Wildcard { pattern: part.replace('%', "*"), rest: String::new() });
            } else {
                let text = wildcards.last_mut().map_or(&mut start, |last| &mut last.rest);
                text.extend(["/", part]);
            }
        }
        if start.is_empty() {
            start.push('/');
        }
        (start, wildcards)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_osquery_would_misread_is_refused() {
        for (path, is_glob, cause) in [
            ("", false, "full"),
            ("~/.ssh/config", false, "full"),
            ("C:win.ini", false, "full"),
            ("/a\0", false, "NUL"),
            ("/a,/etc/shadow", false, "comma"),
            ("/a/../b", false, ".."),
            (r"C:\a\..\b", false, ".."),
            (&"/*".repeat(17), true, "more than 16"),
            ("/etc/", false, "folder"),
            ("/a/[bc]", true, "glob"),
            (r"/a\*", true, "glob"),
            (&"/a".repeat(2_049), false, "limit"),
        ] {
            let error = Wanted::new(path, is_glob).unwrap_err().to_string();
            assert!(error.contains(cause), "{path}: {error}");
        }
    }
}
