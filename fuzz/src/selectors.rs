//! The shard, label and field selector parsers.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use kinformer_sharding::ShardSelector;
use kinformer_watch::{FieldSelector, LabelSelector, Labels};

use crate::assert_printable;

/// A selector prints as text that parses back to it, and selects what its text says.
pub fn selectors(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    round_trip::<FieldSelector>(&text);
    if let Some(selector) = round_trip::<LabelSelector>(&text) {
        check_labels(&selector, &text);
    }
    if let Some(selector) = round_trip::<ShardSelector>(&text) {
        check_shard(&selector, &text);
    }
}

fn round_trip<T>(text: &str) -> Option<T>
where
    T: FromStr<Err: Display> + Display + Debug + PartialEq,
{
    let selector: T = text.parse().inspect_err(assert_printable).ok()?;
    let printed = selector.to_string();
    assert_eq!(
        printed.parse().ok().as_ref(),
        Some(&selector),
        "{printed:?}"
    );
    Some(selector)
}

/// The whole holds exactly when each requirement does, so sorting and merging lost none.
fn check_labels(selector: &LabelSelector, text: &str) {
    let mut in_set = false;
    let requirements: Vec<LabelSelector> = text
        .split(|c| {
            in_set = c == '(' || in_set && c != ')';
            c == ',' && !in_set
        })
        .map(|part| part.parse().expect("a part of a valid selector is valid"))
        .collect();
    let words = text.split(|c: char| c.is_whitespace() || "=!(),<>".contains(c));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    for stride in 1..4 {
        let pairs = words.iter().zip(words.iter().skip(stride)).step_by(stride);
        let labels = Labels::from_iter(pairs);
        let each = requirements.iter().all(|part| part.matches(&labels));
        assert_eq!(selector.matches(&labels), each, "on {labels:?}");
    }
}

/// The selector holds exactly the hashes between the quoted numbers, tried at every edge.
fn check_shard(selector: &ShardSelector, text: &str) {
    let quoted = text.split(['\'', '"']).skip(1).step_by(2);
    let bounds: Vec<u128> = quoted
        .map(|bound| u128::from_str_radix(&bound[2..], 16).expect("a bound is hex"))
        .collect();
    let mut covers_all = true;
    for edge in bounds.iter().chain(&[0, 1 << 64]) {
        let hashes = [edge.wrapping_sub(1), *edge].map(u64::try_from);
        for hash in hashes.into_iter().flatten() {
            let holds = |range: &[u128]| (range[0]..range[1]).contains(&hash.into());
            let inside = bounds.chunks(2).any(holds);
            assert_eq!(selector.contains(hash), inside, "at {hash:#x}");
            covers_all &= inside;
        }
    }
    let coverage = ShardSelector::check_coverage(std::slice::from_ref(selector));
    assert!(covers_all || coverage.is_err(), "a gap went unseen");
}
