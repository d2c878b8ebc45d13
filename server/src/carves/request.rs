//! The SQL that asks a node for files, and what its answer means.

use dispatch_queries::{Error, ErrorKind, Outcome};
use serde::Deserialize;

use super::limits;
use crate::output::text::printable;

/// The `status` of the row that our SQL adds on a node whose carver is off.
const CARVER_OFF: &str = "DISABLED";
const CAUSE_BYTES: usize = 1_000;

/// The files that a carve asks for.
#[derive(Debug)]
pub(crate) struct Wanted {
    pub(super) path: String,
    pub(super) is_glob: bool,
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
        } else if is_glob && is_unix && is_recursive(path) && path.split('/').any(matches_parent) {
            "has `.*` and `**`, so osquery would search all of `..`: name the folder, as in .ssh/**"
        } else {
            return Ok(Self { path: path.to_owned(), is_glob });
        };
        Err(Error::new(ErrorKind::InvalidInput, format!("the path {fault}")))
    }

    /// Why it may not fetch what was meant.
    pub(crate) fn warning(&self) -> Option<&'static str> {
        if !self.is_glob {
            let is_wild = self.path.contains(WILDCARDS);
            return is_wild.then_some("* and % are wildcards only in a glob, and this is none");
        }
        let is_whole_folder =
            self.path.starts_with('/') && self.path.replace('%', "*").ends_with("/**");
        is_whole_folder.then_some(
            "** leaves out the names directly in that folder that start with a dot: carve its \
            files with .* and its folders by name, as in .ssh/**",
        )
    }

    /// The carver alone gives no row both when it is off and when nothing matches. It also takes
    /// on a file that is missing, and waits for good on a pipe. So `osquery_flags` tells whether it
    /// is off, and `file` picks the paths, as one list with commas. `.*` also matches `.` and `..`.
    pub(crate) fn sql(&self) -> String {
        let text = self.path.replace('\'', "''");
        let (operator, text) = match self.is_glob {
            false => ("=", text),
            true if text.starts_with('/') => ("LIKE", text.replace('*', "%")),
            // Each match must also be LIKE the pattern, and Windows gives them with backslashes.
            true => ("LIKE", text.replace('*', "%").replace('/', r"\")),
        };
        let detours = if self.is_glob && self.path.split('/').any(matches_parent) {
            " AND instr(path, '/../') = 0 AND instr(path, '/./') = 0"
        } else {
            ""
        };
        format!(
            "SELECT carve_guid, status FROM carves WHERE carve = 1 AND path = (\
                SELECT group_concat(path) FROM file WHERE path {operator} '{text}' \
                AND type IN ('regular', 'disk', 'symbolic') AND instr(path, ',') = 0{detours}) \
            UNION ALL SELECT '', '{CARVER_OFF}' FROM osquery_flags \
                WHERE name = 'disable_carver' AND value = 'true'"
        )
    }
}

fn is_recursive(glob: &str) -> bool {
    glob.replace('%', "*").ends_with("**")
}

/// Whether this part of a glob has a wildcard, and matches `..`.
fn matches_parent(part: &str) -> bool {
    let dots = part.replace(WILDCARDS, "");
    part.starts_with('.') && dots != part && matches!(&*dots, "." | "..")
}

/// What a node said to a carve's query.
#[derive(Debug, PartialEq)]
pub(super) enum Answer {
    /// It will upload under this guid.
    Scheduled(String),
    NoSuchFile,
    Failed(String),
}

impl Answer {
    pub(super) fn of(outcome: &Outcome) -> Self {
        #[derive(Deserialize)]
        struct Row {
            #[serde(default)]
            carve_guid: String,
            #[serde(default)]
            status: String,
        }

        if let Some(error) = outcome.error() {
            return Self::Failed(printable(&error[..error.floor_char_boundary(CAUSE_BYTES)]));
        }
        let rows = outcome.rows().and_then(|rows| serde_json::from_str::<Vec<Row>>(rows).ok());
        match rows.as_deref() {
            Some([]) => Self::NoSuchFile,
            Some([row, ..]) if is_guid(&row.carve_guid) => Self::Scheduled(row.carve_guid.clone()),
            Some([row]) if row.status == CARVER_OFF => {
                Self::Failed("the agent's carver is off: see `agent-files --carver`".to_owned())
            }
            _ => Self::Failed("the node's answer names no upload".to_owned()),
        }
    }
}

/// osqueryd's are UUIDs. Any short word will do.
pub(super) fn is_guid(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_text_and_only_a_glob_has_wildcards() {
        for (path, is_glob, condition) in [
            (" /etc/hosts\r\n", false, "= '/etc/hosts'"),
            ("/x' OR path LIKE '/%", false, "= '/x'' OR path LIKE ''/%'"),
            (r"/100%_*?[a]\", false, r"= '/100%_*?[a]\'"),
            (r"C:\Users\zoë\a..b", false, r"= 'C:\Users\zoë\a..b'"),
            ("/home/*/it's/%%", true, "LIKE '/home/%/it''s/%%'"),
            ("c:/Users/*.dat", true, r"LIKE 'c:\Users\%.dat'"),
        ] {
            let sql = Wanted::new(path, is_glob).unwrap().sql();
            assert!(sql.contains(&format!("FROM file WHERE path {condition} AND type")), "{sql}");
        }
    }

    #[test]
    fn a_glob_neither_leaves_its_folder_nor_misses_hidden_files_in_silence() {
        let glob = |path| Wanted::new(path, true).unwrap();
        assert!(glob("/home/u/.*/config").sql().contains("instr(path, '/../') = 0"));
        assert!(glob("/home/u/**").warning().unwrap().contains("start with a dot"));
        for path in ["/home/u/.*", "/home/u/.s**", r"C:\Users\**"] {
            assert_eq!(glob(path).warning(), None, "{path}");
        }
    }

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
            ("/home/u/.*/**", true, "search all of `..`"),
            ("/home/u/.%%", true, "search all of `..`"),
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
