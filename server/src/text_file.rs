//! Text from a file or from standard input, however it was saved.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::{Result, ensure};

/// What to say of a place that is [damaged](Text::is_damaged).
pub(crate) const NOT_UTF8: &str = "is not UTF-8 text: save the file as UTF-8";

/// A file's text, with no byte order mark and with `\n` for each line's end.
///
/// Bytes that did not decode may not matter, as in a comment. So whoever uses a part of the text
/// must ask whether it [is damaged](Self::is_damaged).
pub(crate) struct Text {
    text: String,
    had_errors: bool,
}

impl Text {
    /// UTF-8, unless a byte order mark says UTF-16.
    pub(crate) fn decode(bytes: &[u8]) -> Self {
        let (text, _, had_errors) = encoding_rs::UTF_8.decode(bytes);
        Self { text: text.replace("\r\n", "\n").replace('\r', "\n"), had_errors }
    }

    pub(crate) fn read(source: impl Read, most_bytes: usize) -> Result<Self> {
        let mut bytes = Vec::new();
        source.take(most_bytes as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= most_bytes, "it is over the limit of {most_bytes} bytes");
        Ok(Self::decode(&bytes))
    }

    /// Reads a file, or standard input for `-`.
    pub(crate) fn of_argument(file: &Path, most_bytes: usize) -> Result<Self> {
        static STDIN_IS_SPENT: AtomicBool = AtomicBool::new(false);
        if file.as_os_str() != "-" {
            return Self::read(File::open(file)?, most_bytes);
        }
        let is_spent = STDIN_IS_SPENT.swap(true, Ordering::Relaxed);
        ensure!(!is_spent, "- is given twice, and can be read only once: put one in a file");
        Self::read(io::stdin(), most_bytes)
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether this part of the text stands for bytes that did not decode. UTF-16 with no byte
    /// order mark does decode, but is full of NULs.
    pub(crate) fn is_damaged(&self, part: &str) -> bool {
        part.contains('\0') || (self.had_errors && part.contains(char::REPLACEMENT_CHARACTER))
    }

    /// The text, if none of the lines that matter is damaged.
    pub(crate) fn checked(&self, matters: impl Fn(&str) -> bool) -> Result<&str> {
        for (number, line) in (1..).zip(self.text.lines()) {
            ensure!(!(self.is_damaged(line) && matters(line)), "line {number} {NOT_UTF8}");
        }
        Ok(&self.text)
    }
}

/// What to call a file that was given to [`Text::of_argument`].
pub(crate) fn name_of(file: &Path) -> String {
    if file.as_os_str() == "-" { "standard input".into() } else { file.display().to_string() }
}

/// The text as PowerShell's `>` saves it.
#[cfg(test)]
pub(crate) fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_the_same_however_it_was_saved() {
        let big_endian = "\u{feff}é\n\u{fffd}".encode_utf16().flat_map(u16::to_be_bytes).collect();
        for saved in
            ["é\n\u{fffd}".into(), "\u{feff}é\r\u{fffd}".into(), utf16("é\r\n\u{fffd}"), big_endian]
        {
            assert_eq!(Text::decode(&saved).checked(|_| true).unwrap(), "é\n\u{fffd}");
        }
    }

    #[test]
    fn what_did_not_decode_is_an_error_where_it_matters() {
        for saved in [&b"a\n#\xe9"[..], b"a\n#\0", b"\xff\xfea\0\n\0#\0b"] {
            let text = Text::decode(saved);
            assert_eq!(
                text.checked(|_| true).unwrap_err().to_string(),
                format!("line 2 {NOT_UTF8}")
            );
            assert!(text.checked(|line| !line.starts_with('#')).is_ok());
        }
    }

    #[test]
    fn an_endless_input_is_refused() {
        let error = Text::read(io::repeat(b' '), 10).err().unwrap();
        assert_eq!(error.to_string(), "it is over the limit of 10 bytes");
    }
}
