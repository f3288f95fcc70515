//! A work queue's settings: retry backoff, overall rate limit, and ageing of low priorities.

use std::time::Duration;

/// How a [`WorkQueue`](crate::WorkQueue) delays retries, and how it keeps low priorities from
/// starving. The retry defaults are client-go's.
///
/// ```
/// use std::time::Duration;
/// use kinformer_queue::{WorkQueue, WorkQueueConfig};
///
/// let config = WorkQueueConfig::default().backoff(Duration::from_secs(1), Duration::from_secs(3));
/// let queue = WorkQueue::with_config(config);
/// let delays = [(); 3].map(|()| queue.add_rate_limited("web").as_secs());
/// assert_eq!(delays, [1, 2, 3]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
#[doc(alias = "DefaultTypedControllerRateLimiter")]
pub struct WorkQueueConfig {
    pub(super) first_backoff: Duration,
    pub(super) longest_backoff: Duration,
    pub(super) interval: Duration,
    pub(super) burst: u32,
    pub(super) ageing: Duration,
}

impl WorkQueueConfig {
    /// Delays a key's first retry by `first`, and doubles that with each failure, up to
    /// `longest`. The default is 5 ms to 1,000 s.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        (self.first_backoff, self.longest_backoff) = (first, longest);
        self
    }

    /// Allows one retry per `interval` over all keys, and saves up at most `burst` unused ones.
    /// The default is 100 ms and 100. An interval of zero lifts the limit.
    pub fn rate_limit(mut self, interval: Duration, burst: u32) -> Self {
        (self.interval, self.burst) = (interval, burst);
        self
    }

    /// Sets how long a key can be passed over for keys of a higher
    /// [`Priority`](crate::Priority). The default is 5 s.
    ///
    /// Keys that have waited this long get every second turn, oldest first. So none starves,
    /// and a large old backlog still leaves half of the turns to urgent keys.
    #[doc(alias = "aging")]
    pub fn ageing(mut self, ageing: Duration) -> Self {
        self.ageing = ageing;
        self
    }
}

impl Default for WorkQueueConfig {
    fn default() -> Self {
        Self {
            first_backoff: Duration::from_millis(5),
            longest_backoff: Duration::from_secs(1000),
            interval: Duration::from_millis(100),
            burst: 100,
            ageing: Duration::from_secs(5),
        }
    }
}
