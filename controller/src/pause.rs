//! Keeps a manager from sending requests for as long as a busy server has asked.
//!
//! The guard asks here before it sends. API Priority and
//! Fairness throttles a user, not an object: if each key backed off alone, a thousand keys would go
//! on asking a server that has just said it is overloaded. Nor must they all come back in one
//! moment, so each reconcile that meets a pause gets a place in a line.

use std::collections::HashMap;
use std::time::Duration;

use kinformer::client::{Error, ErrorKind};
use kinformer::watch::Resource;
use parking_lot::Mutex;
use tokio::time::Instant;

/// The longest `Retry-After` that is obeyed, so that one wrong header cannot stop a manager.
pub(crate) const LONGEST: Duration = Duration::from_secs(300);

/// After a pause, this many of its reconciles start in a second, and `ACCELERATION` more in each further one.
const FIRST_RATE: f64 = 20.0;
const ACCELERATION: f64 = 10.0;

/// The pause of each resource, or under `None` that of all.
///
/// Informers and Events ignore pauses, since they have their own backoff. So does the Lease, which must be
/// renewed in time.
#[derive(Default)]
pub(crate) struct Pause(Mutex<HashMap<Option<Resource>, Line>>);

struct Line {
    /// When the pause ends.
    opens: Instant,
    length: u32,
}

impl Pause {
    /// Begins or extends a pause, if `error` is a 429 with `Retry-After`.
    ///
    /// Priority and Fairness answers in plain text, and that pauses all requests. A 429 with a
    /// `Status` body pauses only `resource`: it may come from one watch cache that cannot start.
    pub(crate) fn observe(&self, resource: Option<&Resource>, error: &Error) {
        let is_status = error
            .status()
            .is_some_and(|status| !status.reason().is_empty());
        let resource = resource.filter(|_| is_status);
        if let (ErrorKind::TooManyRequests, Some(wait)) = (error.kind(), error.retry_after()) {
            let (mut pauses, now) = (self.0.lock(), Instant::now());
            pauses.retain(|_, line| now < line.opens);
            let line = pauses.entry(resource.cloned()).or_insert(Line {
                opens: now,
                length: 0,
            });
            line.opens = line.opens.max(now + wait.min(LONGEST));
        }
    }

    pub(crate) fn remaining(&self, resource: Option<&Resource>) -> Option<Duration> {
        self.with_line(resource, |line| line.opens - Instant::now())
    }

    /// When a reconcile that has met a pause is to be retried. `None` if there is no pause.
    pub(crate) fn join_line(&self, resource: Option<&Resource>) -> Option<Instant> {
        self.with_line(resource, |line| {
            let ahead = f64::from(line.length);
            line.length = line.length.saturating_add(1);
            // The time by which that many have started, at a rate that rises evenly.
            let rate = (FIRST_RATE.powi(2) + 2.0 * ACCELERATION * ahead).sqrt();
            line.opens + Duration::from_secs_f64((rate - FIRST_RATE) / ACCELERATION)
        })
    }

    /// Calls `act` with the longest pause that holds for a resource now.
    fn with_line<R>(
        &self,
        resource: Option<&Resource>,
        act: impl FnOnce(&mut Line) -> R,
    ) -> Option<R> {
        let mut pauses = self.0.lock();
        let binding = (pauses.iter_mut()).filter(|(of, _)| of.is_none() || of.as_ref() == resource);
        let line = binding
            .map(|(_, line)| line)
            .max_by_key(|line| line.opens)?;
        (Instant::now() < line.opens).then(|| act(line))
    }
}
