//! Reading a query's SQL by the rules of SQLite, which osquery runs it on.

mod columns;
mod pasted;
mod statements;

use std::iter;

pub(crate) use columns::doubt;
pub(crate) use pasted::check_pasted;
pub(crate) use statements::check;

/// SQLite takes it for white space between tokens.
const BOM: char = '\u{feff}';

/// The name by which the SQL could start a carve, if it has one.
///
/// SQLite cannot compute a name, and a name has no escapes. So such SQL spells one out: bare, or
/// alone within quotes of any kind, since a string does for a name where no value can stand.
pub(crate) fn way_to_carve(sql: &str) -> Option<&'static str> {
    // With the last, an old osquery lets SQL write a view's text as a computed string.
    first_named(sql, &["carves", "carve", "writable_schema"])
}

/// Whether the SQL names the column or the function that starts a carve. Reading the table
/// `carves` takes neither.
pub(crate) fn starts_a_carve(sql: &str) -> bool {
    first_named(sql, &["carve"]).is_some()
}

fn first_named(sql: &str, names: &[&'static str]) -> Option<&'static str> {
    let is = |text: &str| names.iter().copied().find(|name| text.eq_ignore_ascii_case(name));
    for token in tokens(sql) {
        let found = match token {
            // `?1carve` is two tokens.
            Token::Word(word) => is(word.trim_start_matches(|it: char| it.is_ascii_digit())),
            Token::Quoted(text) | Token::Text(text) => is(text),
            // A parameter such as `$a(')` may hold a quote that opens nothing. Parameters are of no
            // use in a query for nodes, so here any mention counts.
            Token::Mark('$' | '@' | ':' | '#') => {
                let sql = sql.to_ascii_lowercase();
                return names.iter().copied().find(|name| sql.contains(name));
            }
            Token::Mark(_) => None,
        };
        if found.is_some() {
            return found;
        }
    }
    None
}

/// The word by which the SQL could change what later queries find, if it has one. An agent keeps
/// a view, and one can take the place of a table.
pub(crate) fn way_to_change(sql: &str) -> Option<&'static str> {
    // These are reserved, so in quotes they are only names. A pragma's name may be in quotes.
    const KEYWORDS: [&str; 3] = ["create", "drop", "alter"];
    const PRAGMA: &str = "case_sensitive_like";
    let words = || KEYWORDS.into_iter().chain([PRAGMA]);
    let is = |text: &str| words().find(|word| text.eq_ignore_ascii_case(word));
    for token in tokens(sql) {
        let found = match token {
            Token::Word(word) => is(word),
            Token::Quoted(text) | Token::Text(text) => is(text).filter(|&word| word == PRAGMA),
            // As in `way_to_carve`.
            Token::Mark('$' | '@' | ':' | '#') => {
                return sql.split(|it: char| !it.is_ascii_alphabetic() && it != '_').find_map(is);
            }
            Token::Mark(_) => None,
        };
        if found.is_some() {
            return found;
        }
    }
    None
}

#[derive(PartialEq)]
enum Token<'a> {
    Word(&'a str),
    /// What is between quotes or brackets. A doubled quote reads as two of these side by side.
    Quoted(&'a str),
    /// The same for single quotes: a string, which does for a name where no value can stand.
    Text(&'a str),
    Mark(char),
}

impl Token<'_> {
    fn is_any(&self, keywords: &[&str]) -> bool {
        matches!(self, Self::Word(word) if keywords.iter().any(|it| word.eq_ignore_ascii_case(it)))
    }
}

/// All but the white space and the comments.
fn tokens(mut sql: &str) -> impl Iterator<Item = Token<'_>> {
    let is_in_word = |it: char| it.is_ascii_alphanumeric() || it == '_' || !it.is_ascii();
    iter::from_fn(move || {
        loop {
            let first = sql.chars().next()?;
            let rest = &sql[first.len_utf8()..];
            let quoted = |end| {
                let (text, rest) = up_to(rest, end);
                (Some(Token::Quoted(text)), rest)
            };
            let token;
            (token, sql) = match first {
                '-' if rest.starts_with('-') => (None, up_to(rest, "\n").1),
                '/' if rest.starts_with('*') => (None, up_to(&rest[1..], "*/").1),
                _ if first.is_ascii_whitespace() || first == BOM => (None, rest),
                '\'' => {
                    let (text, rest) = up_to(rest, "'");
                    (Some(Token::Text(text)), rest)
                }
                '"' | '`' => quoted(&sql[..1]),
                '[' => quoted("]"),
                _ if is_in_word(first) => {
                    let end = sql.find(|it| !is_in_word(it) || it == BOM).unwrap_or(sql.len());
                    (Some(Token::Word(&sql[..end])), &sql[end..])
                }
                _ => (Some(Token::Mark(first)), rest),
            };
            if token.is_some() {
                return token;
            }
        }
    })
}

/// What comes before `end` and after it. If it never comes, nothing follows.
fn up_to<'a>(text: &'a str, end: &str) -> (&'a str, &'a str) {
    text.split_once(end).unwrap_or((text, ""))
}

