//! Text from a file or from standard input, however it was saved.

use std::io::Read;

use anyhow::{Context, Result, ensure};

/// With no byte order mark, and with `\n` for each line's end. `what` names it in an error.
pub(super) fn read(source: impl Read, what: &str, most_bytes: usize) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(most_bytes as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= most_bytes, "{what} is over the limit of {most_bytes} bytes");
    // UTF-16 with no byte order mark can pass for UTF-8, but is full of NULs.
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.context("it is not UTF-8 text: save it as UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
