//! Counting a query's statements, by the rules of SQLite, which osquery runs them on.

/// osquery runs every statement, but gives all their rows the columns of the first.
pub(super) fn warning(sql: &str) -> Option<String> {
    match count(sql) {
        0 => Some("the SQL has no statement: a -- comment runs to the end of its line".to_owned()),
        1 => None,
        several => Some(format!(
            "the SQL has {several} statements, and osquery returns only the first one's columns, \
            so rows can be wrong or missing: send each as a query of its own"
        )),
    }
}

fn count(mut sql: &str) -> usize {
    let (mut statements, mut is_open) = (0, false);
    while let Some(first) = sql.chars().next() {
        let rest = &sql[first.len_utf8()..];
        let is_space = first.is_ascii_whitespace() || first == '\u{feff}';
        sql = match first {
            '-' if rest.starts_with('-') => after(rest, "\n"),
            '/' if rest.starts_with('*') => after(&rest[1..], "*/"),
            _ if is_space => rest,
            ';' => {
                is_open = false;
                rest
            }
            _ => {
                statements += usize::from(!is_open);
                is_open = true;
                // A doubled quote reads as two strings side by side, which counts the same.
                match first {
                    '\'' | '"' | '`' => after(rest, &sql[..1]),
                    '[' => after(rest, "]"),
                    _ => rest,
                }
            }
        };
    }
    statements
}

/// What follows `end`, or nothing if it never comes.
fn after<'a>(text: &'a str, end: &str) -> &'a str {
    text.split_once(end).map_or("", |(_, rest)| rest)
}

#[cfg(test)]
mod tests {
    use super::count;

    #[test]
    fn only_a_semicolon_in_code_parts_statements() {
        for (sql, expected) in [
            ("SELECT 1", 1),
            ("\u{feff};; SELECT 1 ;\r\n; -- done; really", 1),
            ("-- a; b\nSELECT 1; /* c; d */", 1),
            ("SELECT 'a;''b;', \"c;\", `d;`, [e;f], 'é;' /*/;*/ - 1 / 2", 1),
            ("SELECT 'never closed; SELECT 2", 1),
            ("SELECT 1;SELECT 2", 2),
            ("SELECT '\\'; SELECT '--'; -- it's\nSELECT '/*'", 3),
            ("-- all one line SELECT 1", 0),
            ("-- old line ends\rSELECT 1", 0),
            ("/* SELECT 1", 0),
        ] {
            assert_eq!(count(sql), expected, "{sql:?}");
        }
    }
}
