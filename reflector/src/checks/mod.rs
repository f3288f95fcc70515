//! Checks, while the watch stays open, that the cache still agrees with the server. client-go has
//! nothing like it. [`exchange`](crate::exchange) polls the checks whenever it waits.
//!
//! - An **audit** lists everything. It runs when a user asks, once a period, or after a *doubt*: a
//!   sign that the cache may be wrong, such as an event for an object that is not cached.
//! - A **second watch** is a brief one from our version, made when the first has been silent.
//!   A quiet resource and a proxy that buffers the watch look alike, but the proxy releases the
//!   second one's events when that ends.
//!
//! A silent watch is not checked by a list "not older than" our version. On etcd 3.4 the watch
//! cache of a quiet resource stays behind that version, and answers 504.
//!
//! One of the two runs at a time. [Catch-ups](catch_ups) run beside it.

mod catch_ups;
mod check;
mod schedule;
mod survey;

use std::collections::HashSet;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use kinformer_watch::CacheState;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use self::catch_ups::CatchUps;
use self::check::{Check, Findings, Standing};
use self::schedule::Schedule;
pub(crate) use self::survey::Focus;
use self::survey::Reading;
use crate::alarm::Alarm;
use crate::control::{Inbox, Order, Reply};
use crate::endpoint::Endpoint;
use crate::fault::Fault;
use crate::protocol::{Doubt, Protocol, Trust};
use crate::report::Report;
use crate::timing::{
    ACCEPTANCE, AFTER_OVERLOAD, Backoff, LONG_SETTLING, SETTLING, SILENCE, UNORDERED_SILENCE,
};
use crate::tracker::Tracker;
use crate::{Audit, Error};

pub(crate) struct Checks {
    inbox: Inbox,
    catch_ups: CatchUps,
    /// Those who wait for the next audit to begin.
    waiting: Vec<Reply>,
    running: Option<(Purpose, Check)>,
    /// The findings of an audit that the next list will repair, and the callers who get them then.
    repair: Option<Answer>,
    schedule: Schedule,
    /// The trust when a doubt was last scheduled.
    scheduled: Trust,
    /// Spaces the retries of a failed audit.
    backoff: Backoff,
    turns: Arc<Semaphore>,
    /// When the last second watch began.
    second_watch_began: Instant,
    /// When a second watch last got 410 Gone. No other is made until the first has brought
    /// something, since it would get the same.
    expired: Option<Instant>,
    alarm: Alarm,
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
    pub(crate) tracker: &'a mut Tracker<T>,
    pub(crate) protocol: &'a mut Protocol,
    pub(crate) report: &'a mut Report<T>,
    pub(crate) endpoint: &'a Endpoint,
    pub(crate) watch: Option<Watching>,
}

enum Purpose {
    /// An audit for these callers, and for the doubts up to this count.
    Audit(Vec<Reply>, u64),
    /// An audit that settles no doubt, since the watch cache may be behind.
    Periodic,
    SecondWatch,
}

/// The result of an audit, and who gets it.
#[derive(Default)]
pub(crate) struct Answer(Audit, Vec<Reply>);

impl Checks {
    pub(crate) fn new(inbox: Inbox, audit_period: Duration, turns: crate::Turns) -> Self {
        Self {
            inbox,
            catch_ups: CatchUps::new(turns.catch_ups),
            waiting: Vec::new(),
            running: None,
            repair: None,
            schedule: Schedule::new(audit_period),
            scheduled: Trust::default(),
            backoff: Backoff::default(),
            turns: turns.audits,
            second_watch_began: Instant::now(),
            expired: None,
            alarm: Alarm::default(),
        }
    }

