//! A controller's settings for when its keys run.

use std::time::Duration;

#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub(crate) first_backoff: Duration,
    pub(crate) longest_backoff: Duration,
    pub(crate) debounce: Duration,
    /// While this many keys are parked for their own writes, no key is taken. A controller whose watch
    /// lags would otherwise go on to write for every other key, to a server that is already behind.
    pub(crate) max_waiting: usize,
}

impl Policy {
    pub(super) fn backoff(&self, earlier_failures: u32) -> Duration {
        let factor = 2_u128.saturating_pow(earlier_failures);
        let nanos = self.first_backoff.as_nanos().saturating_mul(factor);
        Duration::from_nanos_u128(nanos.min(self.longest_backoff.as_nanos()))
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            first_backoff: Duration::from_millis(5),
            longest_backoff: Duration::from_secs(1000),
            debounce: Duration::ZERO,
            max_waiting: 1000,
        }
    }
}
