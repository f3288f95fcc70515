//! Our own Lease: creating it, renewing it, and retiring it.
//!
//! Every renewal is a compare-and-swap, so none succeeds after another replica has evicted us.

use std::time::Instant;

use kinformer::watch::ResourceVersion;

use super::messages::{Answer, Request, Timing};
use super::safeguard::{Safeguard, keeps};
use crate::marks::WriteLog;
use crate::record::{ReplicaId, VERSION};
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
}

#[derive(Debug, PartialEq)]
enum Lease {
    NotCreated,
    /// It may exist, at some version.
    Unknown,
    At(ResourceVersion),
    /// It was retired or deleted. This id is finished.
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
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.lease == Lease::Ended
    }

    /// The next request, if one is due. With `retires`, it works towards retiring the Lease.
    pub(super) fn poll(
        &mut self,
        status: Status,
        retires: bool,
        log: &WriteLog,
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
        let mut report = |status| {
            self.beat += 1;
            Report {
                version: VERSION,
                beat: self.beat,
                status,
                marks: log.marks(now),
            }
        };
        let request = match &self.lease {
            // It names no record, so a create that lands after we gave it up is given no slots.
            Lease::NotCreated => Request::Join(self.id, report(Status::default())),
            Lease::Unknown => Request::Read(self.id),
            Lease::At(version) if retires => {
                Request::Retire(self.id, version.clone(), report(status))
            }
            Lease::At(version) => Request::Renew(self.id, version.clone(), report(status)),
            Lease::Ended => return None,
        };
        (self.in_flight, self.earliest) = (Some(now), now + self.timing.tick());
        Some(request)
    }

    /// Returns until when the Lease now covers us, if this was a renewal that succeeded.
    pub(super) fn answered(
        &mut self,
        request: Request,
        answer: Answer,
        now: Instant,
    ) -> Option<Instant> {
        let (sent, published) = (self.in_flight.take()?, self.published.take());
        match (request, answer) {
            (Request::Retire(..), Answer::Done(_)) => self.lease = Lease::Ended,
            (Request::Join(_, report) | Request::Renew(_, _, report), Answer::Done(version)) => {
                (self.lease, self.published) = (Lease::At(version), Some(report.status));
                self.due = sent + self.timing.retry_period;
                self.unechoed.get_or_insert((report.beat, now));
                // Others start to count no earlier than the write arrives, so we count from before.
                let start = if keeps(Safeguard::CountFromSending) {
                    sent
                } else {
                    now
                };
                return Some(start + self.timing.renew_deadline);
            }
            (_, Answer::Done(version)) => self.lease = Lease::At(version),
            // An earlier request of ours may have landed after all.
            (_, Answer::Conflict) => self.lease = Lease::Unknown,
            (_, Answer::Gone) => {
                self.lease = Lease::Ended;
                // We never had it, as when the namespace is missing. Another try can wait.
                if published.is_none() {
                    self.earliest = sent + self.timing.retry_period;
                }
            }
            (request, Answer::Failed(pause)) => {
                let pause = pause.unwrap_or_default().min(self.timing.lease_duration);
                self.earliest = (sent + self.timing.retry_period).max(now + pause);
                if let Request::Join(..) = request {
                    self.lease = Lease::Unknown;
                }
            }
        }
        None
    }

    /// When a successor under a new id may send its first request.
    pub(super) fn earliest(&self) -> Instant {
        self.earliest
    }

    /// Notes the beat that the latest snapshot shows for our own Lease.
    pub(super) fn echoed(&mut self, beat: u64) {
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