    /// Takes orders, and starts and advances checks. An error ends the watch.
    pub(crate) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        scene: &mut Scene<'_, T>,
    ) -> Result<(), Fault> {
        while let Poll::Ready(Some(order)) = self.inbox.poll_recv(cx) {
            self.take(order)?;
        }
        if let Some(keys) = scene.tracker.touched.take() {
            let own = self.running.iter_mut().map(|(_, check)| check);
            for check in own.chain(self.catch_ups.running.iter_mut().map(|(check, _)| check)) {
                check.touch(&keys, scene);
                scene.tracker.touched = Some(HashSet::new());
            }
        }
        self.catch_ups.poll(cx, scene)?;
        while let Poll::Ready(outcome) = self.poll_own(cx, scene) {
            outcome?;
        }
        Ok(())
    }

    /// Whether someone waits for the next list to be a consistent read.
    pub(crate) fn is_awaited(&self) -> bool {
        self.catch_ups.is_awaited() || !self.waiting.is_empty()
    }

    /// Call when a list begins. It serves every order so far, and no other is taken until its end.
    pub(crate) fn list_began(&mut self) {
        while let Ok(order) = self.inbox.try_recv() {
            drop(self.take(order));
        }
        self.catch_ups.list_began();
        if let Some((Purpose::Audit(replies, _), _)) = self.running.take() {
            self.waiting.extend(replies);
        }
    }

    /// Call when that list is complete. Returns the answer to send once the sink has taken it.
    pub(crate) fn listed(&mut self) -> [Answer; 2] {
        self.schedule.doubted = None;
        self.schedule.compared(Instant::now());
        self.catch_ups.listed();
        let clean = Answer(Audit::default(), mem::take(&mut self.waiting));
        [self.repair.take().unwrap_or_default(), clean]
    }

    /// Call when a step has failed. If it was a list, the audits that waited for it fail too.
    pub(crate) fn failed(&mut self, error: &Error, was_listing: bool) {
        self.schedule.watch_failed(Instant::now());
        if was_listing {
            fail(mem::take(&mut self.waiting), error);
            (self.repair.iter_mut()).for_each(|repair| fail(mem::take(&mut repair.1), error));
        }
    }

    /// Puts the audit for the present doubt off, since the server has turned a probe away.
    pub(crate) fn spare_the_server(&mut self, trust: Trust) {
        let seconds = match trust.weighs(Doubt::Contradicted) {
            true => AFTER_OVERLOAD.start,
            false => fastrand::u64(AFTER_OVERLOAD),
        };
        let earliest = Instant::now() + Duration::from_secs(seconds);
        self.scheduled = trust;
        self.schedule.doubt(earliest);
        self.schedule.doubted = self.schedule.doubted.max(Some(earliest));
    }

    fn take(&mut self, order: Order) -> Result<(), Fault> {
        match order {
            Order::Relist => return Err(Fault::Relist),
            Order::Audit(reply) => self.waiting.push(reply),
            Order::CatchUp(request) => self.catch_ups.add(request),
        }
        Ok(())
    }

    /// Ready when an audit or a second watch has ended.
    fn poll_own<T>(
        &mut self,
        cx: &mut Context<'_>,
        scene: &mut Scene<'_, T>,
    ) -> Poll<Result<(), Fault>> {
        let trust = scene.protocol.trust;
        if let Some((doubt, cause)) = trust
            .doubt
            .filter(|_| trust.doubts != self.scheduled.doubts)
        {
            // Nothing acts on a cache that is contradicted, so its audit is not put off for long.
            if doubt >= Doubt::Contradicted && !self.scheduled.weighs(doubt) {
                self.schedule.doubted = None;
            }
            if self.schedule.doubted.is_none() {
                tracing::info!("{}: an audit is due: {cause}", scene.endpoint.query);
            }
            self.schedule.doubt(Instant::now());
        }
        self.scheduled = trust;

        let heard = scene.watch.and_then(|watch| watch.heard);
        let is_needless = |(purpose, _): &mut (Purpose, Check)| match purpose {
            Purpose::SecondWatch => heard.is_none_or(|at| at >= self.second_watch_began),
            Purpose::Periodic => trust.state() != CacheState::Live || !self.waiting.is_empty(),
            Purpose::Audit(..) => false,
        };
        self.running.take_if(is_needless);
        let (purpose, mut check) = match self.running.take() {
            Some(running) => running,
            None => ready!(self.poll_start(cx, scene)),
        };
        Poll::Ready(match check.poll(cx, scene) {
            Poll::Ready(Ok(findings)) => self.conclude(purpose, &check, findings, scene),
            Poll::Ready(Err(fault)) => self.abandon(purpose, fault, scene),
            Poll::Pending => {
                self.running = Some((purpose, check));
                return Poll::Pending;
            }
        })
    }

    /// Ready with the next check, once one is due.
    fn poll_start<T>(
        &mut self,
        cx: &mut Context<'_>,
        scene: &mut Scene<'_, T>,
    ) -> Poll<(Purpose, Check)> {
        let trust = scene.protocol.trust;
        if scene.watch.is_none() && scene.protocol.is_listing() {
            return Poll::Pending;
        }
        let reading = if self.waiting.is_empty() {
            // While no watch is open the server is probably unwell, so only a user's audit starts.
            let Some(watch) = scene.watch else {
                return Poll::Pending;
            };
            let is_new = |heard: &Instant| self.expired.is_none_or(|expired| *heard > expired);
            let silent_since = watch.heard.filter(|at| watch.lag.is_none() && is_new(at));
            let silence = match trust.is_ordered() {
                true => SILENCE,
                false => UNORDERED_SILENCE,
            };
            let periodic = (self.schedule.periodic).filter(|_| trust.state() == CacheState::Live);
            let second_watch = silent_since.map(|at| at.max(self.second_watch_began) + silence);
            let due = [
                (self.schedule.doubted, Reading::Consistent),
                (periodic, Reading::Cached),
                (second_watch, Reading::SecondWatch),
            ];
            let due = (due.into_iter()).filter_map(|(due, reading)| Some((due?, reading)));
            let Some((due, reading)) = due.min_by_key(|(due, _)| *due) else {
                return Poll::Pending;
            };
            ready!(self.alarm.poll(cx, due.max(watch.sent + ACCEPTANCE)));
            reading
        } else {
            Reading::Consistent
        };

        Poll::Ready(match reading {
            Reading::SecondWatch => {
                self.second_watch_began = Instant::now();
                let check = Check::of_losses(reading, SETTLING, scene);
                (Purpose::SecondWatch, check)
            }
            Reading::Cached => self.periodic(reading, scene),
            _ => {
                self.schedule.audit_began(Instant::now());
                let reading = match trust.weighs(Doubt::Contradicted) {
                    true => Reading::Insistent,
                    false => Reading::Consistent,
                };
                let purpose = Purpose::Audit(mem::take(&mut self.waiting), trust.doubts);
                (purpose, Check::of_losses(reading, SETTLING, scene))
            }
        })
    }

    fn periodic<T>(&self, reading: Reading, scene: &mut Scene<'_, T>) -> (Purpose, Check) {
        let patience = (self.schedule.period / 8).clamp(SETTLING, LONG_SETTLING);
        let check =
            Check::of_losses(reading, patience, scene).in_turn(Some(Arc::clone(&self.turns)));
        (Purpose::Periodic, check)
    }

    /// Handles a check whose request failed.
    fn abandon<T>(
        &mut self,
        purpose: Purpose,
        fault: Fault,
        scene: &mut Scene<'_, T>,
    ) -> Result<(), Fault> {
        let trust = &mut scene.protocol.trust;
        if let Purpose::SecondWatch = purpose {
            if fault.is_expiry() {
                self.expired = Some(Instant::now());
                let cause = "the server's history has moved on from a silent watch";
                trust.raise(Doubt::Suspected, cause);
            }
            // If the server refuses the request's format or length, pass that on to the protocol.
            // It falls back to a plainer request, which later second watches use too.
            let is_unacceptable = matches!(fault.code(), Some(406 | 414 | 415 | 431));
            let ends_watch = is_unacceptable || matches!(fault, Fault::Overdue(_));
            return if ends_watch { Err(fault) } else { Ok(()) };
        }
        let retry_at = Instant::now() + self.backoff.after(&fault);
        self.schedule.audit_failed(retry_at);
        match trust.doubt {
            Some((doubt, _)) if doubt >= Doubt::Contradicted => self.schedule.retry(retry_at),
            Some(_) => self.schedule.doubt(retry_at),
            None => {}
        }
        // An audit's list has no fallbacks for a server that cannot page or encode it. The
        // reflector's own list does, so a relist takes its place.
        let is_own = trust.doubt.is_some() || matches!(purpose, Purpose::Periodic);
        let needs_list = is_own && fault.is_in_the_list();
        let error = scene.log_failure("audit", fault);
        if let Purpose::Audit(replies, _) = purpose {
            fail(replies, &error);
        }
        if needs_list {
            Err(Fault::Relist)
        } else {
            Ok(())
        }
    }

    /// Handles a check that has settled.
    fn conclude<T>(
        &mut self,
        purpose: Purpose,
        check: &Check,
        findings: Findings,
        scene: &mut Scene<'_, T>,
    ) -> Result<(), Fault> {
        let is_ahead = findings.standing == Standing::Ahead;
        let is_clean = findings.audit.is_clean() && !findings.is_incomparable;
        let (replies, doubts) = match purpose {
            Purpose::SecondWatch if findings.lost() > 0 => return Err(Fault::Withheld),
            Purpose::SecondWatch => {
                (scene.endpoint.monitor).heard(scene.tracker.position(), check.began);
                return Ok(());
            }
            // The watch cache was behind us, so only a consistent list can tell what that means.
            Purpose::Periodic if check.reading == Reading::Cached && is_ahead && !is_clean => {
                self.running = Some(self.periodic(Reading::Consistent, scene));
                return Ok(());
            }
            Purpose::Periodic => (Vec::new(), None),
            Purpose::Audit(replies, doubts) => (replies, Some(doubts)),
        };
        self.backoff = Backoff::default();
        self.schedule.compared(check.began);
        scene.endpoint.monitor.update(|stats| stats.audits += 1);
        if is_clean && (!is_ahead || check.reading == Reading::Cached) {
            doubts.inspect(|&doubts| scene.protocol.trust.found_right(doubts));
            Answer(findings.audit, replies).send();
            return Ok(());
        }
        let fault = scene.report_differences(&findings);
        self.repair = Some(Answer(findings.audit, replies));
        Err(fault)
    }
}

