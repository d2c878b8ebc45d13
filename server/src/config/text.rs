//! osquery's two additions to JSON: comment lines, and lines that a backslash continues.

/// A file as plain JSON, which remembers the lines that it came from.
pub(super) struct Text {
    json: Vec<u8>,
    /// Where in `json` each of the file's lines begins.
    starts: Vec<usize>,
}

impl Text {
    pub(super) fn new(file: &[u8]) -> Self {
        let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
        let mut json = Vec::with_capacity(file.len());
        let mut starts = Vec::new();
        // The first line of those being joined.
        let mut first = 0;
        for line in file.trim_ascii_end().split(|&byte| byte == b'\n') {
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            starts.push(json.len());
            if let Some(continued) = line.strip_suffix(b"\\") {
                json.extend_from_slice(continued);
                continue;
            }
            json.extend_from_slice(line);
            // As in osquery, lines are joined first, so a comment can be continued too.
            let start = starts[first];
            if let [b'#', ..] | [b'/', b'/', ..] = json[start..].trim_ascii_start() {
                json.truncate(start);
                starts[first..].fill(start);
            }
            json.push(b'\n');
            first = starts.len();
        }
        Self { json, starts }
    }

    pub(super) fn json(&self) -> &[u8] {
        &self.json
    }

    /// The file's line, counted from 1, for a line and column of [`json`](Self::json).
    pub(super) fn line_of(&self, line: usize, column: usize) -> usize {
        let earlier = self.json.split_inclusive(|&byte| byte == b'\n').take(line.saturating_sub(1));
        let offset = (earlier.map(<[u8]>::len).sum::<usize>() + column).saturating_sub(1);
        self.starts.partition_point(|&start| start <= offset)
    }
}
