//! Aligned columns for a terminal.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::text::printable;

/// A wider cell is printed whole, but pushes only its own line out. Otherwise one node's huge
/// value would pad the lines of every other.
const WIDEST_ALIGNED: usize = 80;
const GAP: usize = 2;

/// Lines of cells. Every cell is made [printable].
#[derive(Debug, Default)]
pub(crate) struct Table {
    lines: Vec<Vec<String>>,
    widths: Vec<usize>,
    has_header: bool,
    holds_figures: bool,
}

impl Table {
    pub(crate) fn with_header(names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut table = Self { has_header: true, ..Self::default() };
        table.push(names);
        table
    }

    /// A table with labels in its first column, and the rest aligned to the right.
    pub(crate) fn of_figures() -> Self {
        Self { holds_figures: true, ..Self::default() }
    }

    pub(crate) fn push(&mut self, cells: impl IntoIterator<Item: AsRef<str>>) {
        let line: Vec<_> = cells.into_iter().map(|cell| printable(cell.as_ref())).collect();
        self.widths.resize(self.widths.len().max(line.len()), 0);
        for (widest, width) in self.widths.iter_mut().zip(line.iter().map(|cell| cell.width())) {
            if width <= WIDEST_ALIGNED {
                *widest = width.max(*widest);
            }
        }
        self.lines.push(line);
    }

    pub(crate) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        for (number, line) in self.lines.iter().enumerate() {
            self.write_line(out, line)?;
            if number == 0 && self.has_header {
                let rule: Vec<_> = self.widths.iter().map(|&width| "-".repeat(width)).collect();
                self.write_line(out, &rule)?;
            }
        }
        Ok(())
    }

    fn write_line(&self, out: &mut impl Write, cells: &[String]) -> io::Result<()> {
        let mut line = String::new();
        for (column, (cell, width)) in cells.iter().zip(&self.widths).enumerate() {
            let padding = width.saturating_sub(cell.width());
            let before = if self.holds_figures && column > 0 { padding + GAP } else { 0 };
            let after = padding.saturating_sub(before) + GAP;
            line.extend([&" ".repeat(before), cell, &" ".repeat(after)].map(String::as_str));
        }
        writeln!(out, "{}", line.trim_end_matches(' '))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(table: &Table) -> String {
        let mut out = Vec::new();
        table.write(&mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn columns_line_up_by_their_width_on_screen() {
        let mut table = Table::with_header(["city", "n"]);
        table.push(["東京都", "1"]);
        table.push(["a\nb", ""]);
        assert_eq!(shown(&table), "city    n\n------  -\n東京都  1\na\\nb\n");
    }

    #[test]
    fn a_huge_cell_is_whole_and_widens_no_other_line() {
        let huge = "x".repeat(100_000);
        let mut table = Table::with_header(["a", "b"]);
        table.push([&huge, "1"]);
        table.push(["y", "2"]);
        assert_eq!(shown(&table), format!("a  b\n-  -\n{huge}  1\ny  2\n"));
    }

    #[test]
    fn figures_are_aligned_to_the_right() {
        let mut table = Table::of_figures();
        table.push(["hits", "1"]);
        table.push(["misses", "100"]);
        assert_eq!(shown(&table), "hits        1\nmisses    100\n");
    }
}
