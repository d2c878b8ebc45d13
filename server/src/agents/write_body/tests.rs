use serde_json::{Value, json};

use super::*;
use crate::agents::splitter::Splitter;

fn id(number: u128) -> QueryId {
    number.into()
}

/// Splits `body` whole and in pieces of several sizes, which must all agree.
fn split(capacity: usize, body: &[u8]) -> Option<Write> {
    let in_pieces = |size| {
        let mut splitter = Splitter::new(WriteBody::new(capacity));
        for piece in body.chunks(size) {
            splitter.feed(piece).ok()?;
            let body = splitter.sink();
            assert!(body.used + body.token.held() <= capacity + WORD_BYTES);
        }
        splitter.finish().ok()
    };
    let whole = in_pieces(usize::MAX);
    for size in [1, 7] {
        assert_eq!(in_pieces(size), whole);
    }
    whole
}

fn random_value(random: &mut fastrand::Rng, depth: u32) -> Value {
    let text = |random: &mut fastrand::Rng| {
        let characters = ['"', '\\', '{', '}', '[', ']', ',', ':', ' ', '\0', 'a', '🦀'];
        (0..random.u8(..6)).filter_map(|_| random.choice(characters)).collect::<String>()
    };
    let members = 0..random.u8(..4);
    match random.u8(..if depth == 0 { 2 } else { 4 }) {
        0 => random.u64(..).into(),
        1 => text(random).into(),
        2 => members.map(|_| random_value(random, depth - 1)).collect(),
        _ => members.map(|_| (text(random), random_value(random, depth - 1))).collect(),
    }
}

#[test]
fn it_finds_what_a_json_parser_finds() {
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..300 {
        let [rows, other_rows, message, extra] = [(); 4].map(|()| random_value(&mut random, 3));
        let [a, b] = [1, 2].map(|number| id(number).to_string());
        let body = json!({
            "queries": {&a: rows, "no id": extra, &b: other_rows},
            "extra": extra,
            "messages": {&b: message},
            "stats": {&a: extra, "node_key": "not this"},
            "node_key": "k\"ey",
        });
        let body = if round % 2 == 0 { format!("{body}") } else { format!("\u{feff}{body:#}\r\n") };

        let write = split(1 << 20, body.as_bytes()).unwrap();
        let parse = |json: &Vec<u8>| serde_json::from_slice::<Value>(json).unwrap();
        let rows_of = |number| write.entries[&id(number)].rows.as_ref().unwrap().as_ref().unwrap();
        assert_eq!((parse(rows_of(1)), parse(rows_of(2))), (rows, other_rows), "{body}");
        assert_eq!(write.entries[&id(2)].message.as_ref().map(parse), Some(message));
        assert_eq!((write.entries.len(), write.node_key.as_deref()), (2, Some("k\"ey")));
    }
}

#[test]
fn what_cannot_be_kept_costs_only_itself() {
    let string = |bytes: usize| format!("\"{}\"", "x".repeat(bytes - 2));
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let values = [string(201), string(120), string(81), nested(33), nested(32), "[{]}".into()];
    let members: Vec<_> =
        values.iter().zip(0..).map(|(value, at)| format!(r#""{}":{value}"#, id(at))).collect();
    let body = format!(r#"{{"queries":{{{}}},"node_key":"k"}}"#, members.join(","));

    let write = split(200, body.as_bytes()).unwrap();
    let rows: Vec<_> = write.entries.into_values().map(|entry| entry.rows.unwrap()).collect();
    let kept = |at: usize| Ok(values[at].clone().into_bytes());
    let too_large = Err(Dropped::TooLarge { bytes: 201, limit: 200 });
    assert_eq!(
        rows,
        [too_large, kept(1), Err(Dropped::NoRoom), Err(Dropped::TooDeep), kept(4), kept(5)]
    );
    assert_eq!(write.node_key.unwrap(), "k");
}

#[test]
fn the_number_of_entries_is_bounded() {
    let statuses: Value = (0..1_001).map(|number| (id(number).to_string(), 0)).collect();
    let write = split(0, json!({ "statuses": statuses }).to_string().as_bytes()).unwrap();
    assert_eq!(write.entries.len(), limits::RESULTS_PER_WRITE);
}

#[test]
fn a_body_that_is_not_one_whole_object_is_refused() {
    let whole = format!(r#"{{"queries":{{"{}":[{{"a":"}}"}}]}},"node_key":"k"}}"#, id(1));
    assert!(split(100, whole.as_bytes()).is_some());
    let cut_short = (0..whole.len()).map(|length| &whole[..length]);
    for body in cut_short.chain(["[]", "x{}", "{}x", "{}{}", "{x}", "{[]}", r#"{"a":1]"#, "null"]) {
        assert_eq!(split(100, body.as_bytes()), None, "{body}");
    }
}

#[test]
fn no_bytes_make_it_panic() {
    let mut random = fastrand::Rng::with_seed(2);
    let name = format!(r#""{}":"#, id(1));
    let words = ["{", "{", "}", "[", "]", ",", ":", "\"", "\\", " ", r#""queries":{"#, &name];
    let accepted = (0..20_000).filter(|_| {
        let body: String = (0..random.u8(..12)).filter_map(|_| random.choice(words)).collect();
        split(4, format!("{{{body}}}").as_bytes()).is_some()
    });
    assert!((1..20_000).contains(&accepted.count()));
}
