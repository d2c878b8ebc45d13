//! Writing a statement's arguments into its text, for a read that cannot be prepared.

use crate::{List, Value};

/// Puts a literal in place of each of `$1`, `$2` and so on.
///
/// Only integers are written in, so nothing needs escaping. A parameter of any other type stays
/// unbound, and the server refuses the statement.
pub(super) fn arguments(text: &str, arguments: &[Value]) -> String {
    let mut pieces = text.split('$');
    let mut inlined = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let digits = piece.bytes().take_while(u8::is_ascii_digit).count();
        let (number, rest) = piece.split_at(digits);
        match numbered(arguments, number).and_then(literal) {
            Some(literal) => inlined.extend([&*literal, rest]),
            None => inlined.extend(["$", piece]),
        }
    }
    inlined
}

fn numbered<'a>(arguments: &'a [Value], number: &str) -> Option<&'a Value> {
    let number: usize = number.parse().ok()?;
    arguments.get(number.checked_sub(1)?)
}

fn literal(argument: &Value) -> Option<String> {
    match argument {
        Value::Int(int) => Some(format!("'{int}'::bigint")),
        Value::List(List::Ints(ints)) => {
            let ints: Vec<_> = ints.iter().map(i64::to_string).collect();
            Some(format!("'{{{}}}'::bigint[]", ints.join(",")))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_number_is_read_whole() {
        let values: Vec<_> = (1..=10).map(|number| Value::Int(-number)).collect();
        assert_eq!(
            arguments("$1 + $10 + $1", &values),
            "'-1'::bigint + '-10'::bigint + '-1'::bigint"
        );
    }

    #[test]
    fn only_integers_are_written_in() {
        let values = [Value::List(List::Ints(vec![1, 2])), Value::Text(Some("'".into()))];
        assert_eq!(arguments("$1 $2 $3 $0 $", &values), "'{1,2}'::bigint[] $2 $3 $0 $");
    }
}
