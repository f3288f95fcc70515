//! One check. It reads a [`Survey`], finds the keys in which the cache differs, and then *settles*:
//! most differences are only changes on their way, so it waits for the watch to bring them.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use kinformer_watch::{Key, KeyRef, ResourceVersion};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::Scene;
use super::survey::{Focus, Reading, Survey};
use crate::Audit;
use crate::alarm::Alarm;
use crate::fault::Fault;
use crate::sighting::Likeness;

pub(super) struct Check {
    pub(super) reading: Reading,
    pub(super) focus: Focus,
    pub(super) began: Instant,
    standard: Standard,
    /// How long a watch that makes no progress is waited for.
    patience: Duration,
    /// The watch's position when the server was asked. `None` if the caller names the version.
    start: Option<ResourceVersion>,
    /// The keys that have had an event since then.
    touched: HashSet<Key>,
    stage: Stage,
    alarm: Alarm,
}

/// What settles a difference.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standard {
    /// Any event for its key, which shows that the watch works. Content is compared too.
    NothingLost,
    /// Only the very uid and version that the server had.
    NothingLate,
}

enum Stage {
    Asking(Pin<Box<dyn Future<Output = Result<Survey, Fault>> + Send>>),
    Settling(Settling),
}

struct Settling {
    /// Cut down to the keys in which the cache differs.
    survey: Survey,
    /// The watch's position, and when the wait for it to move further began.
    progress: (Option<ResourceVersion>, Instant),
    /// Whether the wait was already restarted for a new watch. That is done once for each position,
    /// or watches that keep breaking would prolong it for ever.
    has_rewatched: bool,
}

/// How a check ended.
pub(super) struct Findings {
    /// The objects that differ, and that the watch has had no event for.
    pub(super) audit: Audit,
    /// How many of those have the cached uid and version.
    pub(super) amended: usize,
    /// Whether some objects came in another encoding, so that their content could not be compared.
    pub(super) is_incomparable: bool,
    pub(super) version: Option<ResourceVersion>,
    pub(super) standing: Standing,
}

/// Where the watch stood when a check ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// It was beyond the survey before the check began.
    Ahead,
    /// It has brought everything up to the survey's version.
    Passed,
    /// It has not, but the cache agrees with the survey.
    Agreeing,
    /// It has stopped short, so what differs may still be on its way.
    Late,
}

impl Check {
    /// Starts a check of every object for a lost event.
    pub(super) fn of_losses<T>(
        reading: Reading,
        patience: Duration,
        scene: &mut Scene<'_, T>,
    ) -> Self {
        Self {
            standard: Standard::NothingLost,
            ..Self::of_delays(reading, Focus::default(), patience, scene)
        }
    }

    /// Has the check wait for one of `turns` before it asks the server.
    pub(super) fn in_turn(mut self, turns: Option<Arc<Semaphore>>) -> Self {
        if let Some(turns) = turns
            && let Stage::Asking(survey) = self.stage
        {
            self.stage = Stage::Asking(Box::pin(async move {
                let _turn = turns.acquire().await;
                survey.await
            }));
        }
        self
    }

    /// Starts a check that the objects of `focus` are as the server has them.
    pub(super) fn of_delays<T>(
        reading: Reading,
        focus: Focus,
        patience: Duration,
        scene: &mut Scene<'_, T>,
    ) -> Self {
        let start = scene.tracker.position().cloned();
        let from = match reading {
            Reading::SecondWatch => scene.tracker.complete_to(scene.protocol.trust),
            _ => start.clone(),
        };
        let (endpoint, limit) = (scene.endpoint.clone(), scene.protocol.options.page_size());
        let survey = Survey::read(endpoint, reading, focus.clone(), from, limit);
        scene.tracker.touched.get_or_insert_default();
        Self {
            reading,
            focus,
            began: Instant::now(),
            standard: Standard::NothingLate,
            patience,
            start,
            touched: HashSet::new(),
            stage: Stage::Asking(Box::pin(survey)),
            alarm: Alarm::default(),
        }
    }

    /// Takes the version to wait for from the caller, in place of the server.
    pub(super) fn knowing(mut self, version: ResourceVersion) -> Self {
        self.start = None;
        self.stage = Stage::Asking(Box::pin(async { Ok(Survey::at(Some(version))) }));
        self
    }

    pub(super) fn is_asking(&self) -> bool {
        matches!(self.stage, Stage::Asking(_))
    }

    /// Takes the keys that have had an event since the last call.
    pub(super) fn touch<T>(&mut self, keys: &HashSet<Key>, scene: &Scene<'_, T>) {
        // Changes are progress even at one version. Bookmarks and repeats are not: they may come for ever.
        if let Stage::Settling(settling) = &mut self.stage
            && !keys.is_empty()
            && settling.order(scene.tracker.position(), scene).is_some()
        {
            settling.progress.1 = Instant::now();
        }
        if self.reading == Reading::Version {
            return;
        }
        for key in keys.iter().filter(|&key| self.focus.has(key.into())) {
            self.touched.insert(key.clone());
            let Stage::Settling(Settling { survey, .. }) = &mut self.stage else {
                continue;
            };
            // A key that agreed, and changes before the watch has reached the survey, is of an object
            // that came and went. Where events come in any order, only the object's version shows that.
            let listing = scene.tracker.known.listing();
            let is_transient = survey.version.as_ref().is_some_and(|surveyed| {
                let held = listing.0.get(&KeyRef::from(key));
                let order =
                    held.and_then(|held| held.header().resource_version().compare(surveyed));
                scene.protocol.trust.is_ordered() || order.is_some_and(Ordering::is_le)
            });
            let served = survey.objects.remove(key).or(is_transient.then_some(None));
            if let Some(served) = served.filter(|_| self.standard == Standard::NothingLate)
                && Likeness::of(listing.fingerprint(key.into()), served) == Likeness::Different
            {
                survey.objects.insert(key.clone(), served);
            }
        }
    }

