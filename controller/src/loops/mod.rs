//! Notices an object that is reconciled again and again because of what its reconciles write.
//!
//! There are two such loops. In one, each write differs from the last, as with a timestamp, and its
//! *echo*, the watch event of that write, starts the next reconcile. In the other, a *fight*,
//! another writer keeps undoing it. The guard calls `before` and `after` around each write.
//!
//! Counting needs only the headers of answers. An object's content is kept and compared only once
//! a count is about to reach its threshold, which for a fight takes one read from the server.

mod diagnosis;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use kinformer::watch::{Header, Key, Resource};
use tokio::time::Instant;

use self::diagnosis::{Finding, diagnose, read};
use crate::cause::{Cause, Reason, Revision};
use crate::names;
use crate::run::Run;
use crate::shared::Shared;
use kinformer::writes::Attempt;

/// How many reconciles in a row must change one object.
const THRESHOLD: u32 = 10;
/// Writes that are further apart than this make no loop.
const GAP: Duration = Duration::from_secs(300);
/// Of the objects that one owner writes, the latest this many are followed.
const MAX_TARGETS: usize = 32;
/// A change of status within this time of our write to the spec counts as its echo. A later one is
/// real news, such as a pod that has become ready.
const ECHO_TIME: Duration = Duration::from_secs(2);
const MAX_LOOKS: u8 = 3;

#[derive(Default)]
pub(crate) struct Loops {
    controller: String,
    pub(crate) own_writes: AtomicU64,
    pub(crate) fights: AtomicU64,
}

/// What the recent reconciles of one owner have changed.
pub(crate) struct Streaks {
    /// The last reconcile that changed anything, and the owner's generation in it.
    run: Option<(u64, i64)>,
    /// Whether nothing caused that reconcile but the echoes of earlier ones.
    is_echo: bool,
    touched: Instant,
    targets: Vec<Target>,
}

/// An object that was written: a child, or the owner itself.
struct Target {
    resource: Resource,
    kind: Arc<str>,
    key: Key,
    /// The last reconcile that changed it.
    run: u64,
    /// The states that this reconcile gave it.
    revisions: Vec<Revision>,
    /// Whether that moved its generation, so that changes of its status are echoes too.
    moved_generation: bool,
    written: Instant,
    /// How many reconciles changed it, and were themselves caused by a change to it.
    streak: u32,
    /// How many reconciles in a row changed it, and were caused by nothing but echoes.
    echoes: u32,
    /// The streak at which to look for a fight. It doubles whenever there is none.
    threshold: u32,
    /// How often it was read from the server at this threshold. A read is wasted if the write after
    /// it changes nothing, so `MAX_LOOKS` bounds them.
    looks: u8,
    last_answer: Option<Bytes>,
    is_reported: bool,
}

/// What is known of an object just before a write to it.
pub(crate) struct Before<'a> {
    /// The manager's name.
    manager: &'a str,
    run: &'a Run,
    key: Key,
    pub(crate) kind: Arc<str>,
    cached: Option<Header>,
    /// Only if it was read from the server: its JSON, if it exists.
    live: Option<Option<Bytes>>,
}

impl Loops {
    pub(crate) fn of(controller: &str) -> Self {
        Self {
            controller: controller.into(),
            ..Self::default()
        }
    }

