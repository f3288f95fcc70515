//! Keeps a manager from sending requests for as long as a busy server has asked.
//!
//! The guard asks here before it sends. API Priority and
//! Fairness throttles a user, not an object: if each key backed off alone, a thousand keys would go
//! on asking a server that has just said it is overloaded.

use std::collections::HashMap;
use std::time::Duration;

use kinformer::client::{Error, ErrorKind};
use kinformer::watch::Resource;
use parking_lot::Mutex;
use tokio::time::Instant;

/// The longest `Retry-After` that is obeyed, so that one wrong header cannot stop a manager.
pub(crate) const LONGEST: Duration = Duration::from_secs(300);

/// When each pause ends: that of one resource, or under `None` that of all.
///
/// Informers and Events ignore pauses, since they have their own backoff. So does the Lease, which must be
/// renewed in time.
#[derive(Default)]
pub(crate) struct Pause(Mutex<HashMap<Option<Resource>, Instant>>);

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
            pauses.retain(|_, until| now < *until);
            let until = pauses.entry(resource.cloned()).or_insert(now);
            *until = (*until).max(now + wait.min(LONGEST));
        }
    }

    pub(crate) fn remaining(&self, resource: Option<&Resource>) -> Option<Duration> {
        let pauses = self.0.lock();
        let binding = pauses
            .iter()
            .filter(|(of, _)| of.is_none() || of.as_ref() == resource);
        let until = binding.map(|(_, until)| *until).max()?;
        Some(until.saturating_duration_since(Instant::now())).filter(|left| !left.is_zero())
    }
}
