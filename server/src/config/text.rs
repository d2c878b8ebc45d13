//! osquery's two additions to JSON: comment lines, and lines that a backslash continues.

use anyhow::{Result, ensure};

use crate::text_file::{NOT_UTF8, Text};

/// A file as plain JSON, which remembers the lines that it came from.
pub(super) struct Json {
    json: String,
    /// Where in `json` each of the file's lines begins.
    starts: Vec<usize>,
}

impl Json {
    pub(super) fn new(file: &[u8]) -> Result<Self> {
        let text = Text::decode(file);
        let mut json = String::with_capacity(file.len());
        let mut starts = Vec::new();
        // The first line of those being joined.
        let mut first = 0;
        for line in text.as_str().trim_end().split('\n') {
            starts.push(json.len());
            if let Some(continued) = line.strip_suffix('\\') {
                json.push_str(continued);
                continue;
            }
            json.push_str(line);
            // As in osquery, lines are joined first, so a comment can be continued too.
            let start = starts[first];
            let joined = json[start..].trim_start();
            if joined.starts_with('#') || joined.starts_with("//") {
                json.truncate(start);
                starts[first..].fill(start);
            }
            ensure!(!text.is_damaged(&json[start..]), "line {}: it {NOT_UTF8}", first + 1);
            json.push('\n');
            first = starts.len();
        }
        Ok(Self { json, starts })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.json.as_bytes()
    }

    /// A fault in the JSON, with the file's own line.
    pub(super) fn describe(&self, error: &serde_json::Error) -> String {
        let line = error.line();
        let column = error.column();
        let cause = error.to_string().replace(&format!(" at line {line} column {column}"), "");
        let earlier = self.json.split_inclusive('\n').take(line.saturating_sub(1));
        let offset = (earlier.map(str::len).sum::<usize>() + column).saturating_sub(1);
        let line = self.starts.partition_point(|&start| start <= offset);
        let rest = &self.json[self.json.floor_char_boundary(offset)..];
        let advice = match rest.chars().next() {
            _ if self.json.trim().is_empty() => " (the file is empty: for no config, write {})",
            _ if !error.is_syntax() => "",
            _ if cause == "invalid escape" => " (write each backslash of a path as \\\\)",
            _ if rest.starts_with("/*") => {
                " (osquery has no /* comments */: start each line with //)"
            }
            _ if rest.starts_with("---") || rest.starts_with("apiVersion") => {
                " (this is YAML, and osquery reads only JSON)"
            }
            Some('`') => " (delete the code fence)",
            Some('/' | '#') => " (a comment needs a line of its own)",
            Some('\'' | '‘'..='‟') => " (JSON takes only straight double quotes)",
            Some(space) if space.is_whitespace() && !space.is_ascii() => {
                " (there is a no-break or other unusual space here)"
            }
            _ => "",
        };
        format!("line {line}: {cause}{advice}")
    }
}
