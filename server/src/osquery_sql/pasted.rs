//! The characters that a web page or a word processor puts in place of SQL's own.

use super::{Token, tokens};

/// Finds the first that stands outside strings, quoted names and comments. SQLite would take it
/// for part of a name, and every node would fail.
pub(crate) fn check_pasted(sql: &str) -> Result<(), String> {
    for token in tokens(sql) {
        let Token::Word(word) = token else { continue };
        for (place, character) in word.char_indices() {
            let Some((kind, remedy)) = describe(character) else { continue };
            let before = &sql[..word.as_ptr().addr() - sql.as_ptr().addr() + place];
            let line = before.matches('\n').count() + 1;
            let column = before.chars().rev().take_while(|&it| it != '\n').count() + 1;
            let code = u32::from(character);
            return Err(format!(
                "the SQL has {kind} (U+{code:04X}) at line {line}, column {column}: {remedy}"
            ));
        }
    }
    Ok(())
}

fn describe(character: char) -> Option<(&'static str, &'static str)> {
    Some(match character {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a no-break space", "type a plain space"),
        _ if character.is_whitespace() => ("an unusual space", "type a plain space"),
        '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' => {
            ("an invisible character", "delete it")
        }
        '‘'..='‟' | '«' | '»' | '´' | '′' | '″' => ("a curly quote", "type ' or \""),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => ("a dash", "type - or --"),
        '≠' | '≤' | '≥' | '×' | '…' | '（'..='／' | '：'..='＞' | '＂' | '＇' => {
            ("a typeset sign", "type it in ASCII")
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_in_code_is_named_with_its_place() {
        for (sql, cause) in [
            ("SELECT\u{a0}1", "a no-break space (U+00A0) at line 1, column 7"),
            ("-- é\nSELECT 'é' = ‘a’", "a curly quote (U+2018) at line 2, column 14"),
            ("SELECT 1 – note", "a dash (U+2013) at line 1, column 10"),
            ("SELECT 1\u{200b}", "an invisible character (U+200B) at line 1, column 9"),
            ("SELECT\u{3000}1", "an unusual space"),
            ("SELECT a，b", "a typeset sign"),
        ] {
            assert!(check_pasted(sql).unwrap_err().contains(cause), "{sql}");
        }
    }

    #[test]
    fn strings_names_and_comments_may_hold_anything() {
        let sql = "\u{feff}SELECT 'a\u{a0}’', 1 AS \"–\", 2 AS [“], größe /* \u{a0} */ -- it’s";
        assert_eq!(check_pasted(sql), Ok(()));
    }
}
