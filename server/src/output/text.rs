//! Keeps text from other machines as text: in a terminal, in JSON and in a spreadsheet.

use std::fmt::Write;

/// Whether a character can move the cursor, reorder what is around it, or hide.
fn is_active(character: char) -> bool {
    // The joiners U+200C and U+200D are left alone: ordinary words and emoji need them.
    character.is_control()
        || matches!(character,
            '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}'
            | '\u{e0000}'..='\u{e007f}')
}

/// The text on one line, with each active character spelled out, as in `\n` or `\u{1b}`.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_active(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// The start of a stranger's text, fit for the log.
pub(crate) fn excerpt(text: &str) -> String {
    printable(&text[..text.floor_char_boundary(128)])
}

/// Valid JSON, as the same value on one line and with no active character.
pub(super) fn json_line(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    // In valid JSON these three stand only between values, and other active ones only in strings.
    for character in json.chars().filter(|character| !matches!(character, '\t' | '\n' | '\r')) {
        if is_active(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                _ = write!(safe, "\\u{unit:04x}");
            }
        } else {
            safe.push(character);
        }
    }
    safe
}

/// The text of a CSV cell, before it is quoted. No two values give the same one.
///
/// Tabs and line breaks stay, any other active character is spelled out, and a `'` stands wherever
/// a spreadsheet would start a formula.
pub(crate) fn spreadsheet_cell(text: &str) -> String {
    // A spreadsheet that expects another delimiter than the comma takes no notice of our quotes.
    const ENDS_CELL: [char; 4] = [';', '\t', '\r', '\n'];
    let mut cell = String::with_capacity(text.len());
    for part in spell_out(text).split_inclusive(ENDS_CELL) {
        if is_formula(part.trim_end_matches(ENDS_CELL)) {
            cell.push('\'');
        }
        cell.push_str(part);
    }
    cell
}

fn spell_out(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for (place, character) in text.char_indices() {
        let rest = &text[place..];
        let stays = match character {
            '\t' | '\n' => true,
            // Alone, it would let the rest overwrite a terminal's line.
            '\r' => rest.starts_with("\r\n"),
            '\\' => !rest.starts_with("\\u{"),
            _ => !is_active(character),
        };
        if stays {
            safe.push(character);
        } else {
            safe.extend(character.escape_unicode());
        }
    }
    safe
}

/// One that has a `'` already gets another, so that a reader can always take one off.
fn is_formula(text: &str) -> bool {
    let is_number =
        text.ends_with(|last: char| last.is_ascii_digit()) && text.parse::<f64>().is_ok();
    let start = text.trim_start_matches(|it: char| it.is_whitespace() || it == '"' || it == '\'');
    !is_number && start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn active_characters_are_spelled_out() {
        for (text, shown) in [
            ("\x1b[2J", r"\u{1b}[2J"),
            ("\x1b]0;title\x07", r"\u{1b}]0;title\u{7}"),
            ("\u{9b}31m\x7f\0", r"\u{9b}31m\u{7f}\u{0}"),
            ("a\r\nb\tc", r"a\r\nb\tc"),
            ("\u{202e}exe.txt\u{2066}\u{2028}", r"\u{202e}exe.txt\u{2066}\u{2028}"),
            ("ro\u{200b}ot\u{e0041}", r"ro\u{200b}ot\u{e0041}"),
        ] {
            assert_eq!(printable(text), shown);
        }
    }

    #[test]
    fn ordinary_text_is_left_alone() {
        for text in [r"C:\Users\zoë", "東京 \"x\" 'y'", "می\u{200c}روم", "👩\u{200d}💻", ""]
        {
            assert_eq!(printable(text), text);
            assert_eq!(spreadsheet_cell(text), text);
        }
    }

    #[test]
    fn json_keeps_its_value_for_every_character() {
        let every: String = (char::MIN..='\u{10000}').chain('\u{e0000}'..='\u{e0080}').collect();
        let json = format!("[\r\n\t{}\n]", Value::from(every.as_str()));
        let line = json_line(&json);
        assert!(!line.contains(is_active));
        assert_eq!(serde_json::from_str::<[String; 1]>(&line).unwrap(), [every]);
    }

    #[test]
    fn a_formula_gets_an_apostrophe_and_a_number_does_not() {
        for formula in ["=1+1", "+A1", "-2+3", "@SUM(A1)", "  =1", "\"=1", "＝1", "-inf", "-"] {
            assert_eq!(spreadsheet_cell(formula), format!("'{formula}"));
        }
        for plain in ["-1", "+0.5", "-1.5e-3", "a=b", "a;b", "1;-2"] {
            assert_eq!(spreadsheet_cell(plain), plain);
        }
        assert_eq!(spreadsheet_cell("a;=1+1;b"), "a;'=1+1;b");
        assert_eq!(spreadsheet_cell("\t=1\n=2\r\n-3\r\n"), "\t'=1\n'=2\r\n-3\r\n");
    }

    #[test]
    fn no_two_values_give_the_same_cell() {
        for same in [r"cd C:\notepad\temp\run", "cd C:\notepad\temp\r\n", "'a'"] {
            assert_eq!(spreadsheet_cell(same), same);
        }
        for (text, cell) in
            [("a\rb\x1b", r"a\u{d}b\u{1b}"), (r"\u{1b}", r"\u{5c}u{1b}"), ("'=1", "''=1")]
        {
            assert_eq!(spreadsheet_cell(text), cell);
        }
    }
}
