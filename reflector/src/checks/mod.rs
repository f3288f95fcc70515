//! Checks, while the watch stays open, that the cache still agrees with the server. client-go has
//! nothing like it. [`exchange`](crate::exchange) polls the checks whenever it waits, and one runs
//! at a time.
//!
//! - An **audit** lists everything. It runs when a user asks, once a period, or after a *doubt*: a
//!   sign that the cache may be wrong, such as an event for an object that is not cached.
//! - A **witness** is a second, brief watch from our version, made when the first has been silent.
//!   A quiet resource and a proxy that buffers the watch look alike, but the proxy releases the
//!   witness's events when that ends.
//!
//! Either gives the keys in which the cache differs. Most are only changes still on their way, so
//! the check then *settles*: it waits for the watch to bring them. Any that remain are a fault.

mod schedule;
mod survey;

use std::cmp::Ordering;
use std::collections::HashSet;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use kinformer_watch::ResourceVersion;
use tokio::sync::mpsc;
use tokio::time::Instant;

use self::schedule::Schedule;
use self::survey::{Differences, Survey};
use crate::alarm::Alarm;
use crate::control::Reply;
use crate::endpoint::Endpoint;
use crate::fault::Fault;
use crate::feed::Feed;
use crate::{Audit, Error, Monitor};

/// How long a watch may be silent before a witness is made. Bookmarks, where there are any, come
/// each minute.
const SILENCE: Duration = Duration::from_secs(75);
/// The same for a server whose watches ignore the version. It may send every object to each
/// witness, so those are rarer.
const UNORDERED_SILENCE: Duration = Duration::from_secs(300);
/// A watch that has not failed in this time is taken to be open, even if its headers are held back.
const ACCEPTANCE: Duration = Duration::from_secs(1);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// How long a quiet watch is given to bring a change that a check has seen.
const SETTLING: Duration = Duration::from_secs(5);

pub(crate) struct Checks {
    /// Requests for an audit, from `Control`.
    requests: mpsc::UnboundedReceiver<Reply>,
    /// Those who wait for the next audit to begin.
    waiting: Vec<Reply>,
    schedule: Schedule,
    running: Option<Running>,
    /// The findings of an audit that the next list will repair, and the callers who get them then.
    repair: Option<(Audit, Vec<Reply>)>,
    /// When the last witness began.
    witnessed: Instant,
    /// When a witness last got 410 Gone. No other is made until the watch has spoken, since it
    /// would get the same.
    expired: Option<Instant>,
    /// When the cache was last known to follow the server.
    pub(crate) contact: Instant,
    alarm: Alarm,
    monitor: Monitor,
}

/// The watch that the checks run beside.
#[derive(Clone, Copy)]
pub(crate) struct Watching {
    /// When the request was sent.
    pub(crate) sent: Instant,
    /// Since when it has been silent. `None` until its headers have come.
    pub(crate) heard: Option<Instant>,
    /// For a short watch, the time for which a proxy may hold its events back.
    pub(crate) lag: Option<Duration>,
}

/// The parts of the `Exchange` that the checks borrow for one poll.
pub(crate) struct Scene<'a, T> {
    pub(crate) feed: &'a mut Feed<T>,
    pub(crate) endpoint: &'a Endpoint,
    pub(crate) page_size: u32,
    pub(crate) watch: Option<Watching>,
}

/// The check that is under way.
struct Running {
    kind: Kind,
    stage: Stage,
}

enum Kind {
    Audit {
        replies: Vec<Reply>,
        /// Whether a doubt caused it. If the audit fails, the doubt is raised again.
        for_doubt: bool,
    },
    Witness,
}

enum Stage {
    /// The list, or the second watch, is being read.
    Asking(Pin<Box<dyn Future<Output = Result<Survey, Fault>> + Send>>),
    /// The main watch is being given time to bring the differences that were found.
    Settling(Findings),
}

struct Findings {
    differences: Differences,
    /// The version of the audit's list. A witness has none.
    version: Option<ResourceVersion>,
    /// Whether that version is lower than the one that the cache had reached.
    is_rewound: bool,
    /// When the server's answer was complete.
    at: Instant,
    /// The watch's position, and when the wait for it to move further began.
    progress: (Option<ResourceVersion>, Instant),
    /// Whether the wait was already restarted for a new watch. That is done once for each position,
    /// or watches that keep breaking would prolong it for ever.
    has_rewatched: bool,
}

impl Checks {
    pub(crate) fn new(
        requests: mpsc::UnboundedReceiver<Reply>,
        audit_period: Duration,
        monitor: Monitor,
    ) -> Self {
        Self {
            requests,
            waiting: Vec::new(),
            schedule: Schedule::new(audit_period),
            running: None,
            repair: None,
            witnessed: Instant::now(),
            expired: None,
            contact: Instant::now(),
            alarm: Alarm::default(),
            monitor,
        }
    }

