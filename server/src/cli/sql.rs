//! The SQL of `query run`: an argument, a file or standard input.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use clap::error::{ContextKind, ErrorKind};
use dispatch_queries::NewQuery;

use crate::{
    osquery_sql::check_pasted,
    text_file::{self, Text},
};

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
pub(super) struct SqlArgs {
    /// The SQL for the nodes to run, or - to read it from standard input
    sql: Option<String>,

    /// A file that holds the SQL
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
}

impl SqlArgs {
    pub(super) fn read(&self) -> Result<String> {
        let file = match (self.sql.as_deref(), &self.file) {
            (Some("-"), _) | (None, None) => Path::new("-"),
            (Some(name), _) if Path::new(name).is_file() => {
                bail!("{name:?} is a file, and not SQL: give it with --file")
            }
            (Some(sql), _) => {
                let sql = sql.trim_start_matches('\u{feff}');
                check_pasted(sql).map_err(anyhow::Error::msg)?;
                return Ok(sql.to_owned());
            }
            (None, Some(file)) => file,
        };
        let sql = Text::of_argument(file, NewQuery::MAX_SQL_BYTES).and_then(|text| in_file(&text));
        sql.with_context(|| format!("cannot read {}", text_file::name_of(file)))
    }
}

/// Parses a command line whose SQL may start with `-- a comment`, which clap takes for a flag.
///
/// Such SQL has a second line, and no flag does. Letting the argument start with a hyphen would
/// send a mistyped flag to the fleet as a comment.
pub(super) fn parse_despite_comment<T: clap::Parser>(
    mut arguments: Vec<OsString>,
) -> Result<T, clap::Error> {
    let error = match T::try_parse_from(&arguments) {
        Err(error) if error.kind() == ErrorKind::UnknownArgument => error,
        parsed => return parsed,
    };
    let refused = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    let is_sql = |argument: &OsString| {
        let text = argument.to_string_lossy();
        text.starts_with("--") && text.starts_with(&refused) && text.trim_end().contains('\n')
    };
    let has = |word| arguments.iter().any(|argument| argument == word);
    match arguments.iter().position(is_sql) {
        Some(place) if has("query") && has("run") => {
            let sql = arguments.remove(place);
            T::try_parse_from(arguments.into_iter().chain(["--".into(), sql]))
        }
        _ => Err(error),
    }
}

fn in_file(text: &Text) -> Result<String> {
    let sql = text.checked(|_| true)?.trim_start_matches('\u{feff}').trim_end();
    // While its lines still have the file's numbers.
    check_pasted(sql).map_err(anyhow::Error::msg)?;
    Ok(sql.trim_start().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(saved: &[u8]) -> Result<String, String> {
        in_file(&Text::decode(saved)).map_err(|error| error.to_string())
    }

    #[test]
    fn the_sql_is_the_same_however_it_was_saved() {
        for saved in [
            "-- é\nSELECT 1;".into(),
            "\u{feff}-- é\r\nSELECT 1;\r\n\r\n".into(),
            "\n -- é\rSELECT 1; \r".into(),
            text_file::utf16("-- é\r\nSELECT 1;\r\n"),
        ] {
            assert_eq!(read(&saved).unwrap(), "-- é\nSELECT 1;", "{saved:?}");
        }
    }

    #[test]
    fn sql_that_nodes_would_misread_is_refused_with_its_line() {
        for saved in [&b"\nS\0E\0"[..], b"\nSELECT '\xe9'", "\nSELECT\u{a0}1".as_bytes()] {
            assert!(read(saved).unwrap_err().contains("line 2"), "{saved:?}");
        }
    }
}