    pub(super) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        scene: &Scene<'_, T>,
    ) -> Poll<Result<Findings, Fault>> {
        loop {
            match &mut self.stage {
                Stage::Asking(asking) => {
                    let survey = ready!(asking.as_mut().poll(cx))?;
                    self.stage = Stage::Settling(Settling {
                        survey: self.differences(survey, scene),
                        progress: (scene.tracker.position().cloned(), Instant::now()),
                        has_rewatched: false,
                    });
                }
                Stage::Settling(settling) => {
                    let standing = match settling.standing(self.reading, &self.start, scene) {
                        Some(standing) => standing,
                        None => {
                            let deadline = settling.idle_since(scene) + self.patience;
                            ready!(self.alarm.poll(cx, deadline));
                            Standing::Late
                        }
                    };
                    let survey = std::mem::take(&mut settling.survey);
                    return Poll::Ready(Ok(self.findings(survey, standing, scene)));
                }
            }
        }
    }

    fn differences<T>(&self, mut survey: Survey, scene: &Scene<'_, T>) -> Survey {
        let listing = scene.tracker.known.listing();
        let mut expect_absent = |key: &Key| {
            if self.focus.has(key.into()) && !survey.objects.contains_key(key) {
                survey.objects.insert(key.clone(), None);
            }
        };
        match (self.reading, &self.focus.name) {
            (Reading::SecondWatch | Reading::Version, _) => {}
            (_, Some(name)) => {
                let namespace = self.focus.namespace.as_deref().unwrap_or_default();
                expect_absent(&Key::new(namespace, name));
            }
            (_, None) => (listing.0.iter()).for_each(|entry| expect_absent(entry.header().key())),
        }
        survey.objects.retain(|key, served| {
            match (
                self.standard,
                Likeness::of(listing.fingerprint(key.into()), *served),
            ) {
                (Standard::NothingLate, likeness) => likeness == Likeness::Different,
                (_, likeness) => likeness != Likeness::Same && !self.touched.contains(key),
            }
        });
        survey.objects.shrink_to_fit();
        survey
    }

    fn findings<T>(&self, survey: Survey, standing: Standing, scene: &Scene<'_, T>) -> Findings {
        let mut findings = Findings {
            audit: Audit::default(),
            amended: 0,
            is_incomparable: false,
            version: survey.version,
            standing,
        };
        let mut differences = Vec::from_iter(survey.objects);
        differences.retain(|(key, _)| !self.touched.contains(key));
        differences.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let listing = scene.tracker.known.listing();
        for (key, served) in differences {
            let cached = listing.fingerprint((&key).into());
            let likeness = Likeness::of(cached, served);
            findings.amended += usize::from(likeness == Likeness::Amended);
            match (cached, served) {
                _ if likeness == Likeness::Incomparable => findings.is_incomparable = true,
                (None, _) => findings.audit.missing.push(key),
                (_, None) => findings.audit.extra.push(key),
                _ => findings.audit.stale.push(key),
            }
        }
        findings
    }
}

impl Findings {
    /// How many objects differ by a change that had an event.
    pub(super) fn lost(&self) -> usize {
        self.audit.missing.len() + self.audit.extra.len() + self.audit.stale.len() - self.amended
    }
}

impl Settling {
    /// Where the watch stands, if there is no point in waiting for it.
    fn standing<T>(
        &self,
        reading: Reading,
        start: &Option<ResourceVersion>,
        scene: &Scene<'_, T>,
    ) -> Option<Standing> {
        // A version that the caller has named is reached with its first event, as a write's is.
        let position = match (reading, start) {
            (Reading::Version, None) => scene.tracker.position().cloned(),
            _ => scene.tracker.complete_to(scene.protocol.trust),
        };
        if self.survey.is_below(start.as_ref()) {
            Some(Standing::Ahead)
        } else if self
            .order(position.as_ref(), scene)
            .is_some_and(Ordering::is_ge)
        {
            Some(Standing::Passed)
        } else {
            let agrees = reading != Reading::Version && self.survey.objects.is_empty();
            agrees.then_some(Standing::Agreeing)
        }
    }

    /// Since when the watch has made no progress towards the survey's version.
    fn idle_since<T>(&mut self, scene: &Scene<'_, T>) -> Instant {
        let position = scene.tracker.position();
        let lag = scene.watch.and_then(|watch| watch.lag).unwrap_or_default();
        if self.order(position, scene).is_none() {
            return self.progress.1 + lag;
        }
        if position != self.progress.0.as_ref() {
            self.progress = (position.cloned(), Instant::now());
            self.has_rewatched = false;
        }
        if let Some(watch) = scene
            .watch
            .filter(|w| w.sent > self.progress.1 && !self.has_rewatched)
        {
            self.progress.1 = watch.sent;
            self.has_rewatched = true;
        }
        self.progress.1 + lag
    }

    fn order<T>(&self, at: Option<&ResourceVersion>, scene: &Scene<'_, T>) -> Option<Ordering> {
        let at = at.filter(|_| scene.protocol.trust.is_ordered())?;
        at.compare(self.survey.version.as_ref()?)
    }
}