    /// Starts and advances checks. Ready when one has failed, which ends the watch.
    pub(crate) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        scene: &mut Scene<'_, T>,
    ) -> Poll<Fault> {
        while let Poll::Ready(Some(reply)) = self.requests.poll_recv(cx) {
            self.waiting.push(reply);
        }
        loop {
            if let Some(cause) = scene.feed.doubt.take() {
                if !self.schedule.has_doubt() {
                    tracing::info!("{}: an audit is due: {cause}", scene.endpoint.query);
                }
                self.doubt(Duration::ZERO);
            }
            let running = match self.running.take() {
                Some(running) => running,
                None => ready!(self.poll_start(cx, scene)),
            };
            if let Some(fault) = ready!(self.poll_running(cx, running, scene)) {
                return Poll::Ready(fault);
            }
        }
    }

    /// Call when the sink has taken a new list. That clears every doubt, and answers those who wait
    /// for a running audit or for a repair.
    pub(crate) fn listed<T>(&mut self, feed: &mut Feed<T>) {
        feed.touched = None;
        self.contact = Instant::now();
        self.schedule.listed(self.contact);
        self.monitor.update(|stats| stats.in_doubt = false);
        if let Some(Kind::Audit { replies, .. }) = self.running.take().map(|check| check.kind) {
            answer(replies, &Ok(Audit::default()));
        }
        if let Some((audit, replies)) = self.repair.take() {
            answer(replies, &Ok(audit));
        }
    }

    /// Call when the query has changed. Abandons the running check. Whoever waited for it gets an
    /// audit of the new query.
    pub(crate) fn restart(&mut self, audit_period: Duration) {
        self.schedule = Schedule::new(audit_period);
        if let Some(Kind::Audit { replies, .. }) = self.running.take().map(|check| check.kind) {
            self.waiting.extend(replies);
        }
    }

    /// Call when a list has failed. Audits that wait for it, as their repair or as the first list,
    /// fail with its error.
    pub(crate) fn list_failed(&mut self, error: &Error, has_synced: bool) {
        let mut replies =
            (self.repair.as_mut()).map_or(Vec::new(), |repair| mem::take(&mut repair.1));
        if !has_synced || self.repair.is_some() {
            replies.append(&mut self.waiting);
            replies.extend(std::iter::from_fn(|| self.requests.try_recv().ok()));
        }
        answer(replies, &Err(error.clone()));
    }

    /// Asks for an audit, no sooner than after `delay`, which also holds for one that is already due.
    pub(crate) fn doubt(&mut self, delay: Duration) {
        let earliest = Instant::now() + delay;
        self.schedule.put_off(earliest);
        self.schedule.doubt(earliest);
        self.monitor.update(|stats| stats.in_doubt = true);
    }

    /// Ready with the next check, once one is due.
    fn poll_start<T>(&mut self, cx: &mut Context<'_>, scene: &mut Scene<'_, T>) -> Poll<Running> {
        if !scene.feed.has_synced || self.repair.is_some() {
            return Poll::Pending;
        }
        let is_audit = !self.waiting.is_empty() || {
            // While no watch is open the server is probably unwell, so only a user's audit starts.
            let Some(watch) = scene.watch else {
                return Poll::Pending;
            };
            let audit = (self.schedule.due()).map(|due| due.max(watch.sent + ACCEPTANCE));
            let is_new = |heard: &Instant| self.expired.is_none_or(|expired| *heard > expired);
            let silent_since = watch.heard.filter(|at| watch.lag.is_none() && is_new(at));
            let silence = if scene.feed.is_ordered() {
                SILENCE
            } else {
                UNORDERED_SILENCE
            };
            let witness = silent_since.map(|at| at.max(self.witnessed) + silence);
            let Some(due) = audit.into_iter().chain(witness).min() else {
                return Poll::Pending;
            };
            ready!(self.alarm.poll(cx, due));
            audit == Some(due)
        };

        let (endpoint, position) = (scene.endpoint.clone(), scene.feed.position().cloned());
        let began = Instant::now();
        Poll::Ready(if is_audit {
            scene.feed.touched = Some(HashSet::new());
            Running {
                kind: Kind::Audit {
                    replies: mem::take(&mut self.waiting),
                    for_doubt: self.schedule.audit_began(began),
                },
                stage: Stage::Asking(Box::pin(Survey::list(endpoint, scene.page_size, position))),
            }
        } else {
            self.witnessed = began;
            Running {
                kind: Kind::Witness,
                stage: Stage::Asking(Box::pin(Survey::witness(endpoint, position))),
            }
        })
    }

    /// Advances a check. Ready once it is over, with the fault that it found, if any. While it is
    /// pending, it is put back into `self.running`.
    fn poll_running<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut running: Running,
        scene: &mut Scene<'_, T>,
    ) -> Poll<Option<Fault>> {
        let heard = scene.watch.and_then(|watch| watch.heard);
        // Abandon a witness if the main watch has since sent something, or has ended.
        if matches!(running.kind, Kind::Witness) && heard.is_none_or(|at| at >= self.witnessed) {
            return Poll::Ready(None);
        }
        if let Stage::Asking(asking) = &mut running.stage
            && let Poll::Ready(result) = asking.as_mut().poll(cx)
        {
            running.stage = match result {
                Ok(survey) => Stage::Settling(Findings {
                    version: survey.version.clone(),
                    is_rewound: survey.is_rewound,
                    differences: survey.differences(&scene.feed.mirror),
                    at: Instant::now(),
                    progress: (scene.feed.position().cloned(), Instant::now()),
                    has_rewatched: false,
                }),
                Err(fault) => return Poll::Ready(self.failed(running.kind, fault, scene)),
            };
        }
        if let Stage::Settling(findings) = &mut running.stage
            && (findings.deadline(scene)).is_none_or(|at| self.alarm.poll(cx, at).is_ready())
        {
            return Poll::Ready(self.conclude(running.kind, findings, scene));
        }
        self.running = Some(running);
        Poll::Pending
    }

    /// Handles a check whose request failed. Returns a fault if the main watch must end for it.
    fn failed<T>(&mut self, kind: Kind, fault: Fault, scene: &mut Scene<'_, T>) -> Option<Fault> {
        let Kind::Audit { replies, for_doubt } = kind else {
            if fault.is_expiry() {
                self.expired = Some(Instant::now());
                scene.feed.doubt = Some("the server's history has moved on from a silent watch");
            }
            // If the server refuses the request's format or length, pass that on to the protocol.
            // It falls back to a plainer request, which later witnesses use too.
            let is_unacceptable = matches!(fault.code(), Some(406 | 414 | 415 | 431));
            return (is_unacceptable || matches!(fault, Fault::Overdue(_))).then_some(fault);
        };
        scene.feed.touched = None;
        if for_doubt {
            self.doubt(fault.retry_after().unwrap_or_default().min(MAX_RETRY_AFTER));
        }
        // An audit's list has no fallbacks for a server that cannot page or encode it. The
        // reflector's own list does, so settle the doubt by a relist.
        let needs_list = for_doubt && fault.is_in_the_list();
        let error = Error::new(&scene.endpoint.query, "audit", fault, false);
        tracing::warn!("{error}");
        self.monitor.update(|stats| stats.errors += 1);
        answer(replies, &Err(error));
        needs_list.then_some(Fault::Drift)
    }

    /// Ends a check that has settled. Returns a fault if differences remain.
    fn conclude<T>(
        &mut self,
        kind: Kind,
        findings: &mut Findings,
        scene: &mut Scene<'_, T>,
    ) -> Option<Fault> {
        let drifted = findings.differences.len();
        let Kind::Audit { replies, .. } = kind else {
            self.contact = findings.at;
            return (drifted > 0).then_some(Fault::Withheld);
        };
        scene.feed.touched = None;
        let needs_repair = drifted > 0 || findings.is_rewound;
        let in_doubt = needs_repair || self.schedule.has_doubt();
        self.monitor.update(|stats| {
            stats.audits += 1;
            stats.drifted += drifted as u64;
            stats.in_doubt = in_doubt;
        });
        let audit = survey::report(mem::take(&mut findings.differences));
        if !needs_repair {
            if !in_doubt {
                scene.feed.vindicate();
            }
            answer(replies, &Ok(audit));
            return None;
        }
        tracing::warn!(
            "{}: an audit found {} objects missing, {} extra and {} stale; listing again",
            scene.endpoint.query,
            audit.missing.len(),
            audit.extra.len(),
            audit.stale.len(),
        );
        scene.feed.withdraw_version();
        self.repair = Some((audit, replies));
        Some(Fault::Drift)
    }
}

