//! The SQL of `query run`: an argument, a file or standard input.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use clap::error::{ContextKind, ErrorKind};
use dispatch_queries::NewQuery;

use super::text_file;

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
        match (self.sql.as_deref(), &self.file) {
            (Some(name), _) if name != "-" && Path::new(name).is_file() => {
                bail!("{name:?} is a file, and not SQL: give it with --file")
            }
            (Some(sql), _) if sql != "-" => Ok(sql.trim_start_matches('\u{feff}').to_owned()),
            (_, Some(file)) if file.as_os_str() != "-" => {
                let sql = File::open(file).map_err(Into::into).and_then(read);
                sql.with_context(|| format!("cannot read {}", file.display()))
            }
            _ => read(io::stdin()).context("cannot read standard input"),
        }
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

fn read(source: impl Read) -> Result<String> {
    Ok(text_file::read(source, "the SQL", NewQuery::MAX_SQL_BYTES)?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sql_is_the_same_however_it_was_saved() {
        for saved in [
            "-- é\nSELECT 1;",
            "-- é\nSELECT 1;\n",
            "\u{feff}-- é\r\nSELECT 1;\r\n\r\n",
            "\n -- é\rSELECT 1; \r",
        ] {
            assert_eq!(read(saved.as_bytes()).unwrap(), "-- é\nSELECT 1;", "{saved:?}");
        }
    }

    #[test]
    fn another_encoding_or_an_endless_input_is_refused() {
        for saved in [&b"\xff\xfeS\0"[..], b"S\0E\0", b"SELECT '\xe9'"] {
            assert!(read(saved).unwrap_err().to_string().contains("save it as UTF-8"));
        }
        assert!(read(io::repeat(b' ')).unwrap_err().to_string().contains("over the limit"));
    }
}
