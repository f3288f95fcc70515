//! What a client counts: its requests by method and status code, and its waits for the rate limit.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::{Method, StatusCode};

/// The counts of a client and of all that were made from it. See [`Client::stats`](crate::Client::stats).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Requests by method and status code. One that failed or was cancelled before its answer began
    /// has no code. A watch is one `GET`.
    pub requests: HashMap<(Method, Option<StatusCode>), u64>,
    /// Requests that have taken a token of the rate limit.
    pub limited: u64,
    /// The time that those waited for it, in all.
    pub waited: Duration,
}

#[derive(Default)]
pub(crate) struct Counters(Mutex<Stats>);

/// A request that is under way. It is counted when this is dropped.
pub(crate) struct Counted<'a> {
    counters: &'a Counters,
    method: Method,
    code: Option<StatusCode>,
}

impl Counters {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Stats> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn waited(&self, time: Duration) {
        let mut stats = self.lock();
        stats.limited += 1;
        stats.waited = stats.waited.saturating_add(time);
    }

    pub(crate) fn begin(&self, method: &Method) -> Counted<'_> {
        Counted {
            counters: self,
            method: method.clone(),
            code: None,
        }
    }
}

impl Counted<'_> {
    pub(crate) fn answered(mut self, code: StatusCode) {
        self.code = Some(code);
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        let key = (self.method.clone(), self.code);
        *self.counters.lock().requests.entry(key).or_default() += 1;
    }
}
