//! When the next audit is due, by the query's period or after a doubt. No I/O and no clock.

use std::time::Duration;

use tokio::time::Instant;

use crate::timing::{BETWEEN_AUDITS, GATHERING, HEALTHY_BEFORE_AUDIT, jittered};

/// A period beyond this would overflow the clock, and is as good as never.
const LONGEST_PERIOD: Duration = Duration::from_hours(24 * 3650);

pub(super) struct Schedule {
    pub(super) period: Duration,
    /// When the periodic audit is due.
    pub(super) periodic: Option<Instant>,
    /// How far failing watches may put it off.
    latest: Option<Instant>,
    /// When the audit for a doubt is due.
    pub(super) doubted: Option<Instant>,
    /// When an audit last began for a doubt, and how long the next must wait after that.
    last: Option<(Instant, Duration)>,
}

impl Schedule {
    pub(super) fn new(period: Duration) -> Self {
        Self {
            period: period.min(LONGEST_PERIOD),
            periodic: None,
            latest: None,
            doubted: None,
            last: None,
        }
    }

    /// Asks for an audit, no sooner than `earliest`, unless one is due already.
    pub(super) fn doubt(&mut self, earliest: Instant) {
        if self.doubted.is_none() {
            // After a long time without doubts, the backoff starts afresh.
            let is_long_ago = |&mut (at, interval): &mut (Instant, Duration)| {
                earliest > at + BETWEEN_AUDITS.end.max(interval * 4)
            };
            self.last.take_if(is_long_ago);
            let allowed = self.last.map(|(at, interval)| at + jittered(interval));
            self.doubted = allowed.max(Some(earliest + jittered(GATHERING)));
        }
    }

    /// Repeats a failed audit at this moment, whatever the earlier ones.
    pub(super) fn retry(&mut self, at: Instant) {
        self.last = None;
        self.doubted = Some(at);
    }

    /// An audit begins, which covers every doubt so far.
    pub(super) fn audit_began(&mut self, now: Instant) {
        if self.doubted.take().is_some() {
            let doubled = self.last.map(|(_, interval)| interval * 2);
            let interval = doubled.unwrap_or(BETWEEN_AUDITS.start);
            self.last = Some((now, interval.min(BETWEEN_AUDITS.end)));
        }
    }

    /// Restarts the period, since the cache was compared with a list that began then.
    pub(super) fn compared(&mut self, at: Instant) {
        self.periodic = (!self.period.is_zero()).then(|| at + jittered(self.period));
        self.latest = self.periodic.map(|due| due + self.period / 4);
    }

    /// Puts the periodic audit off after a failed watch, but by no more than a quarter of its period.
    /// Behind a proxy that cuts every connection, it would never come otherwise.
    pub(super) fn watch_failed(&mut self, now: Instant) {
        self.periodic = self.periodic.max(self.rested(now).min(self.latest));
    }

    /// Puts the periodic audit off after one that failed, and may be retried at this moment.
    pub(super) fn audit_failed(&mut self, retry_at: Instant) {
        self.periodic = self.periodic.max(self.rested(retry_at));
    }

    fn rested(&self, from: Instant) -> Option<Instant> {
        (self.periodic).map(|_| from + jittered(HEALTHY_BEFORE_AUDIT.min(self.period)))
    }
}
