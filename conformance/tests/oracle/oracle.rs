//! Talks to the Go program, and reports the first step at which it disagrees.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use fastrand::Rng;
use kinformer_conformance::go_command;
use serde::Serialize;

const SEQUENCES: u64 = 10_000;

pub(crate) struct Oracle {
    child: Child,
    answers: BufReader<ChildStdout>,
    seed: u64,
    unseen: BTreeSet<&'static str>,
}

impl Oracle {
    /// [`run_program`](Self::run_program) for a subject of `cmd/oracle`.
    pub(crate) fn run(
        subject: &str,
        outcomes: &[&'static str],
        sequence: impl FnMut(&mut Self, &mut Rng),
    ) {
        let mut command = Command::new(go_command("oracle"));
        command.arg(subject);
        Self::run_program(command, outcomes, sequence);
    }

    /// Calls `sequence` once for each seed. Each of `outcomes` must be part of some answer, so
    /// that a generator which no longer reaches a case fails the test.
    pub(crate) fn run_program(
        mut command: Command,
        outcomes: &[&'static str],
        mut sequence: impl FnMut(&mut Self, &mut Rng),
    ) {
        command.stdin(Stdio::piped());
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut oracle = Self {
            answers: BufReader::new(child.stdout.take().unwrap()),
            child,
            seed: 0,
            unseen: outcomes.iter().copied().collect(),
        };
        for seed in 0..SEQUENCES {
            oracle.seed = seed;
            sequence(&mut oracle, &mut Rng::with_seed(seed));
        }
        assert!(oracle.unseen.is_empty(), "never seen: {:?}", oracle.unseen);
    }

    /// client-go's answer to each step.
    pub(crate) fn ask(&mut self, steps: &[impl Serialize]) -> Vec<String> {
        let mut line = serde_json::to_string(steps).unwrap() + "\n";
        let input = self.child.stdin.as_mut().unwrap();
        input.write_all(line.as_bytes()).unwrap();
        line.clear();
        self.answers.read_line(&mut line).unwrap();
        let answers: Vec<_> = serde_json::from_str(&line).expect("the oracle failed");
        assert_eq!(answers.len(), steps.len());
        answers
    }

    pub(crate) fn compare(&mut self, steps: &[impl Debug], ours: &[String], theirs: &[String]) {
        assert_eq!(ours.len(), theirs.len());
        for (at, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
            assert!(
                ours == theirs,
                "seed {}, step {at}:\nkinformer: {ours}\nclient-go: {theirs}\nafter\n{}",
                self.seed,
                join(steps[..=at].iter().map(|step| format!("{step:?}")), "\n"),
            );
            self.unseen.retain(|outcome| !ours.contains(outcome));
        }
    }
}

impl Drop for Oracle {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.child.wait();
    }
}

pub(crate) fn join(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(separator)
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
