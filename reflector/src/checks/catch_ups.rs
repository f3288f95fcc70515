//! Answers [`CatchUp`]s, by the cheapest means that proves them:
//!
//! 1. For a version, or for a cache of more than a page, wait briefly for the watch to reach that
//!    version, or the server's present one.
//! 2. Otherwise compare with a consistent list of the object, the namespace or everything, and wait
//!    for the watch to bring what differs.
//! 3. If it does not, list again.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use kinformer_watch::{CacheState, CatchUp, Cause, Goal};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::Scene;
use super::check::{Check, Findings, Standing};
use super::survey::{Focus, Reading};
use crate::alarm::Alarm;
use crate::fault::Fault;
use crate::timing::{BETWEEN_CATCH_UPS, Backoff, LONG_SETTLING, REACHING, SETTLING};

/// Up to this many objects or namespaces are asked about one by one. For more, one list is cheaper.
const FEW: usize = 16;
/// While this many checks wait for the watch, patient requests start no more. They merge instead.
const MAX_RUNNING: usize = 4;

type Requests = Vec<Weak<CatchUp>>;

#[derive(Default)]
pub(super) struct CatchUps {
    waiting: Requests,
    pub(super) running: Vec<(Check, Requests)>,
    backoff: Backoff,
    /// After a failure, when the server may be asked again.
    retry_at: Option<Instant>,
    /// When a patient request may next cause a list of more than one object.
    next_list: Option<Instant>,
    alarm: Alarm,
    turns: Option<Arc<Semaphore>>,
}

impl CatchUps {
    pub(super) fn new(turns: Arc<Semaphore>) -> Self {
        Self {
            turns: Some(turns),
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, request: Weak<CatchUp>) {
        if self.waiting.len() == self.waiting.capacity() {
            self.waiting.retain(|other| other.strong_count() > 0);
        }
        self.waiting.push(request);
    }

    pub(super) fn is_awaited(&self) -> bool {
        live(&self.waiting).next().is_some()
    }

    /// Leaves every request to the list that now begins.
    pub(super) fn list_began(&mut self) {
        (self.waiting).extend(self.running.drain(..).flat_map(|(_, requests)| requests));
    }

    /// Answers every request, since a list that began after them is complete.
    pub(super) fn listed(&mut self) {
        live(&std::mem::take(&mut self.waiting)).for_each(|request| request.answer());
    }

    /// Starts and advances checks. An error ends the watch.
    pub(super) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        scene: &mut Scene<'_, T>,
    ) -> Result<(), Fault> {
        let mut index = 0;
        while index < self.running.len() || self.start(cx, scene) {
            let Poll::Ready(result) = self.running[index].0.poll(cx, scene) else {
                index += 1;
                continue;
            };
            let (check, requests) = self.running.swap_remove(index);
            self.conclude(check, requests, result, scene)?;
        }
        Ok(())
    }

    /// Starts one check, if a request waits and the server may be asked.
    fn start<T>(&mut self, cx: &mut Context<'_>, scene: &mut Scene<'_, T>) -> bool {
        if self.waiting.is_empty() {
            return false;
        }
        let state = scene.protocol.trust.state();
        let refusal = scene
            .report
            .error()
            .filter(|_| state == CacheState::Refused)
            .cloned();
        self.waiting
            .retain(|request| match (request.upgrade(), &refusal) {
                (None, _) => false,
                // The reflector that replaces this one was asked too.
                (Some(request), _) if request.is_answered() => false,
                (Some(request), _)
                    if request.goal == Goal::Listed && scene.protocol.has_listed() =>
                {
                    request.answer();
                    scene.report.outdate();
                    false
                }
                (Some(request), Some(error)) if request.refusal().is_none() => {
                    request.refuse(Arc::new(error.clone()));
                    scene.report.outdate();
                    true
                }
                _ => true,
            });
        // A list that is due answers them all.
        let is_listing = scene.watch.is_none() && scene.protocol.is_listing();
        if is_listing || self.running.iter().any(|(check, _)| check.is_asking()) {
            return false;
        }

        let own = scene.endpoint.query.only_namespace();
        let foci: HashSet<_> = live(&self.waiting).map(|r| Focus::of(&r, own)).collect();
        let widened = (foci.len() > FEW).then(|| {
            let first = foci.iter().next().and_then(|focus| focus.namespace.clone());
            let is_common = |name: &Arc<str>| {
                own.is_none() && foci.iter().all(|f| f.namespace.as_ref() == Some(name))
            };
            Focus {
                namespace: first.filter(is_common),
                name: None,
            }
        });
        let candidates = live(&self.waiting).filter_map(|request| {
            let focus = widened.clone().unwrap_or_else(|| Focus::of(&request, own));
            let due = match request.is_patient {
                true if self.running.len() >= MAX_RUNNING => return None,
                true if focus.name.is_none() => self.retry_at.max(self.next_list),
                _ => self.retry_at,
            };
            Some((due, request, focus))
        });
        let Some((due, first, focus)) = candidates.min_by_key(|candidate| candidate.0) else {
            return false;
        };
        if due.is_some_and(|due| Instant::now() < due && self.alarm.poll(cx, due).is_pending()) {
            return false;
        }

        let is_covered = |request: &mut Weak<CatchUp>| {
            request.upgrade().is_none_or(|request| match &first.goal {
                Goal::Version(_) => request.goal == first.goal,
                _ => focus.covers(&Focus::of(&request, own)),
            })
        };
        let requests: Requests = self.waiting.extract_if(.., is_covered).collect();
        let is_large =
            scene.tracker.known.listing().0.len() > scene.endpoint.query.page_size as usize;
        let has_version = state == CacheState::Live && scene.protocol.trust.has_version();
        let check = match &first.goal {
            Goal::Version(version) if has_version => {
                Check::of_delays(Reading::Version, focus, REACHING, scene).knowing(version.clone())
            }
            _ if has_version && is_large && focus.name.is_none() => {
                Check::of_delays(Reading::Version, focus, REACHING, scene)
                    .in_turn(self.turns.clone())
            }
            _ => self.comparison(focus, &requests, scene),
        };
        self.running.push((check, requests));
        true
    }

