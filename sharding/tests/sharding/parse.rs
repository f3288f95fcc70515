use kinformer_sharding::{ErrorKind, ShardSelector};

use crate::{END, selector};

const HALF: &str = "shardRange(object.metadata.uid, '0x0000000000000000', '0x8000000000000000')";

#[test]
fn spacing_and_quotes_are_normalised_and_order_is_kept() {
    let text =
        "\n shardRange ( object.metadata.uid,\"0xc000000000000000\",\t'0x10000000000000000' )||";
    assert_eq!(
        format!("{text}{HALF} ")
            .parse::<ShardSelector>()
            .unwrap()
            .to_string(),
        format!(
            "shardRange(object.metadata.uid, '0xc000000000000000', '0x10000000000000000') || {HALF}"
        ),
    );
}

#[test]
fn an_error_gives_the_position_and_the_fix() {
    let low = |bound| HALF.replace("'0x0000000000000000'", bound);
    for (text, position, advice) in [
        (String::new(), 0, "expected `shardRange("),
        (low("'0x0'"), 32, "did you mean '0x0000000000000000'?"),
        (
            low("'0x00000000000000FF'"),
            32,
            "did you mean '0x00000000000000ff'?",
        ),
        (
            low("'00000000000000ff'"),
            32,
            "did you mean '0x00000000000000ff'?",
        ),
        (
            low("'0x+00000000000000f'"),
            32,
            "did you mean '0x000000000000000f'?",
        ),
        (
            low("'0x00000000000000001'"),
            32,
            "did you mean '0x0000000000000001'?",
        ),
        (low("'0x10000000000000001'"), 32, "to '0x10000000000000000'"),
        (low("'0x'"), 32, "not a hex number"),
        (low("0x0000000000000000"), 32, "in quotes"),
        (low("\"0x0000000000000000"), 32, "closing \" is missing"),
        (low("'0x8000000000000000'"), 32, "must be less than"),
        (HALF.replace("uid", "name"), 11, "`object.metadata.uid` or"),
        (format!("{HALF} && {HALF}"), 76, "expected `||`"),
        (format!("{HALF} ||"), 78, "found the end"),
        (
            format!("{HALF} || {}", HALF.replace("uid", "namespace")),
            90,
            "as the first does",
        ),
    ] {
        let error = text.parse::<ShardSelector>().unwrap_err();
        assert_eq!(
            (error.kind(), error.position()),
            (ErrorKind::Syntax, Some(position)),
            "{text}"
        );
        assert!(error.to_string().contains(advice), "{text}: {error}");
    }
}

#[test]
fn a_selector_holds_at_most_1000_ranges() {
    let text = format!("{} || {HALF}", selector(&[(0, END); 1000]));
    let error = text.parse::<ShardSelector>().unwrap_err();
    assert!(
        error.to_string().contains("more than 1000 ranges"),
        "{error}"
    );
}

#[test]
fn damaged_text_round_trips_or_gives_a_short_printable_error() {
    let mut rng = fastrand::Rng::with_seed(1);
    let alphabet: Vec<char> = "'\"(),|.0fFx \n\u{1b}é🦀".chars().collect();
    for _ in 0..20_000 {
        let mut chars: Vec<char> = format!("{HALF} || {HALF}").chars().collect();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..chars.len());
            let new = rng.bool().then(|| alphabet[rng.usize(..alphabet.len())]);
            chars.splice(at..at + rng.usize(..2), new);
        }
        let text = String::from_iter(chars);
        match text.parse::<ShardSelector>() {
            Ok(parsed) => assert_eq!(parsed.to_string().parse(), Ok(parsed)),
            Err(error) => {
                let message = error.to_string();
                assert!(text.is_char_boundary(error.position().unwrap()));
                assert!(
                    message.len() < 250 && !message.contains(char::is_control),
                    "{message}"
                );
            }
        }
    }
}
