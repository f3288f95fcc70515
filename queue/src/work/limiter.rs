//! Computes how long a failed key waits for its retry, as client-go's default rate limiter does:
//! the longer of the key's exponential backoff and the wait for a token bucket that all keys share.

use std::borrow::Borrow;
use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;

use super::WorkQueueConfig;
use crate::trim::Trim;

/// How long a key's count of failures is kept after its last retry was due. Without a limit, keys
/// that are never passed to `forget` would pile up.
const RETENTION: Duration = Duration::from_hours(1);

pub(super) struct Limiter<K> {
    config: WorkQueueConfig,
    failures: HashMap<K, Failures>,
    next_sweep: Duration,
    /// When the token bucket will be full again. Each retry moves this on by one interval.
    full_at: Duration,
}

struct Failures {
    count: u32,
    expires: Duration,
}

impl<K: Eq + Hash> Limiter<K> {
    pub(super) fn new(config: WorkQueueConfig) -> Self {
        Self {
            config,
            failures: HashMap::default(),
            next_sweep: RETENTION,
            full_at: Duration::ZERO,
        }
    }

    /// Drops the counts that have expired, at most once in each [`RETENTION`].
    pub(super) fn sweep(&mut self, now: Duration) {
        if now >= self.next_sweep {
            self.failures.retain(|_, failures| now < failures.expires);
            self.failures.trim();
            self.next_sweep = now + RETENTION;
        }
    }

    /// When [`sweep`](Self::sweep) next looks at the counts.
    pub(super) fn sweeps_at(&self) -> Duration {
        self.next_sweep
    }

    /// When [`sweep`](Self::sweep) may next have something to drop.
    pub(super) fn next_sweep(&self) -> Option<Duration> {
        (!self.failures.is_empty()).then_some(self.next_sweep)
    }

    /// Counts a failure, and returns the delay before the retry. The delay assumes the bucket's next
    /// token, which the caller [takes](Self::take_token) unless the retry merges with another add.
    pub(super) fn fail(&mut self, key: K, now: Duration) -> Duration {
        let earlier = self.failures(&key, now);
        let delay = self.backoff(earlier).max(self.wait_for_token(now));
        let failures = Failures {
            count: earlier.saturating_add(1),
            expires: (now + RETENTION).saturating_add(delay),
        };
        self.failures.insert(key, failures);
        delay
    }

    pub(super) fn take_token(&mut self, now: Duration) {
        self.full_at = self.full_after_a_retry(now);
    }

    pub(super) fn failures<Q: Eq + Hash + ?Sized>(&self, key: &Q, now: Duration) -> u32
    where
        K: Borrow<Q>,
    {
        (self.failures.get(key))
            .filter(|failures| now < failures.expires)
            .map_or(0, |failures| failures.count)
    }

    pub(super) fn forget<Q: Eq + Hash + ?Sized>(&mut self, key: &Q)
    where
        K: Borrow<Q>,
    {
        self.failures.remove(key);
        self.failures.trim();
    }

    fn backoff(&self, earlier_failures: u32) -> Duration {
        let factor = 2_u128.saturating_pow(earlier_failures);
        let nanos = self.config.first_backoff.as_nanos().saturating_mul(factor);
        Duration::from_nanos_u128(nanos.min(self.config.longest_backoff.as_nanos()))
    }

    fn wait_for_token(&self, now: Duration) -> Duration {
        let saved = self.config.interval.saturating_mul(self.config.burst);
        (self.full_after_a_retry(now) - now).saturating_sub(saved)
    }

    fn full_after_a_retry(&self, now: Duration) -> Duration {
        self.full_at.max(now).saturating_add(self.config.interval)
    }
}
