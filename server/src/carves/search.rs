//! The SQL that has a node find a carve's files, and pack those that it can.
//!
//! The carver alone gives no row both when it is off and when nothing matches. It takes on a file
//! that is missing, waits for good on a pipe, and skips much in silence. So the table `file` picks
//! the paths, and the SQL adds a row for everything that it leaves out. [`answer`](super::answer)
//! reads the rows.
//!
//! On Unix, osquery's own globs miss names that start with a dot, and follow `..` and links out of
//! the folder. So there the SQL lists each folder itself.

use super::{answer::status, request::Wanted};

/// What only a carve's SQL has.
const MARK: &str = "FROM carves WHERE carve = 1";
/// How it ends, which spares a check-in the search through any other long query.
const ENDING: &str = "WHERE name = 'disable_carver' AND value = 'true'";
const COLUMNS: &str = "file.path, file.type, file.size, file.symlink";
const MOST_NAMED: usize = 200;

pub(crate) fn is_carve(sql: &str) -> bool {
    sql.ends_with(ENDING) && sql.contains(MARK)
}

/// The node packs nothing if the files come to more than `most_bytes`.
pub(super) fn sql(wanted: &Wanted, most_bytes: u64) -> String {
    use status::{
        CARVER_OFF, CLOSED, LEFT_OUT, LINK, NAME, NO_SIZE, NOT_A_FILE, TOO_LARGE, TOO_OLD,
    };

    let search = if wanted.path.starts_with('/') { on_unix(wanted) } else { on_windows(wanted) };
    let (counts, folder) = match (wanted.is_glob, wanted.is_recursive()) {
        (false, _) => ("1", NOT_A_FILE),
        (true, false) => ("type <> 'directory'", LINK),
        (true, true) => ("type <> 'directory' OR symlink", LINK),
    };
    // Before 5.21.0, an archive of 2 GiB breaks the table `carves` for good. `packed` allows for
    // each member's headers.
    format!(
        "WITH RECURSIVE {search},\n\
        judged(path, size, fault) AS (SELECT path, size, CASE \
            WHEN type = 'directory' THEN '{folder}' \
            WHEN type NOT IN ('regular', 'disk', 'symbolic') THEN '{NOT_A_FILE}' \
            WHEN instr(path, ',') OR path <> rtrim(path, char(9, 10, 11, 12, 13, 32)) THEN '{NAME}' \
            WHEN size = 0 AND path GLOB '/proc/*' THEN '{NO_SIZE}' END \
            FROM matches WHERE {counts} UNION ALL SELECT path, 0, '{CLOSED}' FROM closed),\n\
        files(paths, bytes, packed) AS (SELECT group_concat(path), sum(size), \
            sum(size + length(CAST(path AS BLOB)) + 3072) + 20480 FROM judged WHERE fault IS NULL),\n\
        job(paths, bytes, fault) AS (SELECT paths, bytes, CASE \
            WHEN bytes > {most_bytes} THEN '{TOO_LARGE}' \
            WHEN packed >= 2147483648 AND (SELECT CAST(version AS INTEGER) * 1000 \
                + CAST(substr(version, instr(version, '.') + 1) AS INTEGER) FROM osquery_info) < 5021 \
                THEN '{TOO_OLD}' END FROM files)\n\
        SELECT carve_guid, status, path, (SELECT bytes FROM job) AS number {MARK} \
            AND path = (SELECT paths FROM job WHERE fault IS NULL)\n\
        UNION ALL SELECT '', fault, '', bytes FROM job WHERE fault IS NOT NULL\n\
        UNION ALL SELECT * FROM (SELECT '', fault, path, '' FROM judged \
            WHERE fault IS NOT NULL LIMIT {MOST_NAMED})\n\
        UNION ALL SELECT '', '{LEFT_OUT}', '', count(fault) FROM judged\n\
        UNION ALL SELECT '', '{CARVER_OFF}', '', '' FROM osquery_flags {ENDING}"
    )
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Defines `matches`, and `closed`: the folders that may hide more of them.
fn on_windows(wanted: &Wanted) -> String {
    let condition = match wanted.is_glob {
        false => format!("= {}", quoted(&wanted.path)),
        // Each match must also be LIKE the pattern, and Windows gives them with backslashes.
        true => format!("LIKE {}", quoted(&wanted.path.replace('*', "%").replace('/', r"\"))),
    };
    format!(
        "matches(path, type, size, symlink) AS (SELECT {COLUMNS} FROM file WHERE path {condition}),\n\
        closed(path) AS (SELECT '' WHERE 0)"
    )
}

/// Defines the same, by way of one `stepN` for each folder that has to be listed.
fn on_unix(wanted: &Wanted) -> String {
    let (start, wildcards) = wanted.steps();
    let mut tables = vec![format!("step0(path) AS (SELECT {})", quoted(&start))];
    let mut listed = Vec::new();
    let mut step = "step0".to_owned();
    let mut steps = vec![format!("SELECT path FROM {step}")];
    let mut last_listing = None;
    for (number, wildcard) in (1..).zip(&wildcards) {
        listed.push(format!("SELECT path FROM {step}"));
        let listing = format!(
            "FROM {step} CROSS JOIN file WHERE file.directory = {step}.path AND filename GLOB {}",
            quoted(&wildcard.pattern)
        );
        if number == wildcards.len() && wildcard.rest.is_empty() {
            last_listing = Some(listing);
            break;
        }
        step = format!("step{number}");
        steps.push(format!("SELECT path FROM {step}"));
        tables.push(format!(
            "{step}(path) AS (SELECT file.path || {} {listing} AND type = 'directory')",
            quoted(&wildcard.rest)
        ));
    }

    let mut source = last_listing
        .unwrap_or_else(|| format!("FROM {step} CROSS JOIN file WHERE file.path = {step}.path"));
    if wanted.is_recursive() {
        source += &format!(
            " UNION ALL SELECT {COLUMNS} FROM matches CROSS JOIN file WHERE \
            matches.type = 'directory' AND NOT matches.symlink AND file.directory = matches.path"
        );
        listed.push("SELECT path FROM matches WHERE type = 'directory' AND NOT symlink".to_owned());
    }
    tables.push(format!("matches(path, type, size, symlink) AS (SELECT {COLUMNS} {source})"));
    tables.push(closed_folders(&steps, &listed));
    tables.join(",\n")
}

/// A folder that may not be entered has no `.`, and one that may not be listed shows none to a glob.
fn closed_folders(steps: &[String], listed: &[String]) -> String {
    const PARENT: &str = "rtrim(rtrim(path, '/'), replace(path, '/', ''))";
    let steps = steps.join(" UNION ALL ");
    let mut closed = format!(
        "above(path) AS (SELECT {PARENT} FROM ({steps}) step \
            WHERE NOT EXISTS (SELECT 1 FROM file WHERE path = step.path) \
            UNION SELECT {PARENT} FROM above WHERE length(path) > 1),\n\
        closed(path) AS (SELECT rtrim(path, '/') FROM above \
            WHERE EXISTS (SELECT 1 FROM file WHERE path = above.path) \
            AND NOT EXISTS (SELECT 1 FROM file WHERE path = above.path || '.')"
    );
    if !listed.is_empty() {
        closed += &format!(
            " UNION SELECT path FROM ({}) folder WHERE NOT EXISTS (SELECT 1 FROM file WHERE path \
                LIKE replace(replace(replace(folder.path, '[', '%'), '{{', '%'), '\\', '%') || '/.%') \
            AND EXISTS (SELECT 1 FROM file WHERE path = folder.path AND type = 'directory') \
            AND NOT EXISTS (SELECT 1 FROM file WHERE directory = folder.path)",
            listed.join(" UNION ALL ")
        );
    }
    closed + ")"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_text_and_only_a_glob_has_wildcards() {
        for (path, is_glob, part) in [
            (" /etc/hosts\r\n", false, "(SELECT '/etc/hosts')"),
            ("/x' OR path LIKE '/%", false, "(SELECT '/x'' OR path LIKE ''/%')"),
            (r"/100%_*?[a]\", false, r"(SELECT '/100%_*?[a]\')"),
            (r"C:\Users\zoë\a..b", false, r"path = 'C:\Users\zoë\a..b'"),
            ("/home/*/it's/%%", true, "file.path || '/it''s' FROM step0"),
            ("/it's%", true, "GLOB 'it''s*'"),
            ("c:/Users/*.dat", true, r"LIKE 'c:\Users\%.dat'"),
        ] {
            let sql = sql(&Wanted::new(path, is_glob).unwrap(), 1);
            assert!(sql.contains(part) && is_carve(&sql), "{sql}");
        }
    }
}
