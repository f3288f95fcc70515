//! When the next audit is due, by the query's period or after a doubt. No I/O and no clock.

use std::time::Duration;

use tokio::time::Instant;

/// The delay from a doubt to its audit. A burst of doubts then shares one audit, and a watch that
/// is about to get 410 relists first, which makes the audit needless.
const GATHERING: Duration = Duration::from_secs(1);
/// The least time between two audits for doubts starts at this, and doubles up to the next.
const FIRST_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_INTERVAL: Duration = Duration::from_secs(600);
/// A period beyond this would overflow the clock, and is as good as never.
const LONGEST_PERIOD: Duration = Duration::from_hours(24 * 3650);

/// Audits for doubts back off, so that a server which contradicts itself all the time gets few
/// lists.
pub(super) struct Schedule {
    period: Duration,
    /// When the periodic audit is due.
    periodic: Option<Instant>,
    /// When the audit for a doubt is due.
    doubted: Option<Instant>,
    /// When an audit last began for a doubt, and how long the next must wait after that.
    last: Option<(Instant, Duration)>,
}

impl Schedule {
    pub(super) fn new(period: Duration) -> Self {
        Self {
            period: period.min(LONGEST_PERIOD),
            periodic: None,
            doubted: None,
            last: None,
        }
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.periodic.into_iter().chain(self.doubted).min()
    }

    pub(super) fn has_doubt(&self) -> bool {
        self.doubted.is_some()
    }

    /// Asks for an audit, no sooner than `earliest`.
    pub(super) fn doubt(&mut self, earliest: Instant) {
        if self.doubted.is_none() {
            // After a long time without doubts, the backoff starts afresh.
            let is_long_ago = |&mut (at, interval): &mut (Instant, Duration)| {
                earliest > at + LONGEST_INTERVAL.max(interval * 4)
            };
            self.last.take_if(is_long_ago);
            let allowed = self.last.map(|(at, interval)| at + jittered(interval));
            self.doubted = allowed.max(Some(earliest + jittered(GATHERING)));
        }
    }

    /// Keeps the audit for a doubt, if there is one, from beginning before `earliest`.
    pub(super) fn put_off(&mut self, earliest: Instant) {
        self.doubted = self.doubted.map(|due| due.max(earliest));
    }

    /// An audit begins, which covers every doubt so far. Returns whether there was one.
    pub(super) fn audit_began(&mut self, now: Instant) -> bool {
        let had_doubt = self.has_doubt();
        if had_doubt {
            let doubled = self.last.map(|(_, interval)| interval * 2);
            self.last = Some((now, doubled.unwrap_or(FIRST_INTERVAL).min(LONGEST_INTERVAL)));
        }
        self.listed(now);
        had_doubt
    }

    /// Call after a new list. It clears the doubt, and restarts the period.
    pub(super) fn listed(&mut self, now: Instant) {
        self.doubted = None;
        self.periodic = (!self.period.is_zero()).then(|| now + jittered(self.period));
    }
}

/// Up to a quarter more or less, so that clients that started together drift apart.
fn jittered(duration: Duration) -> Duration {
    duration.mul_f64(0.75 + fastrand::f64() / 2.0)
}