    /// `None` for a write that cannot be part of a loop, as when no cache would hear of it.
    pub(crate) async fn before<'a>(
        &self,
        shared: &'a Shared,
        run: &'a Run,
        attempt: &Attempt,
    ) -> Option<Before<'a>> {
        shared.informers.informers_of(attempt.resource()).first()?;
        let kind = shared.scheme.kind_name(attempt.resource())?;
        let key = attempt.key().filter(|_| attempt.answers_with_object());
        // The empty key stands for writes that cannot be followed: deletes, most subresources, and
        // creates with a generated name.
        let key = key.unwrap_or_else(|| Key::new("", ""));
        let is_due = run.remember(|memory| {
            let mut targets = memory.streaks.iter_mut().flat_map(|all| &mut all.targets);
            (targets.find(|target| target.is(attempt.resource(), &key)))
                .is_some_and(|target| target.takes_a_look(run))
        });
        let live = match is_due {
            true => read(shared, attempt.resource(), &key).await,
            false => None,
        };
        Some(Before {
            manager: &shared.name,
            run,
            cached: shared.cached_header(attempt.resource(), &key),
            key,
            kind,
            live,
        })
    }

    pub(crate) fn after(
        &self,
        attempt: &Attempt,
        before: Before<'_>,
        answer: &[u8],
        written: Option<&Header>,
    ) {
        let (run, child) = (before.run, (Arc::clone(&before.kind), before.key.clone()));
        let finding = run.remember(|memory| {
            let streaks = memory.streaks.get_or_insert_with(Streaks::new);
            self.follow(streaks, attempt, before, answer, written)
        });
        if let Some(finding) = finding {
            self.report(&run.key, &format!("{} {}", child.0, child.1), &finding);
        }
    }

    /// Counts a write. Returns the loop that it shows, if that is new.
    fn follow(
        &self,
        streaks: &mut Streaks,
        attempt: &Attempt,
        before: Before<'_>,
        answer: &[u8],
        written: Option<&Header>,
    ) -> Option<Finding> {
        let Before { manager, run, .. } = before;
        let Some(written) = written.filter(|header| *header.key() == before.key) else {
            // Making or deleting objects is progress, as in scaling one pod at a time.
            streaks
                .targets
                .iter_mut()
                .for_each(|target| target.echoes = 0);
            return None;
        };
        let cached = before.cached.as_ref();
        if cached.is_some_and(|cached| cached.resource_version() == written.resource_version()) {
            return None;
        }
        streaks.begin(run);
        let is_echo = streaks.is_echo;
        let target = streaks.target(attempt.resource(), &before);
        let is_first_write = target.run != run.id;
        if is_first_write {
            target.streak += u32::from(target.has_caused(run));
            target.echoes = if is_echo { target.echoes + 1 } else { 0 };
            (target.run, target.moved_generation) = (run.id, false);
            target.revisions.clear();
            target.written = Instant::now();
        }
        if target.revisions.len() < MAX_TARGETS {
            target.revisions.push(Revision::of(written));
        }
        target.moved_generation |= cached.is_some_and(|c| c.generation() < written.generation());

        let is_near = target.echoes + 1 >= THRESHOLD || target.streak + 1 >= target.threshold;
        let keeps = is_near && !target.is_reported;
        let last = std::mem::replace(
            &mut target.last_answer,
            keeps.then(|| Bytes::copy_from_slice(answer)),
        );
        let is_own = target.echoes >= THRESHOLD;
        let is_due = is_own || target.streak >= target.threshold;
        let last = last.filter(|_| is_first_write && is_due && !target.is_reported)?;
        let ours = [manager, &names::field_manager(manager, &self.controller)];
        let finding = diagnose(&last, before.live, answer, is_own, attempt, &ours);
        target.echoes = 0;
        target.raise_threshold();
        target.is_reported = finding.is_some();
        finding
    }

    fn report(&self, key: &Key, child: &str, finding: &Finding) {
        let (controller, fields) = (&self.controller, &finding.fields);
        match &finding.rivals {
            None => {
                self.own_writes.fetch_add(1, Ordering::Relaxed);
                tracing::warn!(
                    controller, %key, child, %fields,
                    "reconciled again and again, because each reconcile writes other values"
                );
            }
            Some(other_manager) => {
                self.fights.fetch_add(1, Ordering::Relaxed);
                tracing::warn!(
                    controller, %key, child, %fields, other_manager,
                    "reconciled again and again, because another writer keeps undoing its writes"
                );
            }
        }
    }
}

impl Streaks {
    fn new() -> Self {
        Self {
            run: None,
            is_echo: false,
            touched: Instant::now(),
            targets: Vec::new(),
        }
    }

