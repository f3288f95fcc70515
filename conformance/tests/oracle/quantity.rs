//! `Quantity` against `resource.ParseQuantity`: what is valid, its values, and its order.

use std::process::Command;

use fastrand::Rng;
use kinformer_conformance::go_command;
use kinformer_watch::Quantity;

use crate::oracle::{Oracle, pick};

const SUFFIXES: &str =
    " n u m k M G T P E Ki Mi Gi Ti Pi Ei e0 e3 E-2 e+19 e-12 e40 K ki e i e1.5 .1 -1";

#[test]
#[ignore = "needs Go: run conformance/run"]
fn quantities_agree_with_apimachinery() {
    let outcomes = [
        "invalid",
        "Less",
        "Equal",
        "Greater",
        "-9223372036854775808",
    ];
    let program = Command::new(go_command("quantity"));
    Oracle::run_program(program, &outcomes, |oracle, rng| {
        let texts: Vec<_> = (0..8).map(|_| generate(rng)).collect();
        let (theirs, mut last) = (oracle.ask(&texts), Quantity::default());
        let ours = texts.iter().zip(&theirs).map(|(text, theirs)| {
            let Ok(q) = text.parse::<Quantity>() else {
                return "invalid".to_owned();
            };
            let order = q.cmp(&std::mem::replace(&mut last, q));
            // The intended difference: Go's float is approximate, and ours is the nearest.
            let is_near = |float: f64| (float - q.as_f64()).abs() <= float.abs() * 1e-15;
            let float = theirs
                .rsplit(' ')
                .next()
                .filter(|f| f.parse().is_ok_and(is_near));
            let float = float.map_or(q.as_f64().to_string(), String::from);
            format!("{} {} {order:?} {float}", q.value(), q.milli_value())
        });
        oracle.compare(&texts, &ours.collect::<Vec<_>>(), &theirs);
    });
}

/// It always has a digit, since only Go takes a text without one.
fn generate(rng: &mut Rng) -> String {
    let mut text = pick(rng, &["", "", "-", "+"]).to_owned();
    let alphabet = pick(rng, &["0123456789", "01", "9", "0"]).as_bytes();
    let length = pick(rng, &[1, 1, 2, 4, 10, 19, 20, 29, 35]);
    let point = rng.usize(..=2 * length);
    for at in 0..=length {
        text.extend((at == point).then_some('.'));
        text.extend((at < length).then(|| char::from(pick(rng, alphabet))));
    }
    text + pick(rng, &SUFFIXES.split(' ').collect::<Vec<_>>())
}
