//! What the runner shares with the transports of the operator's processes, during one run.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio::time::Instant;

use super::Scenario;
use super::baseline::Baseline;
use super::report::{FailureKind, Problem, without_panic};
use super::schedule::{Point, RequestFault, Schedule};
use super::snapshot::Name;
use super::story::Story;
use crate::Server;
use crate::options::Write;
use crate::storage::Address;

pub(super) struct RunContext {
    pub(super) scenario: Arc<Scenario>,
    pub(super) schedule: Schedule,
    /// Whether the operator is watched for the whole patience after each fault.
    pub(super) is_thorough: bool,
    /// `None` in the first run.
    pub(super) baseline: Option<Arc<Baseline>>,
    /// When the run began, in virtual time.
    pub(super) origin: Instant,
    notes: Mutex<Notes>,
}

#[derive(Default)]
pub(super) struct Notes {
    pub(super) step: usize,
    pub(super) story: Story,
    pub(super) problem: Option<Problem>,
    /// The faults of this step that have yet to meet their request.
    pub(super) armed: Vec<(RequestFault, Point)>,
    /// How many faults have met their request in this run.
    pub(super) faults_met: usize,
    /// The operator's requests in this step.
    pub(super) requests: Vec<Sent>,
    pub(super) watched: BTreeSet<String>,
    /// The longest duration of a Lease that the operator has written.
    pub(super) lease: Option<Duration>,
    /// The late resources, and after how many requests of this step they are on time again.
    pub(super) late: Option<(Vec<String>, usize)>,
    /// When the window began, and how often each request has come in it.
    pub(super) repeats: (Duration, HashMap<String, usize>),
    processes: Vec<Arc<Liveness>>,
}

/// A request of the operator's that can meet a fault: a write, a get or a list.
pub(super) struct Sent {
    /// Its verb, and any subresource.
    pub(super) action: (&'static str, String),
    pub(super) object: Name,
    /// Whether it names the version of an object that exists, and so can meet a conflict.
    pub(super) is_conditional: bool,
}

/// Whether a process is alive.
pub(super) struct Liveness {
    /// From 1, in order of start.
    pub(super) number: usize,
    has_ended: watch::Sender<bool>,
}

impl RunContext {
    pub(super) fn new(
        scenario: &Arc<Scenario>,
        schedule: &Schedule,
        baseline: Option<&Arc<Baseline>>,
    ) -> Self {
        Self {
            scenario: Arc::clone(scenario),
            schedule: schedule.clone(),
            is_thorough: false,
            baseline: baseline.cloned(),
            // A runtime's clock starts at the real time, and cannot be put back.
            origin: Instant::from_std(std::time::Instant::now() + Duration::from_hours(1)),
            notes: Mutex::default(),
        }
    }

    /// The baseline that this run must match. An undisturbed run need match none, and uses the baseline
    /// only to end a step sooner.
    pub(super) fn baseline_to_match(&self) -> Option<&Baseline> {
        (self.baseline.as_deref()).filter(|_| !self.schedule.faults.is_empty())
    }

    pub(super) fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock()
    }

    pub(super) fn tell(&self, now: Instant, text: impl Display) {
        let notes = &mut *self.notes();
        notes.story.add(notes.step, now - self.origin, text);
    }

    pub(super) fn register_process(&self) -> Arc<Liveness> {
        let processes = &mut self.notes().processes;
        let liveness = Arc::new(Liveness {
            number: processes.len() + 1,
            has_ended: watch::Sender::new(false),
        });
        processes.push(Arc::clone(&liveness));
        liveness
    }

    /// Ends the run, unless it has already failed.
    pub(super) fn fail(&self, problem: Problem) {
        let mut notes = self.notes();
        notes.problem.get_or_insert(problem);
        notes.processes.iter().for_each(|liveness| liveness.end());
    }

    pub(super) fn check_invariants(&self, server: &Server) {
        for (name, holds) in &self.scenario.invariants {
            let outcome = without_panic(|| holds(server));
            if let Err(why) = outcome.unwrap_or_else(|panic| Err(Some(panic))) {
                let why = why.map(|why| format!(": {why}")).unwrap_or_default();
                let text = format!("the invariant {name:?} does not hold{why}");
                self.fail(Problem::new(FailureKind::Invariant, text));
            }
        }
    }

    /// Gives an object a new version, and leaves its content.
    pub(super) fn write_as_another(&self, server: &Server, address: &Address) {
        let mut state = server.state();
        if let Some((resource, object)) = state.stored(address) {
            let write = Write::direct(&resource, &object.namespace, "another");
            state.put(&write, object.value(&resource));
            let (resource, key) = address;
            self.tell(
                Instant::now(),
                format_args!("another writer touches {resource} {key}"),
            );
        }
    }

    /// Ends the delay of the late watches. Returns whether there were any.
    pub(super) fn release_watches(&self, server: &Server, now: Instant) -> bool {
        let Some((resources, _)) = self.notes().late.take() else {
            return false;
        };
        for resource in &resources {
            server.set_watch_delay(resource, Duration::ZERO);
        }
        self.tell(now, "the watches are on time again");
        true
    }
}

impl Liveness {
    pub(super) fn end(&self) {
        self.has_ended.send_replace(true);
    }

    pub(super) fn has_ended(&self) -> bool {
        *self.has_ended.borrow()
    }

    pub(super) async fn ended(&self) {
        // The sender is ours, so it outlives the wait.
        drop(self.has_ended.subscribe().wait_for(|ended| *ended).await);
    }
}

impl Sent {
    pub(super) fn is_write(&self) -> bool {
        !matches!(self.action.0, "get" | "list")
    }

    /// Such as `patch websites.example.com/status default/hello`.
    pub(super) fn label(&self, baseline: Option<&Baseline>) -> String {
        let ((verb, subresource), Name { resource, key }) = (&self.action, &self.object);
        let key = baseline.map_or(key.as_str(), |known| known.paths.key(resource, key));
        let slash = if subresource.is_empty() { "" } else { "/" };
        format!("{verb} {resource}{slash}{subresource} {key}")
            .trim_end()
            .into()
    }
}