impl Answer {
    pub(crate) fn send(self) {
        // A caller may have stopped waiting.
        (self.1.into_iter()).for_each(|reply| drop(reply.send(Ok(self.0.clone()))));
    }
}

impl<T> Scene<'_, T> {
    /// Counts and reports a check's failed request.
    fn log_failure(&self, verb: &'static str, fault: Fault) -> Error {
        let error = Error::new(&self.endpoint.query, verb, fault, false);
        tracing::warn!("{error}");
        self.endpoint.monitor.update(|stats| stats.errors += 1);
        error
    }

    /// Counts and reports what a check has found wrong, and returns the fault that leads to the repair.
    fn report_differences(&mut self, findings: &Findings) -> Fault {
        let (query, audit) = (&self.endpoint.query, &findings.audit);
        let trust = &mut self.protocol.trust;
        // Until a watch has passed the list's version, a late event looks just like a lost one.
        let lost = if trust.is_ordered() {
            findings.lost()
        } else {
            0
        };
        let is_proven = findings.standing != Standing::Late;
        self.endpoint.monitor.update(|stats| {
            stats.drifted += if is_proven { lost as u64 } else { 0 };
            stats.amended += findings.amended as u64;
        });
        trust.found_wrong(match findings.standing {
            Standing::Ahead => Doubt::Diverged,
            _ if lost == 0 => {
                tracing::info!("{query}: an audit cannot vouch for the cache; listing again");
                return Fault::Relist;
            }
            Standing::Late => Doubt::Unverified,
            _ => Doubt::Contradicted,
        });
        let [missing, extra, stale] = [&audit.missing, &audit.extra, &audit.stale].map(Vec::len);
        tracing::warn!(
            "{query}: {missing} objects are missing, {extra} extra and {stale} stale; listing again"
        );
        Fault::Drift
    }
}

fn fail(replies: Vec<Reply>, error: &Error) {
    (replies.into_iter()).for_each(|reply| drop(reply.send(Err(error.clone()))));
}
