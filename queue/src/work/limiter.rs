//! Computes how long a failed key waits for its retry, as client-go's default rate limiter does:
//! the longer of the key's exponential backoff and the wait for a token bucket that all keys share.

use std::borrow::Borrow;
use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;

use super::WorkQueueConfig;

/// How long a key's count of failures is kept after its last retry was due. Without a limit, keys
/// that are never passed to `forget` would pile up.
const MEMORY: Duration = Duration::from_hours(1);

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
            next_sweep: MEMORY,
            full_at: Duration::ZERO,
        }
    }

    /// Counts a failure, and returns the delay before the retry.
    pub(super) fn fail(&mut self, key: K, now: Duration) -> Duration {
        if now >= self.next_sweep {
            self.failures.retain(|_, failures| now < failures.expires);
            self.next_sweep = now + MEMORY;
        }
        let earlier = self.failures(&key, now);
        let delay = self.backoff(earlier).max(self.reserve_token(now));
        let failures = Failures {
            count: earlier.saturating_add(1),
            expires: (now + MEMORY).saturating_add(delay),
        };
        self.failures.insert(key, failures);
        delay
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
    }

    fn backoff(&self, earlier_failures: u32) -> Duration {
        let factor = 2_u128.saturating_pow(earlier_failures);
        let nanos = self.config.first_backoff.as_nanos().saturating_mul(factor);
        Duration::from_nanos_u128(nanos.min(self.config.longest_backoff.as_nanos()))
    }

    fn reserve_token(&mut self, now: Duration) -> Duration {
        let interval = self.config.interval;
        self.full_at = self.full_at.max(now).saturating_add(interval);
        (self.full_at - now).saturating_sub(interval.saturating_mul(self.config.burst))
    }
}
