//! `ResourceVersion::compare` against `CompareResourceVersion`.

use fastrand::Rng;
use kinformer_watch::ResourceVersion;
use serde::Serialize;

use crate::oracle::{Oracle, pick};

#[derive(Debug, Serialize)]
struct Step {
    version: String,
    other: String,
}

#[test]
#[ignore = "needs Go: run conformance/run"]
fn versions_compare_as_in_client_go() {
    let outcomes = ["Less", "Equal", "Greater", "invalid"];
    Oracle::run("version", &outcomes, |oracle, rng| {
        let steps: Vec<_> = (0..10).map(|_| generate(rng)).collect();
        let ours = steps.iter().map(|Step { version, other }| {
            let order = ResourceVersion::from(&**version).compare(&(&**other).into());
            order.map_or("invalid".to_owned(), |order| format!("{order:?}"))
        });
        let theirs = oracle.ask(&steps);
        oracle.compare(&steps, &ours.collect::<Vec<_>>(), &theirs);
    });
}

/// Two versions a few edits apart, with lengths around those at which integers overflow.
fn generate(rng: &mut Rng) -> Step {
    let length = pick(rng, &[0, 1, 2, 3, 10, 19, 20, 23, 39, 60]);
    let digits: Vec<_> = (0..length).map(|_| rng.digit(10)).collect();
    let mut edited = || {
        let mut text = digits.clone();
        for _ in 0..rng.u8(..3) {
            let new = match rng.u8(..8) {
                0 => rng.choice("+-. a/:٣\0".chars().collect::<Vec<_>>()),
                1..=2 => None,
                _ => Some(rng.digit(10)),
            };
            let at = rng.usize(..=text.len());
            text.splice(at..text.len().min(at + rng.usize(..=1)), new);
        }
        String::from_iter(text)
    };
    Step {
        version: edited(),
        other: edited(),
    }
}