#[cfg(test)]
mod tests {
    use sqlx::{AssertSqlSafe, Connection, SqliteConnection};

    use super::way_to_carve;

    /// SQLite itself says which of these texts reach the table.
    #[tokio::test]
    async fn every_spelling_that_reaches_the_table_is_found() {
        let mut sqlite = SqliteConnection::connect("sqlite::memory:").await.unwrap();
        let table = "CREATE TEMP TABLE carves AS SELECT 'carved' AS path";
        sqlx::raw_sql(table).execute(&mut sqlite).await.unwrap();
        let names = ["carves", "CaRvEs", "'carves'", "\"carves\"", "`carves`", "[carves]"];
        let gaps =
            ["", " ", "\x0c", " \u{feff}", "/**/", "/*'*/", "/*/'*/", "--'\n", " temp.", "("];
        let decoys = [
            "1", "'a''b'", "'\\'", "'--'", "'/*'", "1 [']", "1 \"'\"", "1 `[`", "x'00'",
            "1-/**/-1", "$a(')", "@a(\")", ":a(--)", "#a(/*)", "$a::b([)", "?1", "1 é", "1 a$b",
        ];
        let mut reached = 0;
        for (name, gap) in names.iter().flat_map(|name| gaps.map(|gap| (name, gap))) {
            for decoy in decoys {
                let close = if gap == "(" { ")" } else { "" };
                let sql = format!("SELECT {decoy}, path FROM{gap}{name}{close}");
                if sqlx::raw_sql(AssertSqlSafe(&*sql)).execute(&mut sqlite).await.is_ok() {
                    assert_eq!(way_to_carve(&sql), Some("carves"), "{sql:?}");
                    reached += 1;
                }
            }
        }
        assert!(reached > 500, "{reached}");
    }

    #[test]
    fn only_a_whole_name_is_a_way_to_carve() {
        for (sql, expected) in [
            ("SELECT CARVE(path) FROM file", Some("carve")),
            ("SELECT 1; SELECT \"carve\"/**/('/etc/shadow')", Some("carve")),
            ("CREATE VIEW v(a, b) AS SELECT * FROM carves", Some("carves")),
            ("CREATE VIRTUAL TABLE temp.t USING carves", Some("carves")),
            ("SELECT * FROM their_view WHERE carve=1", Some("carve")),
            ("PRAGMA writable_schema = 1", Some("writable_schema")),
            ("SELECT * FROM osquery_flags WHERE name = 'disable_carver'", None),
            ("SELECT scarves, carved FROM file WHERE path LIKE 'C:\\carves\\%' -- carves", None),
            ("SELECT 'we carve' /* FROM carves */", None),
        ] {
            assert_eq!(way_to_carve(sql), expected, "{sql:?}");
        }
    }
}
