//! `LabelSelector` against `labels.Parse`: what is valid, what matches, and what prints.

use std::collections::BTreeMap;

use fastrand::Rng;
use kinformer_watch::{LabelSelector, Labels};
use serde::Serialize;

use crate::oracle::{Oracle, join, pick};

const KEYS: &[&str] = &["a", "b", "in", "notin", "x.io/a", "A_b-c.9"];
const VALUES: &[&str] = &[
    "",
    "a",
    "in",
    "notin",
    "0",
    "7",
    "007",
    "10",
    "9223372036854775807",
];
/// Invalid as keys or as values, or just inside the rules.
const ODD_WORDS: &[&str] = &[
    "-1",
    "+7",
    "1_0",
    "0x7",
    "1e1",
    "9223372036854775808",
    "_a",
    "a.",
    "/a",
    "a/",
    "a/b/c",
    "X.io/a",
    "x_y/a",
    "x..io/a",
    "x-.io/a",
    "1/1",
    "é",
    "٣",
    "a*",
    "\"a\"",
    "\u{a0}",
    "\u{b}",
];
const SYMBOLS: &[&str] = &["=", "==", "!=", "!", "<", ">", "(", ")", ",", "in", "notin"];
const SPACES: &[&str] = &["", "", "", "", " ", " ", "  ", "\t", "\r\n"];

#[derive(Clone, Debug, Serialize)]
struct Step {
    text: String,
    labels: Vec<BTreeMap<&'static str, String>>,
}

#[test]
#[ignore = "needs Go: run conformance/run"]
fn label_selectors_agree_with_client_go() {
    let outcomes = ["invalid", "true false", " in (", " notin (", "!=", ">", "<"];
    Oracle::run("selector", &outcomes, |oracle, rng| {
        let mut steps: Vec<_> = (0..8).map(|_| generate(rng)).collect();
        // What kinformer prints is what the server gets, so Go must read that the same way.
        let printed = steps
            .clone()
            .into_iter()
            .filter_map(|Step { text, labels }| {
                let text = text.parse::<LabelSelector>().ok()?.to_string();
                Some(Step { text, labels })
            });
        steps.extend(printed);

        let theirs: Vec<_> = oracle.ask(&steps).into_iter().map(reprint).collect();
        oracle.compare(&steps, &steps.iter().map(ours).collect::<Vec<_>>(), &theirs);
    });
}

fn ours(step: &Step) -> String {
    let Ok(selector) = step.text.parse::<LabelSelector>() else {
        return "invalid".to_owned();
    };
    let matches = step.labels.iter().map(|set| {
        selector.matches(&Labels::from_iter(
            set.iter().map(|(k, v)| (*k, v.as_str())),
        ))
    });
    format!("[{}] {selector}", join(matches, " "))
}

/// The intended difference: kinformer prints one normal form. Go's text must reduce to it.
fn reprint(answer: String) -> String {
    match answer
        .split_once("] ")
        .map(|(matches, text)| (matches, text.parse::<LabelSelector>()))
    {
        Some((matches, Ok(selector))) => format!("{matches}] {selector}"),
        _ => answer,
    }
}

/// A selector by the grammar, which is then damaged half of the time.
fn generate(rng: &mut Rng) -> Step {
    let requirements: Vec<_> = (0..pick(rng, &[0, 1, 1, 1, 2, 3]))
        .map(|_| requirement(rng))
        .collect();
    let mut tokens = requirements.join(&",".to_owned());
    for _ in 0..pick(rng, &[0, 0, 0, 1, 1, 3]) {
        let at = rng.usize(..=tokens.len());
        let token = match rng.u8(..4) {
            0 => word(rng, VALUES),
            _ => pick(rng, SYMBOLS).to_owned(),
        };
        let removed = rng.usize(..=1).min(tokens.len() - at);
        tokens.splice(at..at + removed, (rng.u8(..4) > 0).then_some(token));
    }
    let mut text = pick(rng, SPACES).to_owned();
    text.extend(
        tokens
            .iter()
            .flat_map(|token| [&**token, pick(rng, SPACES)]),
    );

    let mut set = |_| {
        let mut keys = KEYS.to_vec();
        keys.retain(|_| rng.bool());
        keys.iter().map(|key| (*key, word(rng, VALUES))).collect()
    };
    let labels = [0; 4].map(&mut set).into();
    Step { text, labels }
}

fn requirement(rng: &mut Rng) -> Vec<String> {
    let key = word(rng, KEYS);
    match pick(rng, &["", "!", "=", "==", "!=", "<", ">", " in", " notin"]) {
        "" => vec![key],
        "!" => vec!["!".into(), key],
        operator @ (" in" | " notin") => {
            let values: Vec<_> = (0..rng.u8(..5)).map(|_| vec![word(rng, VALUES)]).collect();
            let head = vec![key, operator.into(), "(".into()];
            [head, values.join(&",".to_owned()), vec![")".into()]].concat()
        }
        operator => vec![key, operator.into(), word(rng, VALUES)],
    }
}

fn word(rng: &mut Rng, usual: &[&str]) -> String {
    match rng.u8(..40) {
        0..=2 => pick(rng, ODD_WORDS).to_owned(),
        3 => "n".repeat(rng.usize(62..=64)),
        4 => "p".repeat(pick(rng, &[63, 64, 253, 254])) + "/a",
        _ => pick(rng, usual).to_owned(),
    }
}
