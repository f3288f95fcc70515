//! The transport between an operator's process and the server. It notes what the operator does, brings
//! about the faults at its writes, and checks the invariants after each.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::future::pending;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use kinformer_client::{Body, ResponseFuture, Transport};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Scenario;
use super::baseline::Baseline;
use super::outcome::{FailureKind, Problem};
use super::schedule::{Mishap, Point};
use super::story::Story;
use super::world::{LEASES, Name, is_compared};
use crate::intent::Write;
use crate::object::key;
use crate::{Fault, Request, Server, Verb, api};

/// An operator that sends one request this often within `WINDOW` is in a loop.
const MAX_REPEATS: usize = 500;
const WINDOW: Duration = Duration::from_secs(10);
/// So is one that writes this often in one step.
const MAX_WRITES: usize = 5000;

/// What a trial shares with the wires of its processes.
pub(super) struct Scene {
    pub(super) scenario: Arc<Scenario>,
    /// `None` in an undisturbed run.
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
    /// The faults of this step that have yet to meet their write.
    pub(super) armed: Vec<(Mishap, Point)>,
    /// How many have met it.
    pub(super) struck: usize,
    /// The writes of this step.
    pub(super) writes: Vec<Sent>,
    pub(super) watched: BTreeSet<String>,
    /// The longest duration of a Lease that the operator has written.
    pub(super) lease: Option<Duration>,
    /// The late resources, and after how many writes of this step they are on time again.
    pub(super) late: Option<(Vec<String>, usize)>,
    /// When the window began, and how often each request has come in it.
    repeats: (Duration, HashMap<String, usize>),
    lives: Vec<Arc<Life>>,
}

/// A write of the operator's.
pub(super) struct Sent {
    /// Its verb, and any subresource.
    action: (&'static str, String),
    pub(super) object: Name,
    /// Whether it names the version of an object that exists, and so can meet a conflict.
    pub(super) is_conditional: bool,
}

/// Whether a process is alive.
pub(super) struct Life {
    /// From 1, in order of start.
    number: usize,
    has_ended: watch::Sender<bool>,
}

pub(super) struct Wire {
    pub(super) scene: Arc<Scene>,
    pub(super) server: Server,
    pub(super) life: Arc<Life>,
}

impl Scene {
    pub(super) fn new(scenario: &Arc<Scenario>, baseline: Option<&Arc<Baseline>>) -> Self {
        Self {
            scenario: Arc::clone(scenario),
            baseline: baseline.cloned(),
            // A runtime's clock starts at the real time, and cannot be put back.
            origin: Instant::from_std(std::time::Instant::now() + Duration::from_hours(1)),
            notes: Mutex::default(),
        }
    }

    pub(super) fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock()
    }

    pub(super) fn tell(&self, now: Instant, text: impl Display) {
        let notes = &mut *self.notes();
        notes.story.add(notes.step, now - self.origin, text);
    }

    pub(super) fn new_life(&self) -> Arc<Life> {
        let lives = &mut self.notes().lives;
        let life = Arc::new(Life {
            number: lives.len() + 1,
            has_ended: watch::Sender::new(false),
        });
        lives.push(Arc::clone(&life));
        life
    }

    /// Ends the run, unless it has already failed.
    pub(super) fn fail(&self, problem: Problem) {
        let mut notes = self.notes();
        notes.problem.get_or_insert(problem);
        notes.lives.iter().for_each(|life| life.end());
    }

    pub(super) fn check_invariants(&self, server: &Server) {
        for (name, holds) in &self.scenario.invariants {
            let outcome = catch_unwind(AssertUnwindSafe(|| holds(server)));
            if let Err(why) = outcome.unwrap_or_else(|_| Err(Some("it panicked".into()))) {
                let why = why.map(|why| format!(": {why}")).unwrap_or_default();
                let text = format!("the invariant {name:?} does not hold{why}");
                self.fail(Problem::new(FailureKind::Invariant, text));
            }
        }
    }

    /// Ends any lateness. Returns whether there was some.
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

impl Life {
    pub(super) fn end(&self) {
        self.has_ended.send_replace(true);
    }

    pub(super) async fn ended(&self) {
        // The sender is ours, so it outlives the wait.
        drop(self.has_ended.subscribe().wait_for(|ended| *ended).await);
    }
}

impl Sent {
    /// Such as `patch websites.example.com/status default/hello`.
    pub(super) fn label(&self, baseline: Option<&Baseline>) -> String {
        let ((verb, subresource), Name { resource, key }) = (&self.action, &self.object);
        let key = baseline.map_or(key.as_str(), |known| known.shapes.key(resource, key));
        let slash = if subresource.is_empty() { "" } else { "/" };
        format!("{verb} {resource}{slash}{subresource} {key}")
    }
}

impl Transport for Wire {
    fn send(&self, request: http::Request<Bytes>) -> ResponseFuture<'_> {
        Box::pin(async move {
            // So that time passes in a loop of requests, and their order differs between runs.
            sleep(Duration::from_millis(fastrand::u64(1..=3))).await;
            let (parts, body) = request.into_parts();
            let seen = Request::new(parts.clone(), Duration::ZERO);
            self.count(&seen);
            self.stop_if_ended().await;
            let (label, mishap) = self.note(&seen, &body).unzip();
            let (label, mishap) = (label.unwrap_or_default(), mishap.flatten());
            match mishap {
                Some(Mishap::CrashBefore) => self.crash(format!("before {label}")).await,
                Some(Mishap::ServerError) => {
                    (self.server).inject(seen.verb(), Fault::status(500).on(seen.resource()));
                }
                Some(Mishap::Conflict) => self.write_as_another(&seen),
                _ => {}
            }
            let request = http::Request::from_parts(parts, body);
            let response = api::deliver(self.server.handle(request).await)?;
            if !label.is_empty() {
                let answer = match (mishap, response.status()) {
                    (Some(Mishap::LostAnswer), _) => ": the answer is lost".into(),
                    (_, status) if status.is_success() => String::new(),
                    (_, status) => format!(": {status}"),
                };
                self.tell(format_args!("{label}{answer}"));
                self.scene.check_invariants(&self.server);
            }
            match mishap {
                Some(Mishap::CrashAfter) => self.crash("after that".into()).await,
                Some(Mishap::LostAnswer) => Err(io::Error::from(io::ErrorKind::ConnectionReset))?,
                _ => {}
            }
            Ok(response.map(Body::new))
        })
    }
}

