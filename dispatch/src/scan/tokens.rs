//! Splits SQL into tokens: just enough to tell its own words from those in strings and comments.

use std::ops::Range;

/// Whose rules of quoting apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "each database is a feature")]
pub(crate) enum Syntax {
    MySql,
    Postgres,
    Sqlite,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    /// With its quotes, so that no string or quoted name equals a keyword.
    pub(super) text: &'a str,
    pub(super) start: usize,
    /// How many pairs of parentheses are around it.
    pub(super) depth: usize,
}

impl Token<'_> {
    pub(super) fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub(super) fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    /// Whether it could name a table or a column, were it no keyword.
    pub(super) fn is_name(&self) -> bool {
        self.text.starts_with(|first: char| first.is_alphabetic() || "_\"`[".contains(first))
    }

    /// Whether it spells this name, in quotes or not.
    pub(super) fn names(&self, name: &str) -> bool {
        self.is_name() && is_same_name(&unquoted(self.text), name)
    }

    fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

pub(super) fn is_same_name(one: &str, other: &str) -> bool {
    one.to_lowercase() == other.to_lowercase()
}

pub(super) fn unquoted(name: &str) -> String {
    for (open, close) in [("\"", "\""), ("`", "`"), ("[", "]")] {
        if let Some(inside) = name.strip_prefix(open).and_then(|rest| rest.strip_suffix(close)) {
            return inside.replace(&close.repeat(2), close);
        }
    }
    name.to_owned()
}

pub(super) fn quoted(name: &str, syntax: Syntax) -> String {
    let quote = if syntax == Syntax::MySql { "`" } else { "\"" };
    format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
}

/// Without any parentheses that are around all of them.
pub(super) fn unwrapped<'t, 'a>(mut tokens: &'t [Token<'a>]) -> &'t [Token<'a>] {
    while let [first, inner @ .., last] = tokens
        && first.is("(")
        && last.is(")")
        && inner.iter().all(|token| token.depth > first.depth)
    {
        tokens = inner;
    }
    tokens
}

/// One statement, without the semicolon or parentheses around the whole.
pub(super) struct Sql<'a> {
    source: &'a str,
    pub(super) syntax: Syntax,
    pub(super) tokens: Vec<Token<'a>>,
}

impl<'a> Sql<'a> {
    pub(super) fn new(source: &'a str, syntax: Syntax) -> Self {
        let mut all = split(source, syntax);
        while all.pop_if(|last| last.is(";")).is_some() {}
        let mut tokens = unwrapped(&all).to_vec();
        let wrappings = (all.len() - tokens.len()) / 2;
        for token in &mut tokens {
            token.depth -= wrappings;
        }
        Self { source, syntax, tokens }
    }

    /// Whether the token at this place is one of these.
    pub(super) fn has(&self, at: usize, words: &[&str]) -> bool {
        self.tokens.get(at).is_some_and(|token| token.is_any(words))
    }

    /// Whether the token before this place is one of these.
    pub(super) fn follows(&self, at: usize, words: &[&str]) -> bool {
        at > 0 && self.has(at - 1, words)
    }

    /// Whether these keywords begin at this place, where they cannot be a column's name.
    pub(super) fn says(&self, at: usize, phrase: &str) -> bool {
        let mut words = phrase.split(' ').enumerate();
        !self.follows(at, &[".", "AS"]) && words.all(|(nth, word)| self.has(at + nth, &[word]))
    }

    /// The first of these phrases that begins at this place.
    pub(super) fn says_any(&self, at: usize, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.says(at, phrase))
    }

    /// The place of a clause of the statement itself, and not of one within it.
    pub(super) fn clause(&self, phrase: &str) -> Option<usize> {
        (0..self.tokens.len()).find(|&at| self.tokens[at].depth == 0 && self.says(at, phrase))
    }

    /// The place of the nearest `(` that is around this place.
    pub(super) fn opening(&self, at: usize) -> Option<usize> {
        self.tokens[..at].iter().rposition(|token| token.depth < self.tokens[at].depth)
    }

    /// The places between this `(` and its `)`.
    pub(super) fn inside(&self, opening: usize) -> Range<usize> {
        let depth = self.tokens[opening].depth;
        let later = self.tokens[opening + 1..].iter();
        opening + 1..opening + 1 + later.take_while(|token| token.depth > depth).count()
    }

    /// As it was typed, from the first of these tokens to the last.
    pub(super) fn text_of(&self, tokens: &[Token<'_>]) -> &'a str {
        match (tokens.first(), tokens.last()) {
            (Some(first), Some(last)) => &self.source[first.start..last.end()],
            _ => "",
        }
    }
}

/// A quote that is never closed takes the rest of the text, and the database will refuse it.
fn split(sql: &str, syntax: Syntax) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut start = 0;
    let mut depth = 0_usize;
    while start < sql.len() {
        let rest = &sql[start..];
        if let Some(length) = blank_length(rest, syntax) {
            start += length;
            continue;
        }
        let text = &rest[..token_length(rest, syntax)];
        depth = depth.saturating_sub(usize::from(text == ")"));
        tokens.push(Token { text, start, depth });
        depth += usize::from(text == "(");
        start += text.len();
    }
    tokens
}