impl Findings {
    /// Drops the differences that the watch has brought events for. Returns until when it may still
    /// bring the others, or `None` if waiting is pointless.
    fn deadline<T>(&mut self, scene: &mut Scene<'_, T>) -> Option<Instant> {
        for key in scene.feed.touched.iter_mut().flat_map(HashSet::drain) {
            self.differences.remove(&key);
        }
        let position = scene.feed.position().filter(|_| scene.feed.is_ordered());
        let order = (position.zip(self.version.as_ref())).and_then(|(at, to)| at.compare(to));
        if self.differences.is_empty() || order.is_some_and(Ordering::is_ge) {
            return None;
        }
        // While the watch advances towards the list's version, keep waiting: it is only behind.
        if order.is_some() && position != self.progress.0.as_ref() {
            (self.progress, self.has_rewatched) = ((position.cloned(), Instant::now()), false);
        }
        let watch = scene.watch.filter(|_| order.is_some());
        if let Some(watch) = watch.filter(|w| w.sent > self.progress.1 && !self.has_rewatched) {
            (self.progress.1, self.has_rewatched) = (watch.sent, true);
        }
        let heard = watch.and_then(|watch| watch.heard);
        let lag = scene.watch.and_then(|watch| watch.lag).unwrap_or_default();
        Some(heard.unwrap_or(self.at).max(self.progress.1) + SETTLING + lag)
    }
}

fn answer(replies: Vec<Reply>, result: &Result<Audit, Error>) {
    for reply in replies {
        // The caller may have stopped waiting.
        drop(reply.send(result.clone()));
    }
}