impl Wire {
    fn tell(&self, text: impl Display) {
        let text = format_args!("  process {}: {text}", self.life.number);
        self.scene.tell(Instant::now(), text);
    }

    async fn crash(&self, when: String) {
        self.tell(format_args!("CRASHES {when}"));
        self.life.end();
        pending().await
    }

    async fn stop_if_ended(&self) {
        if *self.life.has_ended.borrow() {
            pending().await
        }
    }

    /// Fails the run if the operator is in a loop. A late watch can keep a correct operator in one, as
    /// when it makes children for an owner that is gone, so there the lateness ends instead.
    fn count(&self, request: &Request) {
        let (now, mut notes) = (Instant::now(), self.scene.notes());
        let (writes, elapsed) = (notes.writes.len(), now - self.scene.origin);
        if elapsed.saturating_sub(notes.repeats.0) >= WINDOW {
            notes.repeats = (elapsed, HashMap::new());
        }
        let what = format!("{:?} {}", request.verb(), request.uri().path());
        let repeats = notes.repeats.1.entry(what.clone()).or_default();
        // Each create of a collection has the same path.
        *repeats += usize::from(request.verb() != Verb::Create);
        let is_looping = *repeats > MAX_REPEATS;
        if (notes.late.as_ref()).is_some_and(|(_, limit)| is_looping || writes >= *limit) {
            notes.repeats.1.clear();
            drop(notes);
            self.scene.release_watches(&self.server, now);
        } else if is_looping || writes > MAX_WRITES {
            drop(notes);
            let text = match is_looping {
                true => format!("it sent {what} {MAX_REPEATS} times within {WINDOW:?}"),
                false => format!("it wrote {MAX_WRITES} times in one step"),
            };
            let text = format!("the operator never settles: {text}");
            self.scene.fail(Problem::new(FailureKind::Unsettled, text));
        }
    }

    /// For a write to something that is compared, returns its label and the fault that it meets.
    fn note(&self, request: &Request, body: &[u8]) -> Option<(String, Option<Mishap>)> {
        let target = &request.target;
        let verb = match request.verb() {
            Verb::Create => "create",
            Verb::Update => "update",
            Verb::Patch if request.header(CONTENT_TYPE).contains("apply") => "apply",
            Verb::Patch => "patch",
            Verb::Delete => "delete",
            Verb::Watch => {
                self.scene.notes().watched.insert(target.id.clone());
                return None;
            }
            _ => return None,
        };
        let json = || serde_json::from_slice::<Value>(body).unwrap_or_default();
        if target.id == LEASES && self.scene.baseline.is_none() {
            let seconds = json()["spec"]["leaseDurationSeconds"].as_u64();
            let lease = &mut self.scene.notes().lease;
            *lease = (*lease).max(seconds.map(Duration::from_secs));
        }
        if !is_compared(&target.id) {
            return None;
        }
        let stored = self
            .server
            .get(&target.id, &key(&target.namespace, &target.name))
            .ok();
        let mut named = stored.clone().unwrap_or_else(json);
        if !target.name.is_empty() && stored.is_none() {
            named = serde_json::json!({"metadata": {"name": target.name}});
        }
        let sent = Sent {
            action: (verb, target.subresource.clone()),
            object: Name::of(&target.id, &target.namespace, &named),
            is_conditional: stored.is_some()
                && String::from_utf8_lossy(body).contains("resourceVersion"),
        };
        let (label, notes) = (
            sent.label(self.scene.baseline.as_deref()),
            &mut *self.scene.notes(),
        );
        notes.writes.push(sent);
        // Each armed fault counts the writes with its label down to its own.
        let aimed = notes
            .armed
            .iter_mut()
            .filter(|(_, point)| point.write == label);
        aimed.for_each(|(_, point)| point.nth = point.nth.saturating_sub(1));
        let due = notes.armed.extract_if(.., |(_, point)| point.nth == 0);
        let mishap = due.last().map(|(mishap, _)| mishap);
        notes.struck += usize::from(mishap.is_some());
        Some((label, mishap))
    }

    /// Gives the request's object a new version, and leaves its content.
    fn write_as_another(&self, request: &Request) {
        let (target, mut state) = (&request.target, self.server.state());
        let resource = state
            .storage
            .resources()
            .find(|r| r.id == target.id)
            .cloned();
        let object = state
            .storage
            .get(&target.id, &key(&target.namespace, &target.name));
        if let Some((resource, object)) = resource.zip(object) {
            let write = Write::direct(&resource, &target.namespace, "another");
            state.put(&write, object.value(&resource));
            let text = format_args!("another writer changes {} {}", target.id, object.key());
            self.scene.tell(Instant::now(), text);
        }
    }
}
