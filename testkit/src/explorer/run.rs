//! One run of a schedule, and what came of it.

use std::collections::BTreeSet;
use std::mem;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use super::baseline::Past;
use super::context::{RunContext, Sent};
use super::report::Problem;
use super::runner;
use super::snapshot::{Name, Snapshot, StepEffect};
use super::story::Story;

/// The limit on one run in real time. Virtual time stands still while any task is busy.
const REAL_LIMIT: Duration = Duration::from_secs(120);

/// What came of a schedule.
#[derive(Default)]
pub(super) struct Run {
    /// Why it ended before its last step did.
    pub(super) halt: Option<Halt>,
    /// One for the operator's start, and one for each step that was taken.
    pub(super) results: Vec<StepResult>,
    pub(super) story: Story,
    pub(super) past: Past,
    /// The state outside the cluster before the operator started.
    pub(super) outside: Value,
    pub(super) watched: BTreeSet<String>,
    pub(super) lease: Option<Duration>,
    /// Every value that a Secret has had, in each form in which a failure could show it.
    pub(super) secrets: BTreeSet<String>,
    /// How many faults met their request.
    pub(super) faults_met: usize,
}

pub(super) enum Halt {
    Failed(Problem),
    /// A step did not do what it does undisturbed, so there is nothing to compare with.
    Skipped,
}

/// What a step led to.
#[derive(Default)]
pub(super) struct StepResult {
    pub(super) effect: StepEffect,
    pub(super) snapshot: Snapshot,
    /// Every creation so far.
    pub(super) created: Vec<Name>,
    pub(super) changed: BTreeSet<String>,
    pub(super) requests: Vec<Sent>,
    /// The longest wait for a change.
    pub(super) pause: Duration,
}

/// Makes the run on a thread of its own, which gives it its own random numbers and lets it be abandoned.
pub(super) fn execute(context: RunContext) -> Run {
    let (context, (done, ended)) = (Arc::new(context), mpsc::channel());
    let shared = Arc::clone(&context);
    thread::spawn(move || _ = done.send(runner::execute(&shared)));
    let mut run = ended.recv_timeout(REAL_LIMIT).unwrap_or_else(|error| {
        let problem = match error {
            mpsc::RecvTimeoutError::Disconnected => {
                Problem::mistake("the function for `outside` panicked")
            }
            mpsc::RecvTimeoutError::Timeout => Problem::unsettled(format!(
                "it kept its thread busy for {REAL_LIMIT:?} of real time"
            )),
        };
        context.fail(problem.clone());
        Run {
            halt: Some(problem.into()),
            ..Run::default()
        }
    });
    let mut notes = context.notes();
    run.story = mem::take(&mut notes.story);
    run.watched = mem::take(&mut notes.watched);
    run.lease = notes.lease;
    run.faults_met = notes.faults_met;
    run
}

impl From<Problem> for Halt {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}
