//! What the commands print. Data goes to standard output, and everything else to standard error.

mod formats;
pub(crate) mod table;
pub(crate) mod text;

use std::{
    fmt::Display,
    io::{self, BufWriter, Stdout, Write},
    process::ExitCode,
};

use anyhow::Result;
pub(crate) use formats::{Format, write_csv, write_indented_json, write_json};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

pub(crate) fn stdout() -> BufWriter<Stdout> {
    BufWriter::new(io::stdout())
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub(crate) fn note(message: impl Display) {
    _ = writeln!(io::stderr(), "{message}");
}

/// Notes a warning. The text may come from the server, and so from a node.
pub(crate) fn warn(warning: impl Display) {
    note(format_args!("warning: {}", text::printable(&warning.to_string())));
}

/// An error and what lies under it, less each cause that an earlier message has already quoted.
pub(crate) fn causes(error: &anyhow::Error) -> String {
    let mut said = error.to_string();
    for cause in error.chain().skip(1) {
        let cause = cause.to_string();
        if !said.contains(&cause) {
            said = format!("{said}: {cause}");
        }
    }
    said
}

/// Makes a success of a reader that has gone, as `head` does once it has enough.
pub(crate) fn unless_pipe_closed(outcome: Result<ExitCode>) -> Result<ExitCode> {
    outcome.or_else(|error| match error.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::BrokenPipe) => Ok(ExitCode::SUCCESS),
        _ => Err(error),
    })
}

/// A progress bar on standard error, if that is a terminal. It is wiped when dropped.
pub(crate) fn progress(length: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("a valid template");
    ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// A count and its noun, such as `1 node` or `10,000 nodes`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