/// The length of the space or the comment that `sql` begins with.
fn blank_length(sql: &str, syntax: Syntax) -> Option<usize> {
    let first = sql.chars().next()?;
    let after_dashes = sql.strip_prefix("--");
    let line_comment = match syntax {
        Syntax::MySql => {
            first == '#' || after_dashes.is_some_and(|rest| !rest.starts_with(|next| next > ' '))
        }
        Syntax::Postgres | Syntax::Sqlite => after_dashes.is_some(),
    };
    if first.is_whitespace() || first == '\u{feff}' {
        Some(first.len_utf8())
    } else if line_comment {
        let ends_line = |next| next == '\n' || next == '\r' && syntax == Syntax::Postgres;
        Some(sql.find(ends_line).unwrap_or(sql.len()))
    } else if sql.starts_with("/*") && !is_executable_comment(sql, syntax) {
        Some(block_comment_length(sql.as_bytes(), syntax))
    } else {
        None
    }
}

/// Whether `sql` begins with a comment that some versions of the server run as SQL.
pub(super) fn is_executable_comment(sql: &str, syntax: Syntax) -> bool {
    syntax == Syntax::MySql && (sql.starts_with("/*!") || sql.starts_with("/*M!"))
}

fn block_comment_length(sql: &[u8], syntax: Syntax) -> usize {
    let mut at = 2;
    let mut open = 1;
    while open > 0 && at < sql.len() {
        match sql[at..] {
            [b'*', b'/', ..] => {
                open -= 1;
                at += 2;
            }
            [b'/', b'*', ..] if syntax == Syntax::Postgres => {
                open += 1;
                at += 2;
            }
            _ => at += 1,
        }
    }
    at
}

fn token_length(sql: &str, syntax: Syntax) -> usize {
    use Syntax::{MySql, Postgres, Sqlite};
    match (sql.as_bytes(), syntax) {
        ([quote @ (b'\'' | b'"'), ..], _) => quoted_length(sql, *quote, syntax == MySql),
        _ if is_executable_comment(sql, syntax) => block_comment_length(sql.as_bytes(), syntax),
        ([b'`', ..], MySql | Sqlite) => quoted_length(sql, b'`', false),
        ([b'[', ..], Sqlite) => sql.find(']').map_or(sql.len(), |at| at + 1),
        ([b'e' | b'E', b'\'', ..], Postgres) => 1 + quoted_length(&sql[1..], b'\'', true),
        ([b'$', ..], Postgres) => dollar_quoted_length(sql).unwrap_or_else(|| word_length(sql)),
        ([b'@', b'@', ..], MySql) => 2 + word_length(&sql[2..]),
        ([b'@', ..], MySql | Sqlite) | ([b':' | b'?', ..], Sqlite) => 1 + word_length(&sql[1..]),
        _ => word_length(sql).max(1),
    }
}

fn word_length(sql: &str) -> usize {
    let ends = |next: char| next.is_ascii() && !next.is_alphanumeric() && !"_$".contains(next);
    sql.find(ends).unwrap_or(sql.len())
}

fn quoted_length(sql: &str, quote: u8, backslash_escapes: bool) -> usize {
    let mut at = 1;
    while at < sql.len() {
        match sql.as_bytes()[at..] {
            [b'\\', ..] if backslash_escapes => at += 2,
            [first, second, ..] if first == quote && second == quote => at += 2,
            [first, ..] if first == quote => return at + 1,
            _ => at += 1,
        }
    }
    sql.len()
}

/// Of a string such as `$$it's$$` or `$tag$it's$tag$`.
fn dollar_quoted_length(sql: &str) -> Option<usize> {
    let tag = &sql[..sql[1..word_length(sql)].find('$')? + 2];
    Some(sql[tag.len()..].find(tag).map_or(sql.len(), |at| at + 2 * tag.len()))
}
