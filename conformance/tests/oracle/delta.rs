//! `DeltaFifo` against `DeltaFIFO` with a store as its `KnownObjects`.

use std::collections::HashMap;

use fastrand::Rng;
use kinformer_queue::{Delta, DeltaFifo};
use kinformer_watch::Sink;
use serde_json::value::RawValue;

use crate::history::{FifoStep, History, Write, brief, now};
use crate::oracle::{Oracle, join};

#[test]
#[ignore = "needs Go: run conformance/run"]
fn delta_fifo_agrees_with_client_go() {
    let outcomes = [
        "Added",
        "Updated",
        "Replaced",
        "Sync",
        "Deleted",
        "Tombstone",
        "true",
        "false",
    ];
    Oracle::run("delta", &outcomes, |oracle, rng| {
        let steps = generate(rng);
        let theirs = split_recreations(&oracle.ask(&steps));
        oracle.compare(&steps, &ours(&steps), &theirs);
    });
}

fn generate(rng: &mut Rng) -> Vec<FifoStep> {
    let mut history = History::new(rng.u32(1..=2), false);
    let mut steps = vec![FifoStep::HasSynced, FifoStep::Write(history.list(rng))];
    let skip = |write| FifoStep::Skip { write: Some(write) };
    for _ in 0..rng.u8(..60) {
        steps.push(match rng.u8(..20) {
            0 => FifoStep::Resync,
            1 => skip(history.late_delete(rng)),
            2..=3 => FifoStep::HasSynced,
            4..=9 => FifoStep::Pop,
            _ => match history.next(rng) {
                bookmark @ Write::Bookmark { .. } => skip(bookmark),
                write => FifoStep::Write(write),
            },
        });
    }
    steps.extend([(); 7].map(|()| FifoStep::Pop));
    steps
}

fn ours(steps: &[FifoStep]) -> Vec<String> {
    let (mut sink, mut fifo) = DeltaFifo::new();
    let answer = |step: &FifoStep| {
        match step {
            FifoStep::HasSynced => return fifo.has_synced().to_string(),
            FifoStep::Pop => return join(now(fifo.pop()).iter().flatten().map(describe), ", "),
            FifoStep::Write(write) | FifoStep::Skip { write: Some(write) } => {
                sink.push(write.change());
            }
            FifoStep::Resync | FifoStep::Skip { write: None } => fifo.handle().resync(),
        }
        String::new()
    };
    steps.iter().map(answer).collect()
}

fn describe(delta: &Delta<Box<RawValue>>) -> String {
    let (kind, object) = match delta {
        Delta::Added(object) => ("Added", object),
        Delta::Updated(object) => ("Updated", object),
        Delta::Replaced(object) => ("Replaced", object),
        Delta::Sync(object) => ("Sync", object),
        Delta::Deleted { object, tombstone } if *tombstone => ("Tombstone", object),
        Delta::Deleted { object, .. } => ("Deleted", object),
        Delta::Undecodable(undecodable) => panic!("{undecodable}"),
    };
    format!("{kind} {}", brief(object))
}

/// The intended difference: a new uid under a known name is a tombstone, then an add.
fn split_recreations(answers: &[String]) -> Vec<String> {
    let mut held = HashMap::new();
    let mut rewritten = Vec::new();
    for answer in answers {
        let mut deltas = Vec::new();
        for delta in answer.split(", ") {
            let Some((mut kind, object)) = delta.split_once(' ') else {
                deltas.push(delta.to_owned());
                continue;
            };
            let key = object.split(':').next();
            if matches!(kind, "Deleted" | "Tombstone") {
                held.remove(&key);
            } else if let Some(old) = held.insert(key, object)
                && old.split('@').next() != object.split('@').next()
            {
                deltas.push(format!("Tombstone {old}"));
                kind = if kind == "Updated" { "Added" } else { kind };
            }
            deltas.push(format!("{kind} {object}"));
        }
        rewritten.push(deltas.join(", "));
    }
    rewritten
}
