//! A token bucket that never makes its caller wait.

use std::time::Duration;

use tokio::time::Instant;

/// Holds `BURST` tokens, and gains one every `SECONDS`.
#[derive(Default)]
pub(crate) struct Bucket<const BURST: u32, const SECONDS: u64> {
    /// When it will be full again. `None` until the first token is spent.
    full_at: Option<Instant>,
}

impl<const BURST: u32, const SECONDS: u64> Bucket<BURST, SECONDS> {
    const REFILL: Duration = Duration::from_secs(SECONDS);

    /// Takes a token. Returns false if there is none.
    pub(crate) fn spend(&mut self) -> bool {
        let now = Instant::now();
        if self.full_at > Some(now + Self::REFILL * (BURST - 1)) {
            return false;
        }
        self.full_at = Some(self.full_at.map_or(now, |time| time.max(now)) + Self::REFILL);
        true
    }
}
