//! Our own Lease: creating it, renewing it, and retiring it.
//!
//! Every renewal is a compare-and-swap, so none succeeds after another replica has evicted us, and
//! any change by someone else is noticed, a restore of etcd included.

use std::sync::Arc;
use std::time::Instant;

use kinformer::watch::ResourceVersion;

use super::messages::{Answer, Request, Timing};
use super::safeguard::{Safeguard, keeps};
use crate::record::ReplicaId;
use crate::report::{Report, Status};

#[derive(Debug)]
pub(super) struct Heartbeat {
    id: ReplicaId,
    timing: Timing,
    lease: Lease,
    /// When the request on its way was sent.
    in_flight: Option<Instant>,
    /// Nothing is sent before this.
    earliest: Instant,
    /// When to renew even if the status is the same.
    due: Instant,
    beat: u64,
    /// What the others are known to have been told.
    published: Option<Status>,
    /// The oldest successful beat that no snapshot has shown, and when it was answered.
    unechoed: Option<(u64, Instant)>,
    /// The beat that the latest snapshot shows.
    echoed: u64,
    streak: Option<Streak>,
}

/// Successful renewals, each before the deadline of the one before.
#[derive(Clone, Copy, Debug)]
struct Streak {
    first_beat: u64,
    last_beat: u64,
    deadline: Instant,
}

#[derive(Debug, PartialEq)]
enum Lease {
    NotCreated,
    /// It may exist, at some version.
    Unknown,
    At(ResourceVersion),
    /// Someone has cleared its holder, at this version, or deleted it. We retire it once more, so that
    /// the others need not wait for us.
    Lost(Option<ResourceVersion>),
    /// This id is finished.
    Ended,
}

impl Heartbeat {
    pub(super) fn new(id: ReplicaId, timing: Timing, earliest: Instant) -> Self {
        Self {
            id,
            timing,
            lease: Lease::NotCreated,
            in_flight: None,
            earliest,
            due: earliest,
            beat: 0,
            published: None,
            unechoed: None,
            echoed: 0,
            streak: None,
        }
    }

    pub(super) fn has_begun(&self) -> bool {
        self.beat > 0
    }

    pub(super) fn is_lost(&self) -> bool {
        matches!(self.lease, Lease::Lost(_) | Lease::Ended)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.lease == Lease::Ended
    }

    /// The next request, if one is due. With `retires`, it works towards retiring the Lease.
    /// `report` adds to a status what is sent only along with it.
    pub(super) fn poll(
        &mut self,
        status: Status,
        retires: bool,
        report: impl FnOnce(Status) -> Report,
        now: Instant,
    ) -> Option<Request> {
        if self.in_flight.is_some() {
            return None;
        } else if retires && self.lease == Lease::NotCreated {
            self.lease = Lease::Ended;
        }
        let has_news = retires || self.published.as_ref() != Some(&status);
        if now < self.earliest || now < self.due && !has_news {
            return None;
        }
        let beat = self.beat + 1;
        let report = |status| {
            Arc::new(Report {
                beat,
                is_retired: retires,
                ..report(status)
            })
        };
        let request = match &self.lease {
            // It names no record yet, so a create that lands after we gave it up is given no slots.
            Lease::NotCreated => Request::Join(self.id, report(status)),
            Lease::Unknown => Request::Read(self.id),
            Lease::At(version) if retires => {
                Request::Retire(self.id, Some(version.clone()), report(status))
            }
            Lease::At(version) => Request::Renew(self.id, version.clone(), report(status)),
            Lease::Lost(version) => Request::Retire(self.id, version.clone(), report(status)),
            Lease::Ended => return None,
        };
        self.beat = beat;
        self.in_flight = Some(now);
        self.earliest = now + self.timing.tick();
        Some(request)
    }

    pub(super) fn answered(&mut self, request: Request, answer: Answer, now: Instant) {
        let Some(sent) = self.in_flight.take() else {
            return;
        };
        self.published = None;
        match (request, answer) {
            (Request::Retire(..), Answer::Done(_)) => self.lease = Lease::Ended,
            _ if self.is_lost() => self.lease = Lease::Ended,
            (Request::Join(_, report) | Request::Renew(_, _, report), Answer::Done(version)) => {
                self.lease = Lease::At(version);
                self.renewed(&report, sent, now);
            }
            (_, Answer::Found(lease)) => {
                let known = self.streak.map_or(0, |streak| streak.last_beat);
                self.lease = if lease.report.beat < known && keeps(Safeguard::NoticeRestore) {
                    // The server has lost a renewal, and with it perhaps grants to replicas that are
                    // still at work. Left to expire, our Lease keeps its slots closed until they stop.
                    Lease::Ended
                } else if lease.has_holder && !lease.is_retired() {
                    Lease::At(lease.version)
                } else {
                    Lease::Lost(Some(lease.version))
                };
            }
            // An earlier request of ours may have landed after all.
            (_, Answer::Conflict | Answer::Done(_)) => self.lease = Lease::Unknown,
            (_, Answer::Gone) if self.streak.is_some() => self.lease = Lease::Lost(None),
            // We never had it, as when the namespace is missing. Another try can wait.
            (_, Answer::Gone) => {
                self.lease = Lease::Ended;
                self.earliest = sent + self.timing.retry_period;
            }
            (request, Answer::Failed(pause)) => {
                let pause = pause.unwrap_or_default().min(self.timing.lease_duration);
                self.earliest = (sent + self.timing.retry_period).max(now + pause);
                if let Request::Join(..) = request {
                    self.lease = Lease::Unknown;
                }
            }
        }
    }

    fn renewed(&mut self, report: &Report, sent: Instant, now: Instant) {
        // Others start to count no earlier than the write arrives, so we count from before.
        let start = match keeps(Safeguard::CountFromSending) {
            true => sent,
            false => now,
        };
        let unbroken = (self.streak)
            .filter(|streak| now < streak.deadline || !keeps(Safeguard::LookAfterLapse));
        self.streak = Some(Streak {
            first_beat: unbroken.map_or(report.beat, |streak| streak.first_beat),
            last_beat: report.beat,
            deadline: start + self.timing.renew_deadline,
        });
        self.due = sent + self.timing.retry_period;
        self.unechoed.get_or_insert((report.beat, now));
        self.published = Some(report.status.clone());
    }

    /// Until when the Lease covers us. It is `None` while our snapshot is from before the last break
    /// in the renewals, since our slots may have been taken during that.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let seen = self
            .streak
            .filter(|streak| self.echoed >= streak.first_beat);
        seen.map(|streak| streak.deadline)
    }

    /// When a successor under a new id may send its first request.
    pub(super) fn earliest(&self) -> Instant {
        self.earliest
    }

    /// Notes the beat that the latest snapshot shows for our own Lease.
    pub(super) fn echoed(&mut self, beat: u64) {
        self.echoed = beat;
        self.unechoed.take_if(|(awaited, _)| *awaited <= beat);
    }

    /// Whether the watch is so late to show our own write that a list should.
    pub(super) fn is_echo_late(&self, now: Instant) -> bool {
        (self.unechoed).is_some_and(|(_, since)| now >= since + self.timing.watch_patience())
    }

    /// Whether neither the watch nor a list shows our own writes, so we must be missing others' too.
    pub(super) fn is_blind(&self, now: Instant) -> bool {
        (self.unechoed).is_some_and(|(_, since)| now >= since + 2 * self.timing.retry_period)
    }
}
