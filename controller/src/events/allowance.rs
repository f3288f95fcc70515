//! The recorder's rate limit for one object: a token bucket, like client-go's spam filter. It also
//! remembers the object's latest Events, so that one over the limit can count as a repeat.

use std::time::Duration;

use tokio::time::Instant;

use super::occurrence::Occurrence;

// client-go's limits.
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(300);

/// There is one for each object and type, so that `Normal` Events cannot crowd out warnings.
pub(super) struct Allowance {
    /// When the bucket will be full again.
    full_at: Instant,
    /// For each reason, what began its newest series.
    latest: Vec<Occurrence>,
}

impl Allowance {
    pub(super) fn new() -> Self {
        Self {
            full_at: Instant::now(),
            latest: Vec::new(),
        }
    }

    pub(super) fn latest(&self, reason: &str) -> Option<&Occurrence> {
        self.latest.iter().find(|other| other.reason == reason)
    }

    /// Takes a token for a new series. Returns false if there is none.
    pub(super) fn spend(&mut self, occurrence: &Occurrence) -> bool {
        let now = Instant::now();
        let full_at = self.full_at.max(now) + REFILL;
        if full_at > now + REFILL * BURST {
            return false;
        }
        self.full_at = full_at;
        self.latest
            .retain(|other| other.reason != occurrence.reason);
        self.latest.truncate(BURST as usize);
        self.latest.insert(0, occurrence.clone());
        true
    }

    /// Whether more than a fifth is spent. One that is not can be forgotten at little cost.
    pub(super) fn is_low(&self) -> bool {
        self.full_at > Instant::now() + REFILL * (BURST / 5)
    }
}