    fn comparison<T>(&mut self, focus: Focus, all: &Requests, scene: &mut Scene<'_, T>) -> Check {
        let is_patient = live(all).all(|request| request.is_patient);
        if is_patient && focus.name.is_none() {
            self.next_list = Some(Instant::now() + BETWEEN_CATCH_UPS);
        }
        let patience = if is_patient { LONG_SETTLING } else { SETTLING };
        let turns = self.turns_for(&focus);
        Check::of_delays(Reading::Consistent, focus, patience, scene).in_turn(turns)
    }

    fn turns_for(&self, focus: &Focus) -> Option<Arc<Semaphore>> {
        self.turns.clone().filter(|_| focus.name.is_none())
    }

    fn conclude<T>(
        &mut self,
        check: Check,
        requests: Requests,
        result: Result<Findings, Fault>,
        scene: &mut Scene<'_, T>,
    ) -> Result<(), Fault> {
        let is_live = scene.protocol.trust.state() == CacheState::Live;
        let outcome = match (check.reading, result) {
            (Reading::Version, Ok(findings))
                if findings.standing == Standing::Passed && is_live =>
            {
                Ok(())
            }
            (Reading::Version, result) if result.as_ref().err().is_none_or(Fault::is_denial) => {
                let check = self.comparison(check.focus, &requests, scene);
                self.running.push((check, requests));
                return Ok(());
            }
            (_, Err(fault)) if fault.is_in_the_list() || fault.is_misunderstanding() => {
                Err(Fault::Relist)
            }
            (_, Err(fault)) => {
                self.failed(fault, &requests, scene);
                self.waiting.extend(requests);
                return Ok(());
            }
            (_, Ok(findings)) => match findings.standing {
                Standing::Agreeing => {
                    if let Some(at) = findings.version.filter(|at| at.number().is_some()) {
                        scene.tracker.promise(check.focus.clone(), at);
                    }
                    Ok(())
                }
                Standing::Passed if findings.lost() == 0 => Ok(()),
                Standing::Passed | Standing::Ahead => Err(scene.report_differences(&findings)),
                // Nothing shows that an event was lost, so this is no drift.
                Standing::Late => Err(Fault::Relist),
            },
        };
        if outcome.is_err() {
            self.waiting.extend(requests);
            return outcome;
        }
        self.backoff = Backoff::default();
        for request in live(&requests) {
            if request.goal == Goal::Present && check.focus == Focus::default() {
                scene.report.proven(check.began);
            }
            request.answer();
        }
        scene.report.outdate();
        Ok(())
    }

    fn failed<T>(&mut self, fault: Fault, requests: &Requests, scene: &mut Scene<'_, T>) {
        self.retry_at = Some(Instant::now() + self.backoff.after(&fault));
        let error = scene.log_failure("catch up with", fault);
        if error.is_refusal() {
            let cause: Cause = Arc::new(error);
            let all = live(requests).chain(live(&self.waiting));
            all.for_each(|request| request.refuse(Arc::clone(&cause)));
            scene.report.outdate();
        }
    }
}

/// The requests that have not been withdrawn.
fn live(requests: &Requests) -> impl Iterator<Item = Arc<CatchUp>> {
    requests.iter().filter_map(Weak::upgrade)
}