    pub(crate) fn have_ended(&self, now: Instant) -> bool {
        now - self.touched >= GAP
    }

    /// Looks at the causes of a reconcile, when it first changes something.
    fn begin(&mut self, run: &Run) {
        let present = run.subject.get().map_or(0, |(owner, _)| owner.generation());
        let Some((last, generation)) = self.run.replace((run.id, present)) else {
            return;
        };
        if last == run.id {
            return;
        }
        if std::mem::replace(&mut self.touched, Instant::now()).elapsed() >= GAP {
            self.targets.clear();
        } else if generation != present {
            // The owner's spec has changed, so new writes are expected and the counts start again.
            // The exception is a controller that keeps changing that spec itself.
            (self.targets).retain(|target| {
                target.key == run.key && target.moved_generation && target.has_caused(run)
            });
        }
        let is_echo = |Reason {
                           cause, revision, ..
                       }: &Reason| {
            let mut recent = self.targets.iter().filter(|target| target.run == last);
            revision
                .as_ref()
                .is_some_and(|r| recent.any(|t| t.is_named_by(cause) && t.gave(r)))
        };
        self.is_echo = run.reasons.iter().next().is_some() && run.reasons.iter().all(is_echo);
    }

    /// Moves the target to the end, so that the one that was written longest ago is dropped first.
    fn target(&mut self, resource: &Resource, before: &Before<'_>) -> &mut Target {
        let found = self
            .targets
            .iter()
            .position(|t| t.is(resource, &before.key));
        let target = match found {
            Some(n) => self.targets.remove(n),
            None => {
                // Writing to one more object is progress.
                self.targets.iter_mut().for_each(|target| target.echoes = 0);
                self.targets
                    .drain(..self.targets.len().saturating_sub(MAX_TARGETS - 1));
                Target::new(resource, before)
            }
        };
        self.targets.push_mut(target)
    }
}

impl Target {
    fn new(resource: &Resource, before: &Before<'_>) -> Self {
        Self {
            resource: resource.clone(),
            kind: Arc::clone(&before.kind),
            key: before.key.clone(),
            run: u64::MAX,
            revisions: Vec::new(),
            moved_generation: false,
            written: Instant::now(),
            streak: 0,
            echoes: 0,
            threshold: THRESHOLD,
            looks: 0,
            last_answer: None,
            is_reported: false,
        }
    }

    fn is(&self, resource: &Resource, key: &Key) -> bool {
        self.key == *key && self.resource == *resource
    }

    /// Whether to read the object before this reconcile writes to it.
    fn takes_a_look(&mut self, run: &Run) -> bool {
        let is_foreign = |Reason {
                              cause, revision, ..
                          }: &Reason| {
            self.is_named_by(cause) && !revision.as_ref().is_some_and(|r| self.gave(r))
        };
        let is_near = !self.is_reported && self.run != run.id && self.streak + 1 >= self.threshold;
        if !(is_near && run.reasons.iter().any(is_foreign)) {
            return false;
        } else if self.looks == MAX_LOOKS {
            self.raise_threshold();
            return false;
        }
        self.looks += 1;
        true
    }

    fn raise_threshold(&mut self) {
        (self.threshold, self.looks) = (self.threshold.saturating_mul(2), 0);
    }

    fn is_named_by(&self, cause: &Cause) -> bool {
        matches!(cause, Cause::Changed { kind, key } if *key == self.key && *kind == self.kind)
    }

    fn has_caused(&self, run: &Run) -> bool {
        run.reasons.causes().any(|cause| self.is_named_by(cause))
    }

    /// Whether a change to this revision is an echo of our last reconcile's writes.
    fn gave(&self, revision: &Revision) -> bool {
        let is_fresh = self.moved_generation && self.written.elapsed() < ECHO_TIME;
        self.revisions
            .iter()
            .any(|ours| ours == revision || is_fresh && ours.generation == revision.generation)
    }
}
